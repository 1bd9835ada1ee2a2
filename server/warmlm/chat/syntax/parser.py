"""A reply's answer, as it arrives, to content and tool calls."""

import secrets
import string
from contextlib import suppress
from dataclasses import dataclass

from warmlm.chat.syntax.cursor import Cursor, Reader, Unfinished
from warmlm.chat.syntax.family import Calls, Family
from warmlm.chat.syntax.grammar import ReplyRules, ways
from warmlm.chat.syntax.openings import openings
from warmlm.chat.syntax.patterns import any_of, escape, flexible, lenient

# A call that begins this near the token cap may be cut short, so it is sent only once it is whole.
_NEAR_THE_CAP = 64


@dataclass(slots=True)
class CallDelta:
    """More of one call. The first for each call has its id and name."""

    index: int
    id: str | None = None
    name: str | None = None
    arguments: str = ""


class Parser:
    def __init__(self, family: Family, rules: ReplyRules) -> None:
        self.whole_calls = 0
        self.in_call = False
        self._rules = rules
        self._ways = ways(family, rules) if rules.tools and rules.choice != "none" else []
        self._answer_opening = escape(family.answer[0]) if family.answer[0] else "(?!)"
        self._markup = any_of(
            [*map(escape, filter(None, (family.answer[1], *family.markup))), "(?!)"]
        )
        self._opening = openings(self._ways, rules.tools) if self._ways else "(?!)"
        self._trigger = any_of([*(flexible(w.trigger) for w in self._ways if w.trigger), "(?!)"])
        self._quoted = f"`{any_of([self._trigger, self._opening])}"
        self._cursor = Cursor()
        self._reader = self._read()
        self._tokens_left = 0
        self._content = self._spaces = ""
        self._calls: list[CallDelta] = []
        self._withholds = False

    def feed(
        self, text: str, tokens_left: int, *, last: bool = False
    ) -> tuple[str, list[CallDelta]]:
        """Return the content, and the pieces of calls, that `text` settles."""
        self._cursor.text += text
        self._cursor.ended, self._tokens_left = last, tokens_left
        next(self._reader, None)
        if last and not self.whole_calls:
            self._content += self._spaces
        ready = len(self._calls) - self._withholds
        settled = self._content, self._calls[:ready]
        self._content, self._calls = "", self._calls[ready:]
        return settled

    def _read(self) -> Reader[None]:
        cursor = self._cursor
        landmarks = any_of([self._markup, self._quoted, self._opening, self._trigger])
        is_bound = self._rules.answer is not None or self._rules.given is not None
        with suppress(Unfinished):
            yield from self._skip_markup()
            # Only at its start can a bound answer be a call. Markers inside it are its text.
            if is_bound and not (yield from self._read_calls()):
                yield from cursor.until("(?!)", self._say)
            while (yield from cursor.until(landmarks, self._say)):
                if (yield from cursor.peek(self._markup)):
                    yield from self._skip_markup()
                elif quoted := (yield from cursor.peek(self._quoted)):
                    self._say(cursor.take(len(quoted[0])))
                elif not ((yield from self._may_be_call()) and (yield from self._read_calls())):
                    self._say(cursor.take(1))
        # A whole answer may be no more than what a call begins with.
        if self._rules.given is not None and self._tokens_left and not self.in_call:
            self._say("" if self.whole_calls else cursor.text)

    def _skip_markup(self) -> Reader[None]:
        """What opens an answer may be ordinary words, so it is dropped only here."""
        markup = rf"\s*{any_of([self._markup, self._answer_opening])}"
        while found := (yield from self._cursor.peek(markup)):
            self._cursor.take(len(found[0]))

    def _may_be_call(self) -> Reader[bool]:
        """A marker that the token cap follows at once is taken for a call that was cut short."""
        is_opening = yield from self._cursor.peek(self._opening)
        return bool(is_opening) or (self._cursor.ended and not self._tokens_left)

    def _read_calls(self) -> Reader[bool]:
        name = rf"(?P<name>{any_of(map(escape, self._rules.tools))})(?=[^\w.-])"
        for way in self._ways:
            found = yield from self._cursor.match(lenient(way.before + way.head, name))
            if found:
                while found:
                    yield from self._read_call(way, found["name"])
                    found = yield from self._cursor.match(
                        lenient((way.between or "") + way.head, name)
                    )
                yield from self._cursor.match(lenient(way.after))
                return True
        return False

    def _read_call(self, way: Calls, name: str) -> Reader[None]:
        letters = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(24))
        self._calls.append(CallDelta(self.whole_calls, f"call_{letters}", name))
        self.in_call, self._withholds = True, self._tokens_left < _NEAR_THE_CAP
        yield from way.arguments.read(
            self._cursor, self._rules.tools[name], way.tail, self._add_arguments
        )
        yield from self._cursor.expect(lenient(way.tail))
        self.whole_calls += 1
        self.in_call = self._withholds = False

    def _add_arguments(self, text: str) -> None:
        if not text:
            return
        if not self._calls:
            self._calls.append(CallDelta(self.whole_calls))
        self._calls[-1].arguments += text

    def _say(self, text: str) -> None:
        """Whitespace waits for more content, since before a call it is only a separator."""
        text = self._spaces + text
        words = text.rstrip() if self._ways else text
        self._content += words
        self._spaces = text[len(words) :]
