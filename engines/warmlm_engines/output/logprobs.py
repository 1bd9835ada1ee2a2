"""A reply's probabilities, kept in step with the text that is sent."""

from dataclasses import replace

from warmlm_engines.protocol import Logprob


class Logprobs:
    def __init__(self) -> None:
        self._entries: list[Logprob] = []

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, entry: Logprob) -> None:
        self._entries.append(entry)

    def drop(self, size: int) -> None:
        """Those of the last so many bytes."""
        while self._entries and size >= len(self._entries[-1].piece) > 0:
            size -= len(self._entries.pop().piece)

    def take(self, unsent: int, *, for_good: bool) -> tuple[Logprob, ...]:
        """Those before the last `unsent` bytes. The others wait, unless their text never comes.

        Then a token that lies across the edge is cut as its text is.
        """
        entries, count = self._entries, len(self._entries)
        while count and unsent > 0:
            count -= 1
            unsent -= len(entries[count].piece)
        taken, self._entries = entries[:count], [] if for_good else entries[count:]
        if for_good and unsent < 0:
            taken.append(replace(entries[count], piece=entries[count].piece[:-unsent]))
        return tuple(taken)
