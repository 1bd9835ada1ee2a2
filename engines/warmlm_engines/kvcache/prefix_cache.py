"""The backend's sequences, running and idle, and the reuse of their prefixes.

A request matches its tokens against every sequence, locks one that starts with the match, inserts
what it computes, and unlocks it. Unlocked sequences stay until their slot or cells are needed,
and long ones are offloaded before that.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

from warmlm_engines.backend import Backend, Checkpoint
from warmlm_engines.kvcache.capacity import KvCapacity
from warmlm_engines.kvcache.common_prefix import common_length
from warmlm_engines.kvcache.offload import LEAST_TOKENS, Offload
from warmlm_engines.kvcache.prefix_files import Prefix
from warmlm_engines.pictures import effort, outside_tiles
from warmlm_engines.protocol import LoraSet

_CHECKPOINTS_PER_SLOT = 4
# An idle sequence gives up its tail in pieces of at least this many tokens.
_EVICTION_TOKENS = 256


@dataclass(eq=False, slots=True)
class CachedSequence:
    """What one slot of the backend holds."""

    slot: int
    tokens: "array[int]" = field(default_factory=lambda: array("i"))
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    # The adapters that it was computed with.
    lora_set: LoraSet = ()
    locked: bool = False
    # A prompt that agrees this far is the same conversation, so the rest may be overwritten.
    settled: int = 0
    # Whether it has been offered for offload since it last grew.
    offered: bool = False

    @property
    def prefix(self) -> Prefix:
        """The first checkpoint serves other conversations, and the last two serve this one."""
        lengths = sorted(self.checkpoints)
        kept = tuple(sorted({*lengths[:1], *lengths[-2:]}))
        return Prefix(self.tokens[:], self.lora_set, kept, self.settled)


@dataclass(frozen=True, slots=True)
class Match:
    entry: CachedSequence
    # How many tokens can be reused, and the longest agreement with any entry, reusable or not.
    length: int
    agreement: int
    lora_set: LoraSet


class PrefixCache:
    def __init__(self, backend: Backend, checkpoint_bytes: int, offload: Offload | None) -> None:
        self._backend, self._offload = backend, offload
        self._traits = backend.traits
        self._capacity = KvCapacity(self._traits.slots, shares_copies=self._traits.shares_copies)
        self._checkpoint_bytes = checkpoint_bytes
        # Both are in order of use, the most recent last.
        self._entries = [CachedSequence(slot) for slot in range(self._traits.slots)]
        self._checkpoints: list[Checkpoint] = []
        # No less than the cells in use, so that most steps need not count them.
        self._used_at_most = 0

    def match(self, tokens: "array[int]", lora_set: LoraSet) -> Match:
        """Find the longest reusable prefix. It never takes the last token, which must be fed."""
        agreed = {
            e: min(common_length(e.tokens, tokens), len(tokens) - 1)
            if e.lora_set == lora_set
            else 0
            for e in self._entries
        }
        usable = {entry: self._usable(entry, length) for entry, length in agreed.items()}
        best = max(usable, key=lambda e: (usable[e], not e.locked and agreed[e] >= e.settled))
        return Match(best, usable[best], max(agreed.values()), lora_set)

    def recall(
        self, tokens: "array[int]", match: Match, needed: int, claimed: int, *, waits: bool
    ) -> Match | None:
        """A better match, from the offload. The request needs `needed` cells, others `claimed`.

        Unless it `waits` for the disk, None says to ask again after a step.
        """
        if not self._offload or effort(tokens[match.length :]) <= LEAST_TOKENS // 2:
            return match
        saved, length = self._offload.best(tokens[:-1], match.lora_set)
        idle = [entry for entry in self._entries if not entry.locked]
        if saved is None or effort(tokens[match.length : length]) < max(
            LEAST_TOKENS // 2, len(saved.prefix.tokens) // 16
        ):
            return match
        free = self._traits.kv_tokens - self._capacity.used(
            [e.slot for e in self._entries if e.locked]
        )
        if max(len(saved.prefix.tokens), needed) + claimed > free:
            return match
        entry = min(idle, key=lambda other: bool(other.tokens))
        self._drop(entry, 0)
        self.evict(len(saved.prefix.tokens))
        if not (waits or self._offload.read_ahead(saved)):
            return None
        if (checkpoints := self._offload.load(saved, entry.slot)) is not None:
            self.insert(entry, saved.prefix.tokens)
            entry.checkpoints, entry.lora_set, entry.settled = checkpoints, match.lora_set, length
            self._checkpoints += checkpoints.values()
            self._truncate(entry, length)
        return self.match(tokens, match.lora_set)

    def save_one(self) -> bool:
        """Offload the sequence used last among those that are worth it. False if none is."""
        for entry in reversed(self._entries):
            is_new, entry.offered = not entry.offered, True
            if is_new and self._offload and self._offload.lacks(prefix := entry.prefix):
                self._offload.save(entry.slot, prefix, entry.checkpoints)
                return True
        return False

    def save_all(self) -> None:
        while self.save_one():
            pass
        if self._offload:
            self._offload.finish()

    def spare(self, match: Match) -> int:
        """The cells that would be left after locking `match`, were every idle entry evicted."""
        locked = [entry.slot for entry in self._entries if entry.locked]
        shared = self._capacity.free_to_copy(match.entry.slot, match.length, locked)
        return self._traits.kv_tokens - self._capacity.used(locked) - match.length + shared

    def lock(self, match: Match, settled: int) -> CachedSequence:
        """Return an entry that holds just the match. `spare(match)` must not be negative."""
        source, length = match.entry, match.length
        others = [entry for entry in self._entries if not entry.locked and entry is not source]
        if not source.locked and (not others or self._is_spent(source, match)):
            entry = source
            (self._truncate if length >= entry.settled else self._drop)(entry, length)
        else:
            entry = min(others, key=lambda other: bool(other.tokens))
            self._drop(entry, 0)
            if length:
                self._copy(source, entry, length)
        entry.locked, entry.settled, entry.lora_set = True, settled, match.lora_set
        if length in entry.checkpoints:
            self._touch(entry.checkpoints[length])
        return entry

    def insert(self, entry: CachedSequence, tokens: Sequence[int]) -> None:
        """Record tokens that the backend has fed."""
        entry.tokens.extend(tokens)
        entry.offered = False
        self._capacity.grow(entry.slot, len(tokens))
        self._used_at_most += len(tokens)

    def checkpoint(self, entry: CachedSequence) -> None:
        """Make the entry's present length one that can be reused after it has grown."""
        if self._traits.rewinds:
            return
        length = len(entry.tokens)
        if length not in entry.checkpoints:
            entry.checkpoints[length] = self._backend.checkpoint(entry.slot)
        self._touch(entry.checkpoints[length])
        self._evict_checkpoints()

    def unlock(self, entry: CachedSequence) -> None:
        entry.locked = False
        self._entries.remove(entry)
        self._entries.append(entry)

    def discard(self, entry: CachedSequence) -> None:
        self._truncate(entry, 0)

    def evict(self, tokens: int, keep: CachedSequence | None = None) -> bool:
        """Free cells for `tokens` more, from the idle entries used longest ago. False if short."""
        if self._used_at_most + tokens <= self._traits.kv_tokens:
            return True
        for entry in self._entries:
            if entry.locked or entry is keep:
                continue
            while entry.tokens and (lack := self._lack(tokens)) > 0:
                length = max(0, len(entry.tokens) - max(lack, _EVICTION_TOKENS))
                self._drop(entry, self._usable(entry, outside_tiles(entry.tokens, length)))
        return self._lack(tokens) <= 0

    def _lack(self, tokens: int) -> int:
        self._used_at_most = self._capacity.used([e.slot for e in self._entries if e.tokens])
        return self._used_at_most + tokens - self._traits.kv_tokens

    def _usable(self, entry: CachedSequence, length: int) -> int:
        if self._traits.rewinds or length == len(entry.tokens):
            return length
        return max((place for place in entry.checkpoints if place <= length), default=0)

    def _is_spent(self, source: CachedSequence, match: Match) -> bool:
        """Whether to overwrite an idle source's tail, instead of keeping it beside a copy."""
        if match.length >= min(source.settled, len(source.tokens)):
            return True
        return not self._traits.shares_copies and not self.evict(match.length, keep=source)

    def _copy(self, source: CachedSequence, target: CachedSequence, length: int) -> None:
        if length == len(source.tokens):
            self.checkpoint(source)
        if not self._traits.shares_copies:
            self.evict(length, keep=source)
            self._used_at_most += length
        self._backend.copy(source.slot, target.slot, length, source.checkpoints.get(length))
        self._capacity.copy(source.slot, target.slot, length)
        self._inherit(target, source, length)

    def _drop(self, entry: CachedSequence, length: int) -> None:
        """Truncate a sequence whose tail may yet be asked for."""
        if self._offload and not entry.offered and effort(entry.tokens) >= LEAST_TOKENS:
            entry.offered = True
            self._offload.rescue(entry.slot, entry.prefix, entry.checkpoints)
        self._truncate(entry, length)

    def _truncate(self, entry: CachedSequence, length: int) -> None:
        if length == len(entry.tokens):
            return
        if length:
            self._backend.truncate(entry.slot, length, entry.checkpoints.get(length))
        else:
            self._backend.clear(entry.slot)
        self._capacity.truncate(entry.slot, length)
        self._inherit(entry, entry, length)

    def _inherit(self, target: CachedSequence, source: CachedSequence, length: int) -> None:
        target.tokens = source.tokens[:length]
        target.checkpoints = {n: c for n, c in source.checkpoints.items() if n <= length}
        held = {checkpoint for entry in self._entries for checkpoint in entry.checkpoints.values()}
        self._checkpoints = [checkpoint for checkpoint in self._checkpoints if checkpoint in held]

    def _touch(self, checkpoint: Checkpoint) -> None:
        self._checkpoints = [c for c in self._checkpoints if c is not checkpoint] + [checkpoint]

    def _evict_checkpoints(self) -> None:
        """Drop the checkpoints used longest ago, but never the newest."""
        kept = self._checkpoints[-_CHECKPOINTS_PER_SLOT * self._traits.slots :]
        while len(kept) > 1 and sum(c.size for c in kept) > self._checkpoint_bytes:
            del kept[0]
        self._checkpoints = kept
        for entry in self._entries:
            entry.checkpoints = {n: c for n, c in entry.checkpoints.items() if c in kept}
