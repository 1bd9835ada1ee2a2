"""How much memory an engine takes for a model. The server adds these parts up into its estimate.

It runs in the server's process, so it uses the standard library alone. The constants here and in
each engine's `memory.py` are fitted to measured peaks, which `scripts/memory.py` measures again.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from warmlm_engines.protocol import Device, Experts, KvFormat, Placement, Recipe
from warmlm_engines.weights import Adapter, Follower, Stored, is_expert

FULL_ATTENTION = "full attention"
CELL_PADDING = 256
_BITS = {"q8": 8, "q4": 4, "fp8": 8}


@dataclass(frozen=True, slots=True)
class Footprint:
    """What a model's header says. KV is counted in 16 bits."""

    trained_context: int | None
    kv_bytes_per_token: int
    window: int
    window_bytes_per_token: int
    recurrent_bytes: int
    # Whether every layer has full attention.
    rewinds: bool
    vocabulary: int
    heads: int
    width: int
    # The width of the feed-forward layer, or of all the experts that one token passes through.
    inner_width: int
    # Each layer's kind.
    layers: tuple[str, ...] = ()
    # Those of the layers with full attention, and of those with a window.
    head_size: int = 0
    window_head_size: int = 0
    # With latent attention, the width of a head's keys and values together once they are expanded.
    latent_head_size: int = 0
    # Whether attention's scores are soft-capped.
    caps_scores: bool = False
    # How many of a mixture's experts a token passes through.
    experts_used: int = 0
    # Where sequences share no pool: what each slot takes for every token of the KV capacity.
    slot_bytes_per_token: int = 0

    @property
    def widest_kv_bytes(self) -> int:
        """About what one layer keeps of a token."""
        return self.kv_bytes_per_token // max(1, self.layers.count(FULL_ATTENTION))


@dataclass(frozen=True, slots=True)
class Sizes:
    parallel: int
    slots: int
    context: int
    kv_tokens: int
    step_tokens: int
    checkpoint_bytes: int = 0
    expert_bytes: int = 0


