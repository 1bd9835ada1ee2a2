"""How much other work may come between two tokens of a reply."""

import time

# While any request decodes, a step prefills as much as takes about this long.
_STEP_SECONDS = 0.25
# Amid other work, such as encoding a tile or admitting requests, there is a step this often.
_INTERLUDE_SECONDS = 0.12
_SMALLEST_CHUNK = 8
# After this many tokens, attention costs a small model as much as its weights do.
_DOUBLING_DEPTH = 1024


class Pace:
    def __init__(self) -> None:
        self.chunk = _SMALLEST_CHUNK
        self._depth = 0
        self._began = 0.0

    def begin_step(self) -> None:
        self._began = time.perf_counter()

    @property
    def is_due(self) -> bool:
        return time.perf_counter() - self._began > _INTERLUDE_SECONDS

    def observe(self, tokens: int, depth: int, seconds: float) -> None:
        """A step has prefilled, after `depth` tokens of its longest sequence."""
        self.chunk, self._depth = max(_SMALLEST_CHUNK, int(tokens * _STEP_SECONDS / seconds)), depth

    def budget(self, depth: int) -> int:
        """The tokens for which this step still has time."""
        left = 1 - (time.perf_counter() - self._began) / _STEP_SECONDS
        slowing = max(1, (depth + _DOUBLING_DEPTH) / (self._depth + _DOUBLING_DEPTH))
        return max(_SMALLEST_CHUNK, round(self.chunk * left / slowing))
