"""What a follower knows of one sequence.

A position here is an index, from wherever it began to follow. Rotary attention cannot tell.
"""

from collections.abc import Mapping
from typing import Any

import mlx.core as mx

from warmlm_engines.mlx.cache_views import BlockView
from warmlm_engines.mlx.row import Row


class Track(Row):
    def __init__(self, caches: list[Any]) -> None:
        super().__init__([cache.inner if type(cache) is BlockView else cache for cache in caches])
        self.caches = self._unshifted = caches
        # Where its first cell lies in the sequence, and how long that is.
        self.first = self.end = 0
        # The model's states at the last few positions, where the sequence may yet be cut.
        self.states: mx.array | None = None

    @property
    def size(self) -> int:
        return sum(leaf.nbytes for leaf in self.leaves)

    def cut(self, end: int) -> None:
        """With less than that to go by, it follows from there on."""
        if not self.first <= end <= self.end:
            self.first = end
        if self.states is not None and end != self.end:
            is_known = 0 < self.end - end < self.states.shape[1]
            self.states = self.states[:, : end - self.end] if is_known else None
        self.end = end
        for leaf in self.leaves:
            leaf.offset = end - self.first

    def take(self, source: "Track", end: int) -> None:
        """Hold the start of `source`, which may be this track, and no more memory than that."""
        self.first, self.end, self.states = source.first, source.end, source.states
        self.become(source, end - self.first if self.first <= end <= self.end else 0, None)
        self.cut(end)

    def dump(self) -> dict[str, Any]:
        leaves = [vars(leaf) for leaf in self.leaves]
        return {"first": self.first, "end": self.end, "states": self.states, "leaves": leaves}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.first, self.end, self.states = saved["first"], saved["end"], saved["states"]
        for leaf, attributes in zip(self.leaves, saved.get("leaves", ()), strict=True):
            vars(leaf).update(attributes)