@dataclass(frozen=True)
class MemoryModel:
    """In bytes, for an engine with one pool of KV cells. An engine overrides what differs."""

    # Python with the engine's libraries.
    runtime_bytes: ClassVar[int] = 65 * 10**6
    # On a GPU with memory of its own: the driver's context and kernels, and whether checkpoints
    # lie there too.
    gpu_runtime_bytes: ClassVar[int] = 600 * 10**6
    checkpoints_on_device: ClassVar[bool] = False

    recipe: Recipe
    footprint: Footprint
    device: Device
    placement: Placement
    kv_format: KvFormat
    draft: Literal["model", "mtp"] | None
    picture_tokens: int | None = None
    follower: Follower | None = None

    @classmethod
    def adapter_bytes(cls, adapter: Adapter) -> int:
        """While it is attached, in float32."""
        return sum(4 * math.prod(f.shape) for delta in adapter.deltas for f in (delta.a, delta.b))

    def weights_bytes(self) -> int:
        """Experts that are mapped from disk count for twice what one token uses of them."""
        weights, experts = self.recipe.weights, self.placement.experts
        share = 0.0 if self.device.dedicated and experts != "device" else 1.0
        if experts == "disk" and share:
            count = weights.shape.get("expert_count", 1)
            share = min(1, 2 * max(1, self.footprint.experts_used) / count)
        return sum(
            int(self.tensor_bytes(name, tensor) * (share if is_expert(name) else 1))
            for name, tensor in weights.tensors.items()
        )

    def expert_cache_bytes(self, room: int) -> int:
        """Where it keeps a cache of experts on disk: the largest within `room`, or the least."""
        return 0

    def projector_bytes(self) -> int:
        """Its weights are never quantised as they load."""
        projector = self.recipe.projector
        return sum(tensor.size for tensor in projector.tensors.values()) if projector else 0

    def follower_bytes(self) -> int:
        """Its weights. A checkpoint's are quantised as the model's are."""
        if self.follower is None:
            return 0
        weights = self.follower.weights
        return sum(
            tensor.size if weights.is_gguf else self.tensor_bytes(name, tensor)
            for name, tensor in weights.tensors.items()
        )

    def follower_kv_bytes(self, sizes: Sizes) -> int:
        return self.cells(sizes) * self.follower.kv_bytes_per_token if self.follower else 0

    def follower_working_bytes(self, sizes: Sizes) -> int:
        """A step's hidden states: in the graph, handed out, and laid side by side."""
        if self.follower is None:
            return 0
        return 3 * 4 * sizes.step_tokens * (len(self.follower.layers) or 1) * self.footprint.width

    def picture_bytes(self, sizes: Sizes) -> int:
        """What the largest picture adds to the temporaries of a step."""
        return 0

    def tensor_bytes(self, name: str, tensor: Stored) -> int:
        if self.recipe.quantize == "none" or len(tensor.shape) < 2:
            return tensor.size
        # Scales add half a bit to each weight.
        return math.prod(tensor.shape) * (2 * self.quantized_bits(name) + 1) // 16

    def quantized_bits(self, name: str) -> int:
        return _BITS[self.recipe.quantize]

    def kv_bytes(self, sizes: Sizes) -> int:
        footprint, cells = self.footprint, self.cells(sizes)
        window_cells = _padded(min(cells, footprint.window * sizes.slots + sizes.step_tokens))
        if footprint.slot_bytes_per_token:
            window_cells = sizes.slots * _padded(footprint.window + sizes.step_tokens)
        per_token = footprint.kv_bytes_per_token + sizes.slots * footprint.slot_bytes_per_token
        kv = cells * per_token + window_cells * footprint.window_bytes_per_token
        return int(kv * self.kv_scale())

    def recurrent_bytes(self, sizes: Sizes) -> int:
        return sizes.slots * self.footprint.recurrent_bytes

    def working_bytes(self, sizes: Sizes) -> int:
        """The temporaries of a step."""
        footprint = self.footprint
        width = (5 + footprint.experts_used) * footprint.width
        activations = 4 * (3 * footprint.inner_width + width)
        mask = 2 * self.cells(sizes)
        if self.placement.flash_attention is False:
            mask += 4 * footprint.heads * sizes.context
        logits = 2 * 4 * footprint.vocabulary * sizes.parallel
        states = 2 * sizes.slots * footprint.recurrent_bytes // max(1, len(footprint.layers))
        return sizes.step_tokens * (activations + mask) + logits + states

    def saved_bytes(self, sizes: Sizes) -> int:
        """Checkpoints. A new one is taken before an old one goes, and a draft may need its own."""
        passing = sizes.parallel if self.footprint.recurrent_bytes else 1
        return sizes.checkpoint_bytes + passing * self.checkpoint_bytes(sizes)

    def checkpoint_bytes(self, sizes: Sizes) -> int:
        """One saved copy of the state that cannot be rewound."""
        footprint = self.footprint
        window = min(self.window_cells(sizes), sizes.context) * footprint.window_bytes_per_token
        return footprint.recurrent_bytes + int(window * self.kv_scale())

    def cells(self, sizes: Sizes) -> int:
        return _padded(max(sizes.kv_tokens, sizes.step_tokens) + sizes.parallel)

    def window_cells(self, sizes: Sizes) -> int:
        """Those of one sequence."""
        return self.footprint.window

    def kv_scale(self) -> float:
        """KV's size, over that in 16 bits."""
        return (self.kv_bits(self.kv_format.keys) + self.kv_bits(self.kv_format.values)) / 32

    def kv_bits(self, kind: str) -> float:
        return 16 if kind == "f16" else _BITS[kind] + 0.5

    def host_bytes(self) -> int:
        """The weights that stay in the system's memory beside a GPU."""
        return 0

    def better_experts(self) -> Experts | None:
        """Where a mixture's experts would take less of the budget."""
        return None


def _padded(cells: int) -> int:
    return cells + -cells % CELL_PADDING
