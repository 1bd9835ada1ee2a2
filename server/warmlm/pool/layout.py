"""Everything that is decided about a model before its worker starts."""

from dataclasses import dataclass
from pathlib import Path

from warmlm.pool.budget import Budget
from warmlm.pool.estimate import Estimate, Estimator
from warmlm.pool.sizing import choose_sizes
from warmlm.settings import ModelSettings
from warmlm.store.card import ModelCard
from warmlm.units import size_text
from warmlm_engines.protocol import Device, ModelSpec, Recipe


@dataclass(frozen=True, slots=True)
class Layout:
    card: ModelCard
    device: Device
    budget: Budget
    spec: ModelSpec
    estimate: Estimate
    # Set aside for the adapters that are registered as it loads, as far as they fit.
    adapter_bytes: int

    @property
    def size(self) -> int:
        return self.estimate.total + self.adapter_bytes

    @property
    def quantization(self) -> str:
        quantize = self.spec.recipe.quantize
        return self.card.precision if quantize == "none" else quantize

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


def lay_out(
    estimator: Estimator,
    recipe: Recipe,
    settings: ModelSettings,
    *,
    budget: Budget,
    room: int,
    adapter_bytes: int,
    home: Path,
    alone: bool,
) -> Layout:
    sizes = choose_sizes(estimator, settings, room, alone=alone)
    estimate = estimator.estimate(sizes)
    adapter_bytes = max(0, min(adapter_bytes, room - estimate.total))
    spec = ModelSpec(
        estimator.engine,
        recipe,
        home,
        parallel=sizes.parallel,
        slots=sizes.slots,
        context=sizes.context,
        kv_tokens=sizes.kv_tokens,
        step_tokens=sizes.step_tokens,
        checkpoint_bytes=sizes.checkpoint_bytes,
        memory_bytes=estimate.total + adapter_bytes,
        working_bytes=estimate.working,
        threads=settings.threads,
    )
    return Layout(estimator.card, estimator.device, budget, spec, estimate, adapter_bytes)
