"""A follower, kept in step with each of the model's sequences.

Where the model's state is no longer known, after a cut far back, zeros stand in for that one
position, which can spoil a draft but never a reply.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import mlx.core as mx

from warmlm_engines.mlx.batch import Batch
from warmlm_engines.mlx.followers.network import Network
from warmlm_engines.mlx.followers.track import Track
from warmlm_engines.mlx.row import Row


class Tracker:
    def __init__(self, network: Network, blank: mx.array, identity: str, slots: int) -> None:
        """`blank` is a state of zeros, and `identity` differs whenever the follower does."""
        self._network, self._blank, self._identity = network, blank, identity
        self._tracks = [Track(network.new_caches()) for _ in range(slots)]

    def follow(self, slots: Sequence[int], tokens: mx.array, *, picks: bool) -> None:
        """Take in the pass that was built last. Only one that `picks` is followed by a draft."""
        tracks, states = [self._tracks[slot] for slot in slots], self._network.tap.take()
        if not (picks or tracks[0].leaves):
            # The layers that share another's KV are not run for a prompt, and need not be now.
            tracks[0].cut(tracks[0].end + tokens.shape[1])
            return
        states = mx.concatenate([self._before(tracks), self._network.encode(states)], 1)
        is_first = [self._network.skips_first and not track.end for track in tracks]
        if any(is_first):
            for n, (track, skips) in enumerate(zip(tracks, is_first, strict=True)):
                track.first += skips
                self._take_in(
                    [track], tokens[n : n + 1, int(skips) :], states[n : n + 1, int(skips) :]
                )
        else:
            self._take_in(tracks, tokens, states)
        for n, track in enumerate(tracks):
            track.end += tokens.shape[1]
            track.states = states[n : n + 1] if picks else mx.contiguous(states[:, -1:])
        mx.async_eval([(track.states, [leaf.state for leaf in track.leaves]) for track in tracks])

    def draft(
        self, slots: Sequence[int], rows: Sequence[Row], tokens: mx.array, depth: int
    ) -> mx.array:
        tracks = [self._tracks[slot] for slot in slots]
        drafts = self._network.draft(tokens, self._before(tracks), depth, _caches(tracks), rows)
        for track in tracks:
            track.cut(track.end)
        return drafts

    def resume(self, slot: int, length: int) -> None:
        """The sequence goes on from this length, whatever was fed ahead or drafted."""
        self._tracks[slot].cut(length)

    def copy(self, source: int, target: int, length: int) -> None:
        self._tracks[target].take(self._tracks[source], length)

    def clear(self, slot: int) -> None:
        self._tracks[slot] = Track(self._network.new_caches())

    def state_size(self, slot: int) -> int:
        return self._tracks[slot].size

    def dump(self, slot: int) -> dict[str, Any]:
        return self._tracks[slot].dump() | {"identity": self._identity}

    def restore(self, slot: int, saved: Mapping[str, Any]) -> None:
        if saved.get("identity") == self._identity:
            self._tracks[slot].restore(saved)

    def _take_in(self, tracks: Sequence[Track], tokens: mx.array, states: mx.array) -> None:
        if tokens.size:
            self._network.take_in(tokens, states, _caches(tracks))

    def _before(self, tracks: Sequence[Track]) -> mx.array:
        return mx.concatenate(
            [self._blank if track.states is None else track.states[:, -1:] for track in tracks]
        )


def _caches(tracks: Sequence[Track]) -> list[Any]:
    return tracks[0].caches if len(tracks) == 1 else Batch(tracks).caches(1)
