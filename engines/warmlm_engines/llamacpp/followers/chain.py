"""Followers that draft a token a pass: a prediction head, EAGLE-3, and Gemma's assistant.

Each is given a token and the hidden state from the position before: at first the model's, and then
its own. Where the model's is no longer known, after a cut far back, zeros stand in for that one
position, which can spoil a draft but never a reply.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import llama_cpp
import numpy as np

from warmlm_engines.backend import Run
from warmlm_engines.llamacpp.followers.base import Following
from warmlm_engines.llamacpp.followers.context import FollowerContext, Rows
from warmlm_engines.llamacpp.followers.tap import Tap
from warmlm_engines.sampling import Floats

# In tokens.
_LONGEST_BACKLOG = 64


class HeadFollowing(Following):
    # The first position that has a cell, and how far each drafted token moves on.
    _FIRST: ClassVar[int] = 0
    _STRIDE: ClassVar[int] = 1

    def __init__(self, context: FollowerContext, tap: Tap, identity: bytes) -> None:
        super().__init__(context, tap, identity)
        llama_cpp.llama_set_embeddings_nextn(context.handle, True, True)
        # By slot and position: the model's states where the sequence may end after this step.
        self._states = defaultdict[int, dict[int, Floats]](dict)
        # Runs that it has yet to take in, each with the model's states as the tap gave them.
        self._backlog: list[tuple[Run, Floats]] = []

    def follow(self, runs: Sequence[Run]) -> None:
        """A short pass costs about what a long one does, so steps without drafts are gathered.

        After a draft, a GPU can take the runs in while the host checks it.
        """
        states = self._tap.read(sum(len(run.tokens) + len(run.draft) for run in runs))
        for run in runs:
            count = len(run.tokens) + len(run.draft)
            self._backlog.append((replace(run), states[:count]))
            states = states[count:]
        waiting = sum(len(states) for _, states in self._backlog)
        if waiting >= _LONGEST_BACKLOG or any(run.draft for run in runs):
            self._catch_up()

    def draft(self, depths: Sequence[tuple[Run, int]]) -> list[list[int]]:
        self._catch_up()
        drafts = {run.slot: [run.tokens[0]] for run, _ in depths}
        states = {run.slot: self._before(run) for run, _ in depths}
        for step in range(max(depth for _, depth in depths)):
            going = [run for run, depth in depths if step < depth]
            slots = [run.slot for run in going]
            positions = [run.start + step * self._STRIDE for run in going]
            tokens, before = [drafts[s][-1] for s in slots], np.stack([states[s] for s in slots])
            picks = self._context.predict(Rows(slots, positions, tokens, before))
            states = dict(zip(slots, self._context.states(len(slots)), strict=True))
            for slot, pick in zip(slots, picks, strict=True):
                drafts[slot].append(pick)
        for run, _ in depths:
            self._context.truncate(run.slot, run.start)
        return [draft[1:] for draft in drafts.values()]

    def copy(self, source: int, target: int, length: int) -> None:
        self._catch_up()
        super().copy(source, target, length)
        self._states[target] = self._within(source, length)

    def truncate(self, slot: int, length: int) -> None:
        super().truncate(slot, length)
        self._states[slot] = self._within(slot, length)
        self._backlog = [
            _cut(run, states, length) if run.slot == slot else (run, states)
            for run, states in self._backlog
            if run.slot != slot or run.start < length
        ]

    def state_size(self, slot: int) -> int:
        self._catch_up()
        return super().state_size(slot)

    def dump(self, slot: int) -> list[bytes | bytearray]:
        self._catch_up()
        states = self._states[slot]
        places, rows = np.array(list(states), "<i4"), np.array(list(states.values()), "<f4")
        return [*super().dump(slot), places.tobytes(), rows.tobytes()]

    def restore(self, slot: int, parts: Sequence[memoryview]) -> bool:
        self.truncate(slot, 0)
        if is_own := super().restore(slot, parts):
            rows = np.frombuffer(parts[3], "<f4").reshape(-1, self._context.width)
            self._states[slot] = dict(zip(np.frombuffer(parts[2], "<i4"), rows, strict=True))
        return is_own

    def _catch_up(self) -> None:
        if not self._backlog:
            return
        backlog, self._backlog = self._backlog, []
        states = self._encode(np.concatenate([states for _, states in backlog]))
        slots, positions, tokens, earlier = list[int](), list[int](), list[int](), list[Floats]()
        for run, _ in backlog:
            fed = [*run.tokens, *run.draft]
            own, states, skipped = states[: len(fed)], states[len(fed) :], run.start < self._FIRST
            slots += [run.slot] * (len(fed) - skipped)
            positions += range(run.start + skipped, run.start + len(fed))
            tokens += fed[skipped:]
            earlier += [own[:-1]] if skipped else [self._before(run)[None], own[:-1]]
            self._keep(run, own[len(run.tokens) - 1 :])
        self._context.feed(Rows(slots, positions, tokens, np.concatenate(earlier)))

    def _encode(self, states: Floats) -> Floats:
        return states

    def _keep(self, run: Run, states: Floats) -> None:
        """Those of the run's last token and its draft. A step may also be taken back whole."""
        last = run.start + len(run.tokens) - 1
        before = {n: state for n, state in self._states[run.slot].items() if n == run.start - 1}
        self._states[run.slot] = before | dict(enumerate(states.copy(), last))

    def _within(self, slot: int, length: int) -> dict[int, Floats]:
        return {n: state for n, state in self._states[slot].items() if n < length}

    def _before(self, run: Run) -> Floats:
        state = self._states[run.slot].get(run.start - 1)
        return np.zeros(self._context.width, np.float32) if state is None else state


def _cut(run: Run, states: Floats, length: int) -> tuple[Run, Floats]:
    kept = length - run.start
    draft = run.draft[: max(0, kept - len(run.tokens))]
    return replace(run, tokens=run.tokens[:kept], draft=draft), states[:kept]


class EagleFollowing(HeadFollowing):
    """It was trained with each position one lower, which rotary attention cannot tell."""

    _FIRST = 1

    def _encode(self, states: Floats) -> Floats:
        return self._context.encode(states)


class AssistantFollowing(HeadFollowing):
    """It attends to the model's own KV, and writes none."""

    _STRIDE = 0

    def follow(self, runs: Sequence[Run]) -> None:
        if picking := [run for run in runs if run.sampler]:
            states = self._tap.read(sum(1 + len(run.draft) for run in picking))
            for run in picking:
                self._keep(run, states[: 1 + len(run.draft)])
                states = states[1 + len(run.draft) :]
