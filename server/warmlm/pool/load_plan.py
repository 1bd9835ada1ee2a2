"""Everything that is decided about a model before its worker starts."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from warmlm.chat.turn_end import read_turn_end
from warmlm.pool.machine import system_memory
from warmlm.pool.memory.budget import Budget
from warmlm.pool.memory.estimate import Estimate, Estimator
from warmlm.pool.memory.sizing import choose_sizes
from warmlm.settings import ModelSettings
from warmlm.store.card import ModelCard
from warmlm.units import size_text
from warmlm_engines.descriptor import Descriptor
from warmlm_engines.protocol import Device, KvFormat, ModelSpec, Recipe
from warmlm_engines.stamps import Stamps

_OFFLOAD_MEMORY = 4 * 10**9


@dataclass(frozen=True, slots=True)
class Storage:
    home: Path
    prefix_bytes: int


@dataclass(frozen=True, slots=True)
class LoadPlan:
    card: ModelCard
    engine: Descriptor
    device: Device
    budget: Budget
    spec: ModelSpec
    estimate: Estimate
    # Set aside for the adapters that are registered as it loads, as far as they fit.
    adapter_bytes: int
    # What to change, if it can never fit.
    advice: str

    @property
    def size(self) -> int:
        return self.spec.memory_bytes

    @property
    def quantization(self) -> str:
        quantize = self.spec.recipe.quantize
        return self.card.precision if quantize == "none" else quantize

    @property
    def blindness(self) -> str | None:
        """Why it will take no pictures, or None."""
        if self.spec.recipe.projector:
            return None
        if self.card.projector:
            return f"its projector is set to none, or is of a kind that {self.spec.engine} lacks"
        return "it has no projector; if its repository has one, `warmlm pull` fetches that"

    def describe_need(self) -> str:
        estimate = self.estimate
        parts = {
            "weights": estimate.weights,
            f"KV for {self.spec.kv_tokens} tokens": estimate.kv,
            "working memory": estimate.working + estimate.runtime,
            "adapters": self.adapter_bytes,
        }
        listed = ", ".join(f"{part} {size_text(size)}" for part, size in parts.items() if size)
        return f"it needs {size_text(self.size)} ({listed})"


def plan_load(
    estimator: Estimator,
    recipe: Recipe,
    settings: ModelSettings,
    *,
    budget: Budget,
    room: int,
    adapter_bytes: int,
    storage: Storage,
    alone: bool,
    files: Stamps,
) -> LoadPlan:
    sizes = choose_sizes(estimator, settings, room, alone=alone, adapter_bytes=adapter_bytes)
    estimate = estimator.estimate(sizes)
    adapter_bytes = max(0, min(adapter_bytes, room - estimate.total))
    spec = ModelSpec(
        estimator.engine.name,
        recipe,
        storage.home,
        parallel=sizes.parallel,
        slots=sizes.slots,
        context=sizes.context,
        kv_tokens=sizes.kv_tokens,
        step_tokens=sizes.step_tokens,
        checkpoint_bytes=sizes.checkpoint_bytes,
        memory_bytes=estimate.total + adapter_bytes,
        working_bytes=estimate.working,
        runtime_bytes=estimate.runtime,
        placement=settings.placement,
        draft_tokens=settings.draft_tokens,
        spill_memory_bytes=_offload_memory(settings, estimator.device),
        spill_disk_bytes=storage.prefix_bytes,
        kv_format=settings.kv_cache.format,
        draft=estimator.follower or ("mtp" if settings.draft == "mtp" else None),
        turn_end=read_turn_end(estimator.card.chat_template),
        picture_tokens=settings.picture_tokens,
        expert_bytes=sizes.expert_bytes,
        files=files,
    )
    if draft := estimator.draft:
        own = estimator.draft_sizes(sizes)
        other = replace(
            spec,
            recipe=Recipe(draft.card.weights, draft.quantize),
            slots=own.slots,
            checkpoint_bytes=own.checkpoint_bytes,
            placement=draft.settings.placement,
            kv_format=KvFormat(),
            expert_bytes=0,
        )
        spec = replace(spec, draft=other)
    advice = "lower context, kv_tokens or parallel, quantise it, or raise memory_budget"
    if place := estimator.memory.better_experts():
        advice = f'set experts = "{place}", {advice}'
    if settings.expert_cache:
        advice = f"lower expert_cache, {advice}"
    return LoadPlan(
        estimator.card,
        estimator.engine,
        estimator.device,
        budget,
        spec,
        estimate,
        adapter_bytes,
        advice,
    )


def _offload_memory(settings: ModelSettings, device: Device) -> int:
    """Where KV is in the system's memory already, more KV capacity is the better use of it."""
    if settings.prefix_cache_ram is not None:
        return int(settings.prefix_cache_ram)
    apart = device.dedicated and hasattr(os, "memfd_create")
    return min(_OFFLOAD_MEMORY, system_memory() // 16) if apart else 0
