"""A request's own grammar, regular expression or choice of texts, as llguidance's Lark."""

import json

import llguidance

from warmlm.chat.conversation import GivenGrammar
from warmlm.chat.syntax.gbnf import gbnf_to_lark
from warmlm.chat.syntax.lark import is_too_long
from warmlm.errors import InvalidRequest


def as_lark(given: GivenGrammar) -> str:
    try:
        return _converted(given)
    except ValueError as error:
        raise InvalidRequest(f"{given.param} cannot be enforced: {error}", given.param) from error


def _converted(given: GivenGrammar) -> str:
    text = given.texts[0]
    match given.kind:
        case "choice":
            return f"start: CHOICE\nCHOICE: {' | '.join(map(json.dumps, given.texts))}"
        case "regex":
            # llguidance would drop it.
            if (len(text) - len(text.rstrip("\\"))) % 2:
                raise ValueError("it ends in the middle of an escape")
            # As in a schema's pattern, \d and \w are ASCII.
            return f"start: /{llguidance.regex_to_lark(text, 'dw')}/"
        case "gbnf":
            return gbnf_to_lark(text)
    if is_too_long(text):
        raise ValueError("a terminal refers to itself, or is too long when it is spelt out")
    return text
