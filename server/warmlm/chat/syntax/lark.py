"""Writing a grammar in llguidance's Lark.

Its lexer is greedy and never backs up. So of two lexemes that may come next, neither may be the
start of the other and its sequel: text that belongs together is one lexeme.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from warmlm.chat.syntax.patterns import GAP, WHITESPACE, flexible, may_be_empty
from warmlm_engines.protocol import Phrase, PhraseKind

ANYTHING = "(?s:.*)"
# The rule for whitespace that may be left out.
WS = "ws"

_LONGEST_TERMINALS = 30_000_000
_LITERAL = re.compile(r'(?://|#).*|"(?:[^"\\\n]|\\.)*+"?|/(?:[^/\\\n]|\\.)*+/?')
_DEFINITION = re.compile(r"(?m)^[ \t]*+[?!]?([\w-]++)(?:\.-?\d+)?[ \t]*+(?:\[[^\]\n]*+\])?[ \t]*+:")
_TERMINAL = re.compile(r"(?<![\w-])_?[A-Z][\w-]*+")


def lexeme(expression: str) -> str:
    return f"/{expression}/" if expression else ""


def after_gap(pattern: str, field: str = "") -> str:
    """The lexeme for a pattern, with the whitespace before it."""
    expression = flexible(pattern, field)
    return lexeme(expression and GAP + expression) + (
        "?" if may_be_empty(pattern) and expression else ""
    )


def all_of(expressions: Iterable[str], but_not: Iterable[str] = ()) -> str:
    """A terminal."""
    return f"({' & '.join([*(f'/{e}/' for e in expressions), *(f'~/{e}/' for e in but_not)])})"


def is_too_long(grammar: str) -> bool:
    """llguidance spells every terminal out, and a few lines can double one again and again.

    One that refers to itself has no end.
    """
    plain = _LITERAL.sub(lambda found: " " * len(found[0]), grammar)
    _, *parts = _DEFINITION.split(plain)
    bodies = dict(zip(parts[::2], parts[1::2], strict=True))
    uses = {name: _TERMINAL.findall(body) for name, body in bodies.items() if name.isupper()}
    sizes, total = dict[str, int](), 0
    with suppress(CycleError):
        for name in TopologicalSorter(uses).static_order():
            sizes[name] = len(bodies.get(name, "")) + sum(
                map(sizes.__getitem__, uses.get(name, ()))
            )
            if (total := total + sizes[name]) > _LONGEST_TERMINALS:
                break
        return total > _LONGEST_TERMINALS
    return True


class Lark:
    def __init__(self) -> None:
        self._rules: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        # The likely spellings, in the order in which a reply is likely to have them.
        self.phrases: list[Phrase] = []

    def text(self, start: str) -> str:
        return "\n".join([f"start: {start}", f"{WS}: /{WHITESPACE}/?", *filter(None, self._rules)])

    def suggest(self, kind: PhraseKind, text: str) -> None:
        self.phrases.append(Phrase(kind, text))

    def rule(self, body: str, options: str = "") -> str:
        if (body, options) not in self._names:
            self._names[body, options] = self.define(self.reserve(), body, options)
        return self._names[body, options]

    def lazy(self, terminal: str) -> str:
        """It ends at its first match, and with it all other lexemes."""
        return self.rule(terminal, "[lazy]")

    def terminal(self, body: str) -> str:
        if (body, "terminal") not in self._names:
            self._names[body, "terminal"] = self.define(self.reserve().upper(), body)
        return self._names[body, "terminal"]

    def reserve(self) -> str:
        """A name whose rule comes later, so that the rule can refer to itself."""
        self._rules.append("")
        return f"r{len(self._rules) - 1}"

    def define(self, name: str, body: str, options: str = "") -> str:
        self._rules[int(name[1:])] = f"{name}{options}: {body}"
        return name

    def choice(self, bodies: Iterable[str | None]) -> str | None:
        """None stands for what nothing can be."""
        possible = list(dict.fromkeys(filter(None, bodies)))
        return self.rule(" | ".join(possible)) if possible else None
