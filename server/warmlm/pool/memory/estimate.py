"""The most memory that a model's worker will use: its engine's memory model, added up."""

from dataclasses import dataclass, replace
from functools import cached_property

from warmlm.pool.engine_choice import check_settings, usable_follower
from warmlm.settings import KvCache, ModelSettings
from warmlm.store.card import ModelCard
from warmlm_engines.descriptor import Descriptor
from warmlm_engines.memory_model import MemoryModel, Sizes
from warmlm_engines.protocol import Device, Quantization, Recipe
from warmlm_engines.weights import Follower, Weights

# The tokenizer, and the grammar engine's tree of the same tokens.
_BYTES_PER_VOCABULARY_ENTRY = 1500


@dataclass(frozen=True, slots=True)
class Estimate:
    """In bytes. On a GPU with memory of its own, only what lies there."""

    weights: int
    kv: int
    # The temporaries of a step.
    working: int
    runtime: int

    @property
    def total(self) -> int:
        return self.weights + self.kv + self.working + self.runtime


@dataclass(frozen=True)
class Estimator:
    card: ModelCard
    engine: Descriptor
    device: Device
    settings: ModelSettings
    # Bare weights are a follower's.
    draft_card: ModelCard | Weights | None = None

    @property
    def quantize(self) -> Quantization:
        return self.settings.quantize or self.engine.default_quantization(self.card.kind)

    @property
    def projector(self) -> Weights | None:
        projector = None if self.settings.projector == "none" else self.card.projector
        return projector if projector and self.engine.sees(projector) else None

    @cached_property
    def memory(self) -> MemoryModel:
        settings = self.settings
        return self.engine.memory_model(
            Recipe(self.card.weights, self.quantize, None, self.card.pooling, self.projector),
            self.card.footprint,
            self.device,
            settings.placement,
            settings.kv_cache.format,
            "model" if settings.draft_source else "mtp" if settings.draft else None,
            settings.picture_tokens,
            self.follower,
        )

    @cached_property
    def follower(self) -> Follower | None:
        weights = self.card.head if self.settings.draft == "mtp" else self.draft_card
        if not isinstance(weights, Weights):
            return None
        return usable_follower(self.engine, weights, self.card.weights, self.settings.draft_tokens)

    @cached_property
    def draft(self) -> "Estimator | None":
        """A draft model has its model's sizes, but is always whole and has plain KV."""
        if not isinstance(self.draft_card, ModelCard):
            return None
        quantize = None if self.draft_card.quantized else self.settings.quantize
        own: dict[str, object] = {
            "quantize": quantize,
            "kv_cache": KvCache(),
            "experts": "device",
            "expert_cache": None,
            "adapters": {},
            "projector": "none",
        }
        unset = dict.fromkeys(("draft", "gpu_layers", "prefix_cache_ram", "picture_tokens"))
        settings = self.settings.model_copy(update=own | unset)
        check_settings(self.engine, self.draft_card, settings)
        return Estimator(self.draft_card, self.engine, self.device, settings)

    def estimate(self, sizes: Sizes) -> Estimate:
        own = self._own(sizes)
        if self.draft is None:
            return own
        other = self.draft.estimate(self.draft_sizes(sizes))
        # A process needs its libraries only once, and its second tokenizer only for a moment.
        return Estimate(
            own.weights + other.weights, own.kv + other.kv, own.working + other.working, own.runtime
        )

    def draft_sizes(self, sizes: Sizes) -> Sizes:
        assert self.draft
        rewinds = self.draft.card.footprint.rewinds
        slots = sizes.slots if rewinds else min(sizes.slots, sizes.parallel + 2)
        checkpoints = slots * self.draft.memory.checkpoint_bytes(sizes)
        return replace(sizes, slots=slots, checkpoint_bytes=checkpoints, expert_bytes=0)

    def _own(self, sizes: Sizes) -> Estimate:
        memory = self.memory
        kv = memory.kv_bytes(sizes) + memory.recurrent_bytes(sizes)
        working = memory.working_bytes(sizes) + memory.picture_bytes(sizes)
        working += memory.follower_working_bytes(sizes)
        kv = int(kv * self._share_on_gpu()) if self.device.dedicated else kv
        kv += memory.follower_kv_bytes(sizes)
        weights = self.weights_bytes + sizes.expert_bytes
        if self.device.dedicated:
            saved = memory.saved_bytes(sizes) if memory.checkpoints_on_device else 0
            return Estimate(weights, kv + saved, working, memory.gpu_runtime_bytes)
        saved = memory.saved_bytes(sizes) + (self.settings.prefix_cache_ram or 0)
        tokenizer = self.card.footprint.vocabulary * _BYTES_PER_VOCABULARY_ENTRY
        return Estimate(weights, kv + saved, working, memory.runtime_bytes + tokenizer)

    @cached_property
    def weights_bytes(self) -> int:
        """Without a draft model's, or a cache of experts."""
        own = self.memory.weights_bytes()
        if self.device.dedicated:
            own = int((own - self.memory.host_bytes()) * self._share_on_gpu())
        return own + self.memory.projector_bytes() + self.memory.follower_bytes()

    def _share_on_gpu(self) -> float:
        layers, chosen = len(self.card.footprint.layers) or 1, self.settings.gpu_layers
        return 1 if chosen is None else min(1.0, chosen / layers)
