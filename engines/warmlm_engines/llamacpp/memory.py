"""The memory that llama.cpp takes."""

from dataclasses import replace

from warmlm_engines.encoder_layout import family_of
from warmlm_engines.llamacpp.encoder_support import ARCHITECTURES
from warmlm_engines.llamacpp.followers.support import borrowed_tensors, follower_pass
from warmlm_engines.llamacpp.vision.shape import ProjectorShape, pass_tokens
from warmlm_engines.memory_model import MemoryModel, Sizes
from warmlm_engines.protocol import RECURRENT_SNAPSHOTS, Experts
from warmlm_engines.weights import Adapter, is_expert, module_name, split_module

# Three copies of a photograph of 12 million pixels.
_PIXEL_BYTES = 110 * 10**6
# Every graph has room for the nodes of each attached adapter's modules, whether it is used or not.
_MODULE_BYTES = 40_000


class LlamaCppMemory(MemoryModel):
    @classmethod
    def adapter_bytes(cls, adapter: Adapter) -> int:
        return super().adapter_bytes(adapter) + _MODULE_BYTES * len(adapter.deltas)

    def quantized_bits(self, name: str) -> int:
        in_a_layer = split_module(module_name(name))[0] is not None
        return super().quantized_bits(name) if in_a_layer else 8

    def kv_bytes(self, sizes: Sizes) -> int:
        if self.recipe.pooling:
            return super().kv_bytes(_one_pass(sizes)) if self._is_causal() else 0
        head = self.cells(sizes) * self.footprint.widest_kv_bytes if self.draft == "mtp" else 0
        return super().kv_bytes(self._widened(sizes)) + int(head * self.kv_scale())

    def recurrent_bytes(self, sizes: Sizes) -> int:
        return super().recurrent_bytes(sizes) * (1 + (RECURRENT_SNAPSHOTS if self.draft else 0))

    def working_bytes(self, sizes: Sizes) -> int:
        if not self.recipe.pooling:
            return super().working_bytes(self._widened(sizes))
        # Such a reranker is fed embeddings, from a table of our own.
        tables = (t for name, t in self.recipe.weights.tensors.items() if "token_type" in name)
        is_fed_words = self.recipe.pooling == "rank" and any(t.shape[:-1] == (2,) for t in tables)
        words = 4 * self.footprint.vocabulary * self.footprint.width if is_fed_words else 0
        return super().working_bytes(_one_pass(sizes)) + words

    def follower_bytes(self) -> int:
        copies = borrowed_tensors(self.follower, self.recipe.weights) if self.follower else {}
        return super().follower_bytes() + sum(tensor.size for tensor in copies.values())

    def follower_working_bytes(self, sizes: Sizes) -> int:
        """Its context has buffers of its own, for a pass and for logits."""
        if self.follower is None:
            return 0
        sizes = self._widened(sizes)
        tokens = follower_pass(self.follower, sizes.parallel, sizes.step_tokens)
        own = super().working_bytes(replace(sizes, step_tokens=tokens, slots=0))
        logits = 3 * 4 * tokens * self.footprint.vocabulary if self.follower.layers else 0
        return super().follower_working_bytes(sizes) + own + logits

    def picture_bytes(self, sizes: Sizes) -> int:
        """The encoder's temporaries, the pixels on their way, and each request's encoded tile."""
        if not self.recipe.projector:
            return 0
        shape = ProjectorShape.of(self.recipe.projector, self.picture_tokens)
        patch = 4 * (2 * shape.inner_width + 4 * shape.width + 9 * shape.patch_side**2)
        if self.placement.flash_attention is False:
            patch += 4 * shape.heads * shape.patches
        encoded = 4 * sizes.parallel * shape.tile_tokens * self.footprint.width
        return shape.patches * patch + _PIXEL_BYTES + encoded

    def host_bytes(self) -> int:
        """Embeddings are looked up on the CPU. Tied ones have a copy on the GPU as well."""
        tensors = {module_name(name): t for name, t in self.recipe.weights.tensors.items()}
        untied = not tensors.keys().isdisjoint({"output.weight", "lm_head.weight"})
        tables = ["per_layer_token_embd.weight"]
        tables += ["token_embd.weight", "embed_tokens.weight"] if untied else []
        return sum(self.tensor_bytes(name, tensors[name]) for name in tables if name in tensors)

    def better_experts(self) -> Experts | None:
        is_mixture = any(map(is_expert, self.recipe.weights.tensors))
        if not is_mixture or self.placement.experts != "device":
            return None
        return "host" if self.device.dedicated else "disk"

    def _widened(self, sizes: Sizes) -> Sizes:
        longest = pass_tokens(self.recipe.projector, self.picture_tokens, sizes.step_tokens)
        return replace(sizes, step_tokens=longest)

    def _is_causal(self) -> bool:
        weights = self.recipe.weights
        looks_both_ways = (
            family_of(weights.metadata) or weights.architecture in ARCHITECTURES.values()
        )
        return bool(weights.shape.get("attention.causal", not looks_both_ways))


def _one_pass(sizes: Sizes) -> Sizes:
    """An encoder's pass may be as long as the KV capacity."""
    return replace(sizes, step_tokens=sizes.kv_tokens, parallel=0)
