"""Whether a model fits a budget, by the pool's own estimator."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from warmlm.pool.engine_choice import (
    check_device,
    check_engine_name,
    choose_engine,
    on_apple_silicon,
)
from warmlm.pool.installing import install_engine
from warmlm.pool.machine import Machine
from warmlm.pool.memory.estimate import Estimate, Estimator
from warmlm.pool.memory.sizing import choose_sizes
from warmlm.settings import ModelSettings
from warmlm.store.preview import Preview, preview, preview_draft, preview_projector
from warmlm.store.projector_source import parse_projector
from warmlm.store.source import parse_source
from warmlm_engines.memory_model import Sizes
from warmlm_engines.protocol import Experts, Quantization

USUAL_CONTEXT = 8192
_CONTEXT_STEP = 256


@dataclass(frozen=True, slots=True)
class Build:
    """One quantisation of a model, on one device."""

    source: str
    estimator: Estimator
    disk_bytes: int
    # Its weights over those of the estimator's card, which may be another build's.
    scale: float = 1.0

    @property
    def quantization(self) -> str:
        quantize, card = self.estimator.quantize, self.estimator.card
        if self.scale != 1:
            return self.source.rpartition(":")[2]
        return card.precision if quantize == "none" else quantize

    @property
    def trained_context(self) -> int:
        return self.estimator.card.footprint.trained_context or USUAL_CONTEXT

    def having(self, **changes: Any) -> Self:
        settings = self.estimator.settings.model_copy(update=changes)
        return replace(self, estimator=replace(self.estimator, settings=settings))

    def sizes(self, room: int, **settings: int | None) -> Sizes:
        """What the pool would choose, with these settings in place of its own."""
        chosen = self.estimator.settings.model_copy(update=settings)
        room += self.estimator.weights_bytes - int(self.estimator.weights_bytes * self.scale)
        return choose_sizes(self.estimator, chosen, room, alone=True)

    def estimate(self, sizes: Sizes) -> Estimate:
        estimate = self.estimator.estimate(sizes)
        return replace(estimate, weights=int(estimate.weights * self.scale))

    def need(
        self, context: int, parallel: int, kv_tokens: int | None = None, room: int = 0
    ) -> Estimate:
        """By default the least, with every stream at the full context."""
        return self.estimate(self.sizes_for(context, parallel, kv_tokens, room))

    def sizes_for(
        self, context: int, parallel: int, kv_tokens: int | None = None, room: int = 0
    ) -> Sizes:
        allowed, kv_tokens = min(context, self.trained_context), kv_tokens or context * parallel
        sizes = self.sizes(room, context=allowed, parallel=parallel, kv_tokens=kv_tokens)
        return replace(sizes, context=context)

    def largest_context(self, parallel: int, budget: int) -> int:
        contexts = [
            *range(_CONTEXT_STEP, self.trained_context, _CONTEXT_STEP),
            self.trained_context,
        ]
        fitting = bisect_right(contexts, budget, key=lambda n: self.need(n, parallel).total)
        return contexts[fitting - 1] if fitting else 0


@dataclass(frozen=True, slots=True)
class Alternative:
    source: str
    quantization: str
    # The value of the setting, for a checkpoint that is quantised as it loads.
    quantize: Quantization | None
    disk_bytes: int
    total_bytes: int
    fits: bool
    largest_context: int


@dataclass(frozen=True, slots=True)
class Fit:
    source: str
    fits: bool
    engine: str
    device: str
    quantization: str
    context: int
    parallel: int
    downloaded: bool
    disk_bytes: int
    weights_bytes: int
    kv_bytes: int
    working_bytes: int
    total_bytes: int
    budget_bytes: int
    headroom_bytes: int
    largest_context: int
    trained_context: int
    quantizations: tuple[Alternative, ...]
    # A value of `experts` with which it would need less.
    better_experts: Experts | None
    # What it gets if it is served with no sizes set. None if it cannot load.
    default_context: int | None = None
    default_parallel: int | None = None
    # Parts of `weights_bytes`.
    projector_bytes: int = 0
    expert_cache_bytes: int = 0


def builds_of(own: Build, seen: Preview) -> Iterator[Build]:
    """Every quantisation on offer, the model's own among them."""
    if not seen.card.quantized:
        kinds = own.estimator.engine.quantizations
        if own.estimator.memory.expert_cache_bytes(0):
            kinds = ("none",)
        yield from (own.having(quantize=kind) for kind in kinds)
    elif not seen.builds:
        yield own
    for source, size in seen.builds.items() if seen.card.quantized else ():
        yield replace(own, source=source, disk_bytes=size, scale=size / seen.disk_bytes)


def fit(settings: ModelSettings, memory_budget: int | None) -> Fit:
    check_engine_name(settings.engine)
    seen = preview(parse_source(settings.source), projector=not settings.projector)
    if projector := parse_projector(settings):
        seen = preview_projector(seen, projector)
    engine = choose_engine(seen.card, settings, apple_silicon=on_apple_silicon())
    asyncio.run(install_engine(engine))
    device, room = asyncio.run(Machine(memory_budget).device(engine.name, settings))
    check_device(device, engine, settings)
    draft = preview_draft(settings.draft_source) if settings.draft_source else None
    own = Build(
        settings.source, Estimator(seen.card, engine, device, settings, draft), seen.disk_bytes
    )
    usual = min(USUAL_CONTEXT, seen.card.presets.context or own.trained_context)
    context, parallel, budget = settings.context or usual, settings.parallel or 1, room.total
    within = context <= own.trained_context

    def alternative(build: Build) -> Alternative:
        total = build.need(context, parallel, room=budget).total
        quantize = None if seen.card.quantized else build.estimator.quantize
        largest = build.largest_context(parallel, budget)
        return Alternative(
            build.source,
            build.quantization,
            quantize,
            build.disk_bytes,
            total,
            within and total <= budget,
            largest,
        )

    need = own.need(context, parallel, room=budget)
    default = own.sizes(budget, context=None, parallel=None)
    loads = own.estimate(default).total <= budget
    return Fit(
        source=settings.source,
        fits=within and need.total <= budget,
        engine=engine.name,
        device=device.name,
        quantization=own.quantization,
        context=context,
        parallel=parallel,
        downloaded=seen.downloaded,
        disk_bytes=seen.disk_bytes,
        weights_bytes=need.weights,
        kv_bytes=need.kv,
        working_bytes=need.working + need.runtime,
        total_bytes=need.total,
        budget_bytes=budget,
        headroom_bytes=budget - need.total,
        largest_context=own.largest_context(parallel, budget),
        trained_context=own.trained_context,
        quantizations=tuple(
            sorted(map(alternative, builds_of(own, seen)), key=lambda a: a.total_bytes)
        ),
        better_experts=own.estimator.memory.better_experts(),
        default_context=default.context if loads else None,
        default_parallel=default.parallel if loads else None,
        projector_bytes=own.estimator.memory.projector_bytes(),
        expert_cache_bytes=own.sizes_for(context, parallel, room=budget).expert_bytes,
    )
