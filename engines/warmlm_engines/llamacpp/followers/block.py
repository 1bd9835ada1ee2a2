"""DFlash: it fills in a block of masked tokens in one pass.

Its keys and values for the text so far are made from the model's hidden states alone.
"""

from collections.abc import Sequence
from itertools import islice

import llama_cpp

from warmlm_engines.backend import Run
from warmlm_engines.llamacpp.followers.base import Following
from warmlm_engines.llamacpp.followers.context import FollowerContext, Rows
from warmlm_engines.llamacpp.followers.tap import Tap
from warmlm_engines.weights import Follower


class BlockFollowing(Following):
    def __init__(
        self, context: FollowerContext, tap: Tap, identity: bytes, follower: Follower
    ) -> None:
        super().__init__(context, tap, identity)
        self._mask = follower.mask_token
        llama_cpp.llama_set_causal_attn(context.handle, bool(follower.is_causal))

    def follow(self, runs: Sequence[Run]) -> None:
        slots, positions = _places([(run, len(run.tokens) + len(run.draft)) for run in runs])
        self._context.feed(Rows(slots, positions, None, self._tap.read(len(slots))))

    def draft(self, depths: Sequence[tuple[Run, int]]) -> list[list[int]]:
        slots, positions = _places([(run, 1 + depth) for run, depth in depths])
        tokens = [t for run, depth in depths for t in (run.tokens[0], *[self._mask] * depth)]
        filled = iter(self._context.predict(Rows(slots, positions, tokens)))
        for run, _ in depths:
            self._context.truncate(run.slot, run.start)
        # A row predicts its own token, not the next.
        return [list(islice(filled, 1, 1 + depth)) for _, depth in depths]


def _places(lengths: Sequence[tuple[Run, int]]) -> tuple[list[int], list[int]]:
    slots = [run.slot for run, length in lengths for _ in range(length)]
    return slots, [run.start + n for run, length in lengths for n in range(length)]
