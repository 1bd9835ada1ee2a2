"""The memory that MLX takes."""

from dataclasses import replace
from functools import cached_property

from warmlm_engines.memory_model import CELL_PADDING, MemoryModel, Sizes
from warmlm_engines.mlx.experts.layout import ExpertLayout, read_layout
from warmlm_engines.mlx.vision.shape import TowerShape, read_shape, unfused_queries
from warmlm_engines.protocol import DRAFT_TOKENS_PER_STEP, Experts, LoadError
from warmlm_engines.weights import Adapter, commonest_type

# The head sizes whose prefill every Apple GPU fuses, whatever the mask and with sinks too. Larger
# ones have kernels, but MLX takes them only on the newest GPUs or for the start of a prompt.
FUSED_ON_METAL = (64, 72, 80, 96, 128)
# cuDNN's, in 16 bits.
FUSED_ON_CUDA = range(8, 129, 8)
# A draft of up to this many tokens may miss both the kernel for prefill and that for decode.
_SHORT_RUN = 8
# CUDA's kernels are queued in far larger batches than Metal's, and free nothing until theirs ends.
_CUDA_BATCH_BYTES = 500 * 10**6
# On CUDA a matrix of up to this many quantised weights is unpacked for a prefill.
MOST_DEQUANTISED = 2**27
# An encoder's attention takes so many queries at a time.
ENCODER_QUERIES = 512

# The largest picture before it is resized: its bytes, Pillow's copy, and one resized along a side.
_DECODED_BYTES = (3 + 4 + 2) * 4096**2


