"""The context, KV capacity and other sizes that a model gets where its settings are silent."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace

from warmlm.errors import SettingsError
from warmlm.pool.memory.estimate import Estimator
from warmlm.settings import USUAL_PARALLEL, ModelSettings
from warmlm_engines.memory_model import Sizes

# What a coding agent needs. It comes before every other default.
AGENT_CONTEXT = 32_768
_LONGEST_DEFAULT_CONTEXT = 65_536
_LONGEST_DEFAULT_INPUT = 8_192
_INPUTS_PER_PASS = 64
_USUAL_CONTEXT = 4_096
_USUAL_KV_TOKENS = 32_768
_CAPACITIES = range(512, _LONGEST_DEFAULT_CONTEXT + 1, 256)
# Idle sequences are the prefix cache. They cost a window or a state each, if the model has those.
_IDLE_SLOTS, _COSTLY_IDLE_SLOTS = 24, 2
_SHORTEST_STEP = 128
# The part of a context that falls short anyway which may go to upgrades.
_SPARED = 1 / 32


@dataclass(frozen=True, slots=True)
class _Layout:
    """The sizes that can be given up for context."""

    parallel: int
    idle_slots: int
    step_tokens: int
    checkpoints: int


# What a layout gets back as far as it fits, the most useful first. An agent's side request needs a
# slot, or it takes that of the conversation.
_UPGRADES = (
    ("step_tokens", 256),
    ("idle_slots", 1),
    ("parallel", 2),
    ("checkpoints", 2),
    ("step_tokens", 512),
    ("parallel", 4),
    ("idle_slots", _COSTLY_IDLE_SLOTS),
    ("step_tokens", 2**14),
    ("parallel", USUAL_PARALLEL),
    ("idle_slots", 8),
    ("idle_slots", _IDLE_SLOTS),
)


def choose_sizes(
    estimator: Estimator, settings: ModelSettings, room: int, *, alone: bool, adapter_bytes: int = 0
) -> Sizes:
    """If nothing fits in `room`, the least that the settings allow."""
    trained = estimator.card.footprint.trained_context
    if settings.context and trained and settings.context > trained:
        raise SettingsError(f"context is {settings.context}, but the model was made for {trained}")
    least = estimator.memory.expert_cache_bytes(0)
    if settings.expert_cache and settings.expert_cache < least:
        raise SettingsError(f"expert_cache must be {math.ceil(least / 1e6)}MB or more here")
    longest = min(trained or _USUAL_CONTEXT, _LONGEST_DEFAULT_CONTEXT)
    preset = estimator.card.presets.context
    longest = min(preset, trained or preset) if preset else longest
    if estimator.card.pooling:
        return _for_encoder(estimator, settings, min(longest, _LONGEST_DEFAULT_INPUT))
    return _Sizer(estimator, settings, longest).within(room, adapter_bytes, alone=alone)


def step_tokens(estimator: Estimator, parallel: int) -> int:
    return max(estimator.engine.default_step_tokens(estimator.device), 2 * parallel)


@dataclass(frozen=True, slots=True)
class _Sizer:
    estimator: Estimator
    settings: ModelSettings
    longest: int

    def within(self, room: int, adapter_bytes: int, *, alone: bool) -> Sizes:
        """First an agent's context; then the usual layout; then more KV, and more checkpoints."""
        layout, usual = self._least_and_usual()
        room -= min(adapter_bytes, max(0, room - self._need(layout, _CAPACITIES[0])) // 2)
        wanted = min(AGENT_CONTEXT, self.settings.context or self.longest)
        most = self._most_tokens(layout, room)
        kept = max(_CAPACITIES[0], wanted if most >= wanted else int(most * (1 - _SPARED)))
        for size, value in _UPGRADES:
            raised = max(getattr(layout, size), min(value, getattr(usual, size)))
            if self._need(better := replace(layout, **{size: raised}), kept) <= room:
                layout = better
        tokens = min(max(kept, wanted), self._most_tokens(layout, room))
        least = self._need(layout, _CAPACITIES[0])
        its_share = self._most_tokens(layout, least + (room - least) // (2 if alone else 4))
        sizes = self._sizes(layout, max(tokens, its_share))
        spare = max(0, room - self.estimator.estimate(sizes).total)
        useful = 2 * sizes.slots * self.estimator.memory.checkpoint_bytes(sizes)
        sizes = replace(sizes, checkpoint_bytes=min(useful, sizes.checkpoint_bytes + spare // 4))
        return self._with_more_experts(sizes, room, alone=alone)

    def _with_more_experts(self, sizes: Sizes, room: int, *, alone: bool) -> Sizes:
        """Some room is left for adapters that come later, and more for other models."""
        if self.settings.expert_cache or not sizes.expert_bytes:
            return sizes
        spare = max(0, room - self.estimator.estimate(sizes).total)
        offered = sizes.expert_bytes + int(spare * (0.9 if alone else 0.5))
        return replace(sizes, expert_bytes=self.estimator.memory.expert_cache_bytes(offered))

    def _least_and_usual(self) -> tuple[_Layout, _Layout]:
        """What the settings state is in both. The cache always keeps its newest checkpoint."""
        parallel, step = self.settings.parallel, self.settings.batch_tokens
        idle = _IDLE_SLOTS if self.estimator.card.footprint.rewinds else _COSTLY_IDLE_SLOTS
        stated = self.settings.idle_sequences
        usual_step = step or step_tokens(self.estimator, parallel or USUAL_PARALLEL)
        least_step = step or min(usual_step, max(_SHORTEST_STEP, 2 * (parallel or 1)))
        return (
            _Layout(parallel or 1, stated or 0, least_step, 1),
            _Layout(parallel or USUAL_PARALLEL, idle if stated is None else stated, usual_step, 2),
        )

    def _sizes(self, layout: _Layout, tokens: int) -> Sizes:
        settings = self.settings
        context = settings.context or min(self.longest, settings.kv_tokens or tokens)
        shared = min(tokens, context * layout.parallel, _USUAL_KV_TOKENS)
        sizes = Sizes(
            parallel=layout.parallel,
            slots=layout.parallel + layout.idle_slots,
            context=context,
            kv_tokens=settings.kv_tokens or max(context, shared),
            step_tokens=layout.step_tokens,
            expert_bytes=self.estimator.memory.expert_cache_bytes(settings.expert_cache or 0),
        )
        saved = layout.checkpoints * self.estimator.memory.checkpoint_bytes(sizes)
        return replace(sizes, checkpoint_bytes=saved)

    def _need(self, layout: _Layout, tokens: int) -> int:
        return self.estimator.estimate(self._sizes(layout, tokens)).total

    def _most_tokens(self, layout: _Layout, limit: int) -> int:
        fitting = bisect_right(_CAPACITIES, limit, key=lambda tokens: self._need(layout, tokens))
        return _CAPACITIES[max(0, fitting - 1)]


def _for_encoder(estimator: Estimator, settings: ModelSettings, longest: int) -> Sizes:
    """An input that is longer than a step has a pass to itself."""
    context = settings.context or longest
    step = settings.batch_tokens or step_tokens(estimator, 0)
    return Sizes(
        parallel=settings.parallel or USUAL_PARALLEL,
        slots=min(_INPUTS_PER_PASS, step),
        context=context,
        kv_tokens=max(context, step),
        step_tokens=step,
    )
