"""llama.cpp's GBNF as llguidance's Lark, with the same texts.

GBNF has no lexer, and llguidance's never backs up, so its own converter loses texts: after
`[a-z]+` no `"s"` could follow. Here a grammar without recursion is one lexeme, which is exact and
fast. In any other, each character is a lexeme.
"""

import json
import re
from dataclasses import dataclass, replace
from typing import Literal

from warmlm import limits
from warmlm.chat.syntax.lark import is_too_long

_TOKEN = re.compile(
    r"""\s+ | \#[^\n]* | (?P<head>[\w-]+)\s*::= | (?P<name>[\w-]+)
    | "(?P<text>(?:[^"\\]|\\.)*+)" | \[(?P<set>(?:[^\]\\]|\\.)*+)\]
    | (?P<repeat>[*+?] | \{\s*\d{1,9}\s*(?:,\s*\d{0,9}\s*)?\}) | (?P<sign>.)""",
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = r"(?:\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|.)"
_IN_TEXT = re.compile(_CHARACTER, re.DOTALL)
_IN_SET = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_NEVER = re.compile(r"\{0+(?:,0+)?\}")
_CONTROLS = dict(zip("tnrbfv0", "\t\n\r\b\f\v\0", strict=True))


@dataclass(frozen=True, slots=True)
class _Item:
    kind: Literal["text", "expression", "rule"]
    value: str
    repeat: str = ""


# By name, each rule's alternatives. A group is a rule too, named by its place.
_Rules = dict[str, list[list[_Item]]]


def is_gbnf(grammar: str) -> bool:
    """If not, it is Lark. Both may open with comments."""
    return bool(re.match(r"(?:\s|#[^\n]*+)*+[\w-]+\s*::=", grammar))


def gbnf_to_lark(grammar: str) -> str:
    """It raises `ValueError` with the fault."""
    rules = _read(grammar)
    if len(rules) > limits.GRAMMAR_RULES:
        raise ValueError(f"it has more than {limits.GRAMMAR_RULES} rules and groups")
    items = (item for options in rules.values() for option in options for item in option)
    if missing := {"root", *(item.value for item in items if item.kind == "rule")} - rules.keys():
        raise ValueError(f"it has no rule {min(missing)!r:.80}")
    as_one = _write(rules, is_regular=True)
    return _write(rules, is_regular=False) if is_too_long(as_one) else as_one


def _write(rules: _Rules, *, is_regular: bool) -> str:
    names = {name: f"{'R' if is_regular else 'r'}{place}" for place, name in enumerate(rules)}

    def spell(item: _Item) -> str:
        if _NEVER.fullmatch(item.repeat):
            return '""'
        if item.kind != "text":
            return (names[item.value] if item.kind == "rule" else f"/{item.value}/") + item.repeat
        lexemes = [item.value] if is_regular or not item.value else item.value
        return f"({' '.join(map(json.dumps, lexemes))}){item.repeat}"

    def body(options: list[list[_Item]]) -> str:
        return " | ".join(" ".join(map(spell, items)) or '""' for items in options)

    lines = (f"{names[name]}: {body(options)}" for name, options in rules.items())
    return "\n".join([f"start: {names['root']}", *lines])


def _read(grammar: str) -> _Rules:
    """A rule lasts until the next begins, as in vLLM and SGLang."""
    rules: _Rules = {}
    # The rule that is being read, and the groups that are open in it.
    stack: list[list[list[_Item]]] = []
    for token in _TOKEN.finditer(grammar):
        if (kind := token.lastgroup) is None:
            continue
        value, place = token[kind], str(token.span())
        items = stack[-1][-1] if stack else None
        if kind == "head" and len(stack) <= 1:
            stack = [[[]]]
            rules[value] = stack[0]
        elif items is None or kind == "head":
            raise _unexpected(token)
        elif kind in ("name", "text", "set") or value == ".":
            items.append(_item(kind, value))
        elif kind == "repeat" and items:
            if items[-1].repeat:
                rules[place], items[-1] = [[items[-1]]], _Item("rule", place)
            items[-1] = replace(items[-1], repeat="".join(value.split()))
        elif value == "|":
            stack[-1].append([])
        elif value == "(":
            items.append(_Item("rule", place))
            stack.append(rules.setdefault(place, [[]]))
        elif value == ")" and len(stack) > 1:
            stack.pop()
        else:
            raise _unexpected(token)
    if len(stack) > 1:
        raise ValueError("a bracket is never closed")
    return rules


def _item(kind: str, value: str) -> _Item:
    if kind == "name":
        return _Item("rule", value)
    if kind == "text":
        return _Item("text", "".join(map(_character, _IN_TEXT.findall(value))))
    return _Item("expression", _set(value) if kind == "set" else "(?s:.)")


def _unexpected(token: re.Match[str]) -> ValueError:
    line = token.string.count("\n", 0, token.start()) + 1
    advice = "; write a token as its text, in quotes" if token[0] in ("<", "!") else ""
    return ValueError(f"line {line} has an unexpected {token[0]!r:.80}{advice}")


def _set(body: str) -> str:
    ranges = (
        "-".join(f"\\x{{{ord(_character(edge)):x}}}" for edge in edges if edge)
        for edges in _IN_SET.findall(body.removeprefix("^"))
    )
    return f"[{'^' * body.startswith('^')}{''.join(ranges)}]"


def _character(written: str) -> str:
    if len(written) > 2 and (code := int(written[2:], 16)) <= 0x10FFFF:
        return chr(code)
    if len(written) == 1 or not written[1].isalnum():
        return written[-1]
    if written[1:] not in _CONTROLS:
        raise ValueError(f"{written} is not an escape")
    return _CONTROLS[written[1]]