class MlxMemory(MemoryModel):
    runtime_bytes = 95 * 10**6
    # With cuDNN and cuBLAS, and the gaps in CUDA's pool.
    gpu_runtime_bytes = 2500 * 10**6
    checkpoints_on_device = True

    @classmethod
    def adapter_bytes(cls, adapter: Adapter) -> int:
        """A pass with several adapters has a copy of them, laid side by side."""
        return 2 * super().adapter_bytes(adapter)

    def weights_bytes(self) -> int:
        """Experts on disk count only for their cache."""
        if not (layout := self._experts_on_disk):
            return super().weights_bytes()
        tensors = self.recipe.weights.tensors
        return sum(tensor.size for name, tensor in tensors.items() if name not in layout.names)

    def expert_cache_bytes(self, room: int) -> int:
        if not (layout := self._experts_on_disk):
            return 0
        slots = max(self._least_slots, room // layout.slot_bytes)
        return min(slots, layout.count) * layout.slot_bytes

    def better_experts(self) -> Experts | None:
        if self.placement.experts != "device" or self.device.dedicated:
            return None
        try:
            is_sparse = read_layout(self.recipe.weights).count > self._least_slots
        except LoadError:
            return None
        return "disk" if is_sparse and self.recipe.quantize == "none" else None

    def kv_bytes(self, sizes: Sizes) -> int:
        if self.recipe.pooling:
            return 0
        footprint, cells = self.footprint, self.cells(sizes)
        # A window that is being prefilled holds the last chunk as well.
        window_cells = min(cells, footprint.window * sizes.slots + sizes.step_tokens)
        kv = cells * footprint.kv_bytes_per_token + window_cells * footprint.window_bytes_per_token
        return int(kv * self.kv_scale())

    def follower_bytes(self) -> int:
        """It is given the model's float type."""
        is_widened = self.follower and self._float_bytes == 4 and self.recipe.quantize == "none"
        tensors = self.follower.weights.tensors.values() if self.follower and is_widened else ()
        return super().follower_bytes() + sum(t.size for t in tensors if t.type.endswith("F16"))

    def follower_kv_bytes(self, sizes: Sizes) -> int:
        return super().follower_kv_bytes(sizes) * self._float_bytes // 2

    def saved_bytes(self, sizes: Sizes) -> int:
        """A running sequence keeps its last state too, to take back a draft or a lookahead."""
        each = self.checkpoint_bytes(replace(sizes, step_tokens=0))
        return sizes.checkpoint_bytes + sizes.parallel * each

    def working_bytes(self, sizes: Sizes) -> int:
        """Prefill makes no logits, and is over before the pass that does."""
        if self.recipe.pooling:
            return self._encoder_bytes(sizes.kv_tokens)
        footprint = self.footprint
        width = (12 + 3 * footprint.experts_used) * footprint.width
        activations = self._float_bytes * (6 * footprint.inner_width + width) * sizes.step_tokens
        logits = 4 * 4 * footprint.vocabulary * (sizes.parallel + DRAFT_TOKENS_PER_STEP)
        # A layer's cache grows by being copied. The next layer's is copied before the old is freed.
        copies = int(2 * sizes.context * footprint.widest_kv_bytes * self.kv_scale())
        passes = max(activations + self._attention_bytes(sizes), logits)
        # The limit on MLX's memory leaves a third of all this for the kernel that crosses it.
        matrix = self._float_bytes * min(MOST_DEQUANTISED, footprint.width * footprint.inner_width)
        batch = _CUDA_BATCH_BYTES + 3 * matrix if self.device.dedicated else 0
        return passes + copies + self._unpacked_bytes(sizes) + batch

    def picture_bytes(self, sizes: Sizes) -> int:
        """A tile is encoded between two passes, and its vectors are kept."""
        if not self.recipe.projector:
            return 0
        shape = read_shape(self.recipe.projector, self.picture_tokens)
        tokens, usual = min(shape.tile_tokens, sizes.context), self.working_bytes(sizes)
        feeding = 0
        if shape.is_whole and tokens > sizes.step_tokens:
            longer = replace(sizes, step_tokens=tokens)
            feeding = self.working_bytes(longer) + self.kv_bytes(longer) - self.kv_bytes(sizes)
        kept = shape.kept_tokens(sizes.parallel, sizes.kv_tokens) * shape.outputs
        kept_bytes = kept * self.footprint.width * self._float_bytes
        return max(usual, feeding, self._encoding_bytes(shape, tokens)) - usual + kept_bytes

    def cells(self, sizes: Sizes) -> int:
        """Every sequence, running or idle, has a cache of its own that grows in blocks."""
        return sizes.kv_tokens + sizes.slots * CELL_PADDING

    def window_cells(self, sizes: Sizes) -> int:
        """A checkpoint is taken after a chunk of prefill."""
        return self.footprint.window + sizes.step_tokens

    def kv_bits(self, kind: str) -> float:
        """A group has a scale and a bias, and TurboQuant two norms."""
        if kind.startswith("turbo"):
            return float(kind.removeprefix("turbo")) + 0.5
        per_group = 32 / self.kv_format.group_size
        return {"f16": 8 * self._float_bytes, "q8": 8 + per_group, "q4": 4 + per_group}[kind]

    def _encoder_bytes(self, tokens: int) -> int:
        """One layer in float32, with its matrices widened."""
        width, inner = self.footprint.width, self.footprint.inner_width
        scores = (3 * self.footprint.heads + 3) * min(tokens, ENCODER_QUERIES)
        return 4 * (tokens * (12 * width + max(5 * inner, scores)) + 3 * width * inner)

    def _attention_bytes(self, sizes: Sizes) -> int:
        """Unless it is fused, attention stores a score for each head, query and key."""
        footprint, step = self.footprint, sizes.step_tokens
        per_score = self._float_bytes * footprint.heads
        if footprint.latent_head_size:
            # The scores of the rotated part are made first, and keys and values are expanded.
            return per_score * sizes.context * (3 * step + footprint.latent_head_size)
        spans = {footprint.window_head_size: min(sizes.context, self.window_cells(sizes))}
        spans[footprint.head_size] = sizes.context
        scores = (
            keys * (_SHORT_RUN if self._is_fused(head_size) else step)
            for head_size, keys in spans.items()
            if head_size
        )
        return 2 * per_score * max(scores, default=0)

    def _encoding_bytes(self, shape: TowerShape, tokens: int) -> int:
        """A layer's attention is over before its feed-forward part. A CPU computes in float32."""
        on_cpu, patches = self.device.memory_bytes is None, tokens * shape.merge**2
        is_fused = not (on_cpu or self.device.dedicated) and shape.head_size in FUSED_ON_METAL
        scores = 0 if is_fused else shape.heads * unfused_queries(shape.heads, patches)
        floats = patches * (12 * shape.width + 2 * max(shape.inner_width, scores))
        floats += 2 * tokens * shape.outputs * self.footprint.width
        pixels = 4 * 3 * patches * shape.patch**2
        decoded = 0 if self.device.dedicated else _DECODED_BYTES
        return max(decoded, floats * (4 if on_cpu else self._float_bytes)) + pixels

    def _is_fused(self, head_size: int) -> bool:
        if self.device.memory_bytes is None or self.footprint.caps_scores:
            return False
        if self.device.dedicated:
            return head_size in FUSED_ON_CUDA and self._float_bytes == 2
        return head_size in FUSED_ON_METAL

    def _unpacked_bytes(self, sizes: Sizes) -> int:
        """One layer at a time is unpacked for its attention; TurboQuant's through float32."""
        if self.kv_format.is_plain:
            return 0
        is_turbo = "turbo" in self.kv_format.keys + self.kv_format.values
        return (6 if is_turbo else 4) * self.cells(sizes) * self.footprint.widest_kv_bytes

    @cached_property
    def _experts_on_disk(self) -> ExpertLayout | None:
        return read_layout(self.recipe.weights) if self.placement.experts == "disk" else None

    @property
    def _least_slots(self) -> int:
        return 2 * max(1, self.footprint.experts_used)

    @cached_property
    def _float_bytes(self) -> int:
        """KV and temporaries are in the weights' own float type."""
        tensors = self.recipe.weights.tensors
        floats = {name: tensor for name, tensor in tensors.items() if "F" in tensor.type}
        return 4 if commonest_type(floats) == "F32" else 2
