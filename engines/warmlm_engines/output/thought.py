"""Telling a reply's thoughts from its answer, as the text comes in.

A model may also just speak of a marker. So once the answer has begun, one opens a thought only
outside code and quotes, before a word or a line break, and in mid-sentence only if the model has
thought before. After an opening backtick, one closes nothing.
"""

import re
from typing import Literal

from warmlm_engines.output.stop_strings import possible_start
from warmlm_engines.protocol import Thinking

_THOUGHT_BEGINS = re.compile(r"[\w\r\n*#]")
_QUOTE = ("'", '"', "`")
_OPENS_CODE = re.compile(r"(?:^|[\s(])`\Z")


class Thought:
    """Whitespace around the markers is dropped with them."""

    def __init__(self, thinking: Thinking | None) -> None:
        self._markers = thinking or Thinking("", "")
        self._stage: Literal["answer", "inside", "after"] = (
            "inside" if self._markers.is_open else "answer"
        )
        self.has_answer = self._has_thought = False
        # Set when the closing marker is about to be forced.
        self.must_close = False
        self._held = ""
        # The last characters of this thought, and of the answer.
        self._thought_end = self._answer_end = ""
        self._backticks = 0

    @property
    def is_open(self) -> bool:
        return self._stage == "inside"

    @property
    def held_answer(self) -> str:
        """What may yet turn out to open a thought."""
        return self._held if self._stage == "answer" else ""

    @property
    def is_before_answer(self) -> bool:
        """Between a thought and the answer, where text is dropped."""
        return self._stage == "after" and not self.has_answer

    def begin_answer(self) -> None:
        """Drop no more whitespace."""
        if self._stage == "after" and not self._markers.after:
            self._stage, self._held = "answer", ""

    def add(self, text: str, *, last: bool = False, in_prose: bool = True) -> tuple[str, str]:
        """Return the reasoning and the answer that `text` settles."""
        if not self._markers.open:
            return "", text
        text, self._held, reasoning, answer = self._held + text, "", "", ""
        while text:
            if self._stage == "inside":
                settled, text = self._look_for_closing(text, last)
                reasoning += settled
            elif self._stage == "after":
                text = self._skip_sequel(text, last)
            else:
                settled, text = self._look_for_opening(text, last, in_prose)
                answer += settled
                self._answer_end = settled[-1:] or self._answer_end
                self._backticks += settled.count("`")
                self.has_answer |= bool(settled.strip())
        return reasoning, answer

    def _look_for_opening(self, text: str, last: bool, in_prose: bool) -> tuple[str, str]:
        """What is answer, and what is still to be looked at."""
        marker = self._markers.open
        if not self.has_answer and (start := text.lstrip()).startswith(marker):
            return "", self._open(start)
        if not self.has_answer and marker.startswith(text.lstrip()) and not last:
            return "", self._hold(text)
        if not in_prose:
            return text, ""
        if (place := text.find(marker)) < 0:
            place = len(text) if last else possible_start(text, marker)
            return text[:place], self._hold(text[place:])
        if place:
            return text[:place], text[place:]
        if text == marker and not last:
            return "", self._hold(text)
        is_quoted = self._backticks % 2 or self._answer_end in _QUOTE
        is_in_sentence = self._answer_end == " " and not self._has_thought
        if is_quoted or is_in_sentence or not _THOUGHT_BEGINS.match(text, len(marker)):
            return marker, text.removeprefix(marker)
        return "", self._open(text)

    def _look_for_closing(self, text: str, last: bool) -> tuple[str, str]:
        marker, rest = self._markers.close, ""
        text = text if self._thought_end else text.lstrip()
        place = text.find(marker)
        if place < 0:
            settled = text[: len(text) if last else possible_start(text, marker)].rstrip()
            self._hold(text[len(settled) :])
        elif _OPENS_CODE.search(self._thought_end + text[:place]) and not self.must_close:
            settled, rest = text[: place + len(marker)], text[place + len(marker) :]
        else:
            self._stage, self.must_close, self._has_thought = "after", False, True
            return text[:place].rstrip(), text[place + len(marker) :]
        self._thought_end = (self._thought_end + settled)[-2:]
        return settled, rest

    def _skip_sequel(self, text: str, last: bool) -> str:
        """Whitespace stays only where it parts two stretches of the answer."""
        start, sequel = text.lstrip(), self._markers.after
        if sequel and start.startswith(sequel):
            return start.removeprefix(sequel)
        if sequel.startswith(start) and not (last and start):
            return self._hold("" if last else text)
        self._stage = "answer"
        return text if self._answer_end.strip() else start

    def _open(self, text: str) -> str:
        self._stage, self._thought_end = "inside", ""
        return text.removeprefix(self._markers.open)

    def _hold(self, text: str) -> str:
        self._held = text
        return ""
