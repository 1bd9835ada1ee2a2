"""One sequence's state: mlx-lm's own caches for a batch of one, with their own length."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, CacheList, KVCache, RotatingKVCache

from warmlm_engines.backend import Checkpoint
from warmlm_engines.mlx.cache_views import Lagging
from warmlm_engines.mlx.packing import Codec, PackedCache
from warmlm_engines.mlx.recurrence import Recurrence
from warmlm_engines.protocol import LoraSet

# Those of the keys and the values, by their cache's place among the leaves.
Codecs = Mapping[int, tuple[Codec, Codec]]


@dataclass(frozen=True, slots=True)
class Lookahead:
    """A token that was fed before the scheduler asked, and the logits that follow it."""

    token: int
    logits: mx.array


class Shift(NamedTuple):
    """A tile that ends at the length `end`, and takes that many positions fewer than tokens."""

    end: int
    fewer: int


class Row:
    def __init__(self, caches: list[Any], codecs: Codecs | None = None) -> None:
        self.leaves: list[Any] = list(_leaves(caches))
        packed = {
            id(self.leaves[n]): PackedCache(self.leaves[n], *pair)
            for n, pair in (codecs or {}).items()
        }
        # What the model is given.
        self.caches = self._unshifted = _replaced(caches, packed)
        self.shifts: list[Shift] = []
        self.lora_set: LoraSet = ()
        self.ahead: Lookahead | None = None
        self._states_before: list[list[Any]] = []
        # Whether a pass may have left its recurrent state as a slice of something larger.
        self.is_sliced = False
        # If its last pass had a draft: its place in that, its length after it, and its records.
        self.drafted: tuple[int, int, Sequence[Recurrence]] | None = None

    @property
    def length(self) -> int:
        return next((leaf.offset for leaf in self.leaves if type(leaf) is not ArraysCache), 0)

    @property
    def rewinds(self) -> bool:
        return all(type(leaf) is KVCache for leaf in self.leaves)

    @property
    def lag(self) -> int:
        """How far the next position is behind the length."""
        return sum(shift.fewer for shift in self.shifts)

    def set_shifts(self, shifts: Iterable[Shift]) -> None:
        self.shifts = list(shifts)
        lag = self.lag
        self.caches = [
            Lagging(cache, lag) if lag and type(cache) is not ArraysCache else cache
            for cache in self._unshifted
        ]

    def evaluate(self) -> None:
        """Compute the state that the tokens fed so far leave, and nothing else."""
        mx.eval([leaf.state for leaf in self.leaves])

    def prepare_lookahead(self) -> None:
        self._states_before = [
            list(leaf.cache) for leaf in self.leaves if type(leaf) is ArraysCache
        ]

    def settle(self) -> None:
        """Take back the lookahead, if there is one.

        A full window can give back one token: the cell that it overwrote had just left the window.
        """
        if self.ahead is None:
            return
        states = iter(self._states_before)
        for leaf in self.leaves:
            if type(leaf) in (KVCache, RotatingKVCache):
                leaf.trim(1)
            else:
                leaf.cache = next(states)
        self.ahead, self._states_before = None, []

    def drop_draft(self, length: int) -> None:
        """Cut its last pass short. Until the next, a window has all that this one pushed out."""
        assert self.drafted
        place, fed, records = self.drafted
        recurrences, dropped = iter(records), self.length - length
        for leaf in self.leaves:
            if type(leaf) is ArraysCache:
                leaf.cache = cast(Any, next(recurrences).without(place, fed - length))
                continue
            if type(leaf) is RotatingKVCache:
                leaf.keys, leaf.values = (part[:, :, :-dropped] for part in leaf.state[:2])
            leaf.trim(dropped)

    def last_layer(self, like: mx.array, *, slides: bool) -> Sequence[mx.array]:
        """The keys and values that the next token sees in the last layer of a kind."""
        kind = RotatingKVCache if slides else KVCache
        place = max(n for n, leaf in enumerate(self.leaves) if type(leaf) is kind)
        leaf, cache = self.leaves[place], self._unshifted[place]
        parts: Sequence[mx.array] = leaf.keys_and_values()
        if slides:
            parts = [leaf._temporal_order(p)[:, :, 1 - leaf.max_size :] for p in leaf.state[:2]]
        return cache.unpacked(parts, like) if isinstance(cache, PackedCache) else parts

    def compact(self) -> None:
        """Copy out a state that would keep its whole batch's, or a whole chunk's inputs, alive."""
        if not self.is_sliced:
            return
        for leaf in self.leaves:
            if type(leaf) is ArraysCache:
                leaf.cache = [None if part is None else mx.contiguous(part) for part in leaf.cache]
                mx.async_eval(leaf.cache)
        self.is_sliced = False

    def checkpoint(self) -> Checkpoint:
        self.compact()
        # MLX arrays are copied on write, so this moves no data yet.
        saved = [copy.deepcopy(leaf) for leaf in self.leaves if type(leaf) is not KVCache]
        return Checkpoint(saved, sum(leaf.nbytes for leaf in saved))

    def become(self, source: "Row", length: int, checkpoint: Checkpoint | None) -> None:
        """Hold the first `length` tokens of `source`, which may be this row."""
        self.set_shifts(shift for shift in source.shifts if shift.end <= length)
        saved = iter(cast(list[Any], checkpoint.state) if checkpoint else ())
        for leaf, origin in zip(self.leaves, source.leaves, strict=True):
            if type(leaf) is not KVCache:
                vars(leaf).update(vars(copy.deepcopy(next(saved))))
            elif leaf is origin and leaf.offset - length < KVCache.step:
                leaf.trim(leaf.offset - length)
            elif origin.keys is not None:
                kept = [mx.contiguous(part[..., :length, :]) for part in origin.keys_and_values()]
                leaf.state = (*kept, length)
                mx.async_eval(kept)


def _replaced(caches: Any, others: Mapping[int, Any]) -> list[Any]:
    return [
        CacheList(*_replaced(cache.caches, others))
        if type(cache) is CacheList
        else others.get(id(cache), cache)
        for cache in caches
    ]


def _leaves(caches: Any) -> Iterator[Any]:
    for cache in caches:
        if type(cache) is CacheList:
            yield from _leaves(cache.caches)
        else:
            yield cache
