"""The grammar of a reply, from its family's description and what the request asks for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from warmlm.chat.schemas.cases import Cases
from warmlm.chat.syntax.family import Calls, Family, Notation
from warmlm.chat.syntax.lark import ANYTHING, WS, Lark, after_gap, all_of, lexeme
from warmlm.chat.syntax.openings import NEXT_LINE, ends_with_name, openings, sequel, split
from warmlm.chat.syntax.patterns import GAP, any_of, escape, example, flexible, may_be_empty
from warmlm.chat.syntax.values import JSON, Values
from warmlm_engines.protocol import Grammar

# One grammar serves for a whole reply, and for judging the calls in a thought.
_REPLY, _CALLS, _ANSWER = "r", "c", "a"
_UNQUOTED = f"(?:{ANYTHING}[^`])?"


class Unsatisfiable(Exception):
    pass


@dataclass(frozen=True, slots=True)
class ReplyRules:
    """What a reply may consist of."""

    tools: Mapping[str, Cases]
    choice: Literal["none", "auto", "required"]
    parallel: bool
    # The schema of the answer, or None for free text.
    answer: Cases | None
    may_think: bool
    # Whether the prompt ends with what the family puts before an answer.
    answer_is_open: bool
    # Whether the answer's required keys keep the schema's order.
    is_ordered: bool = False
    # In place of a schema: the request's own grammar for the answer, in Lark.
    given: str | None = None


def ways(family: Family, rules: ReplyRules) -> list[Calls]:
    """Beside a JSON answer, a call that begins as JSON does could not be told from it."""
    if rules.answer is None or rules.choice == "required":
        return list(family.calls)
    starts = ((way, example(way.before + way.head).lstrip()) for way in family.calls)
    return [way for way, start in starts if way.trigger or not start.startswith(("{", "["))]


def reply_grammar(family: Family, rules: ReplyRules) -> Grammar:
    """It raises `Unsatisfiable` if no reply could keep the rules."""
    lark = Lark()
    calls = _CallRules(lark, rules, ways(family, rules))
    if rules.given is not None and rules.choice != "required":
        return _around_given(lark, calls, family, rules)
    opening, closing = map(escape, family.answer)
    markup = any_of(
        map(escape, sorted({*family.answer, *family.markup} - {"", family.thinking[0]}))
    )
    # An empty answer, or markup, may stand before the calls.
    lead = f"(?:{GAP}{markup}){{0,4}}" if opening + closing or family.markup else ""
    only_calls = calls.alone(lead)
    if rules.answer is None and rules.choice != "required":
        reply: str | None = calls.among_text()
    else:
        options = [only_calls]
        if rules.answer is not None and rules.choice != "required":
            before = f"/{GAP}{opening}/?" if opening and not rules.answer_is_open else ""
            values = Values(lark, rules.answer, JSON, ordered=rules.is_ordered)
            answer = values.of(rules.answer.root, "#")
            options.append(answer and f"{before} {WS} {answer}")
        reply = lark.choice(options)
    if reply is None:
        raise Unsatisfiable
    start, end = map(escape, family.thinking)
    end += family.after_thought and GAP + escape(family.after_thought)
    # The worker keeps thoughts from the grammar, but a mask must let them open.
    if rules.may_think and (rules.answer is not None or rules.choice == "required"):
        reply = f"/{GAP}{start}{GAP}{end}/{{0,2}} {reply}"
    in_thought = rules.may_think and only_calls
    return Grammar(
        lark.text(
            f'"{_REPLY}" {reply}' + (f' | "{_CALLS}" {only_calls} {WS}' if in_thought else "")
        ),
        entry=_REPLY,
        calls_entry=_CALLS if in_thought else None,
        phrases=tuple(lark.phrases),
    )


def _around_given(lark: Lark, calls: "_CallRules", family: Family, rules: ReplyRules) -> Grammar:
    """Any text could be the answer's, so nothing optional may stand before it.

    The grammar therefore starts again after a thought, and the worker lets a line break pass there.
    """
    opening = "" if rules.answer_is_open else lexeme(escape(family.answer[0]))
    first_calls = calls.at_start()
    reply = lark.choice([f"{opening} @given", first_calls])
    entries = [f'"{_REPLY}" {reply}', f'"{_ANSWER}" {lexeme(escape(family.after_thought))} {reply}']
    if rules.may_think:
        start, end = map(escape, family.thinking)
        entries.append(rf'"{_REPLY}" /\n?{start}{GAP}{end}/')
    if in_thought := rules.may_think and calls.alone(""):
        entries.append(f'"{_CALLS}" {in_thought} {WS}')
    return Grammar(
        lark.text(" | ".join(entries)),
        entry=_REPLY,
        calls_entry=_CALLS if in_thought else None,
        phrases=tuple(lark.phrases),
        given=rules.given,
        answer_entry=_ANSWER,
        may_be_cut=not first_calls,
    )


class _CallRules:
    def __init__(self, lark: Lark, rules: ReplyRules, ways: Sequence[Calls]) -> None:
        self._lark, self._rules, self._ways = lark, rules, ways
        # By way and by tool: what follows a call's head. A tool that none can call is left out.
        self._bodies: dict[Calls, dict[str, str]] = {way: {} for way in ways}
        written: dict[tuple[Notation, str, str], str | None] = {}
        for way, name in product(ways if rules.choice != "none" else (), rules.tools):
            if (key := (way.arguments, way.tail, name)) not in written:
                lark.suggest("text", example(way.before + way.head, name))
                written[key] = way.arguments.rule(lark, rules.tools[name], way.tail)
                lark.suggest("text", example(way.tail))
            if body := written[key]:
                self._bodies[way][name] = lark.rule(body)

    def alone(self, lead: str) -> str | None:
        first = ((way, self._call(way, way.before + way.head, lead)) for way in self._ways)
        return self._lark.choice([call and f"{call} {self._following(way)}" for way, call in first])

    def at_start(self) -> str | None:
        """A trigger makes it a call, even where another rule could read on."""
        options = []
        for way in self._ways:
            trigger, rest = split(way) if way.trigger else ("", way.before + way.head)
            if call := self._call(way, rest):
                start = trigger and self._lark.lazy(f"/{flexible(trigger)}/")
                options.append(f"{start} {call} {self._following(way)}")
        return self._lark.choice(options)

    def among_text(self) -> str:
        """Text runs up to where a call may begin, and on unless what follows makes it one."""
        lark, ways, names = self._lark, self._ways, self._rules.tools
        start = lark.reserve()
        # The text up to where calls may begin, the rule for those, and what text may not be there.
        stops: list[tuple[str, str | None, str]] = []
        for pattern in dict.fromkeys(filter(None, (split(way)[0] for way in ways))):
            own = [way for way in ways if split(way)[0] == pattern]
            first = ((way, self._call(way, split(way)[1])) for way in own)
            calls = lark.choice(
                [call and f"{call} {self._following(w, start)}" for w, call in first]
            )
            marker, unlike = flexible(pattern), any_of(sequel(way, names) for way in own)
            if own[0].trigger:
                stops.append((rf"{ANYTHING}[^`\n]{marker}", calls, unlike))
                stops.append((rf"(?:{ANYTHING}\n)?{marker}", calls, any_of([unlike, NEXT_LINE])))
            else:
                stops.append((_UNQUOTED + marker, calls, unlike))
        named_first = [way for way in ways if not split(way)[0]]
        heads = {
            _UNQUOTED
            + flexible(split(way)[1], escape(name)): f"{body} {self._following(way, start)}"
            for way in named_first
            for name, body in self._bodies[way].items()
        }
        # Where no call is allowed, text cannot end at such a head, and so must not have one.
        never = (
            [ANYTHING + openings(named_first, names) + ANYTHING]
            if named_first and not heads
            else []
        )
        onward = [lark.reserve() for _ in stops]

        def text(*unlike: str) -> str:
            def up_to(expression: str) -> str:
                return lark.lazy(all_of([expression], [*unlike, *never]))

            options = [f"{up_to(stop[0])} {rule}" for stop, rule in zip(stops, onward, strict=True)]
            options += [f"{up_to(head)} {rest}" for head, rest in heads.items()]
            return " | ".join(
                [*options, f"{lark.terminal(all_of([ANYTHING], [*unlike, *never]))}?"]
            )

        for (_, calls, unlike), rule in zip(stops, onward, strict=True):
            lark.define(rule, " | ".join(filter(None, [calls, text(unlike + ANYTHING)])))
        return lark.define(start, text())

    def _following(self, way: Calls, text: str = "") -> str:
        """What may follow a first call. Text may, if the lexer can tell that the calls are over."""
        after = after_gap(way.after)
        if way.between is None or not self._rules.parallel:
            return after
        if text and not (way.before + way.between + way.after).strip():
            return text
        further = self._call(way, way.between + way.head)
        return f"{further}* {after} {WS if may_be_empty(way.after) else text}"

    def _call(self, way: Calls, head: str, lead: str = "") -> str | None:
        """Text lasts until the sign after a name, so the lexeme has to last as long."""
        start, lead, shared = "", lead + GAP, head.partition("$name")[0]
        # A lexeme for each tool is slow, so what they share is taken out where it is a sure call.
        if flexible(shared, pieces=1) != flexible(shared) and not re.search(r"[\w»]\s*$", shared):
            start, lead, head = f"/{lead}{flexible(shared)}/ {WS}", "", head.removeprefix(shared)
        gap = GAP if ends_with_name(way) else ""
        named = self._lark.choice(
            f"/{lead}{flexible(head, escape(name))}{gap}/ {body}"
            for name, body in self._bodies[way].items()
        )
        return named and self._lark.rule(f"{start} {named}")
