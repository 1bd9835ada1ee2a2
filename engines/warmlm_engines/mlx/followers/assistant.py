"""Gemma 4's assistant: a narrow Gemma that attends to the model's own KV, and writes none."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm
from mlx_lm.models import gemma4_text

from warmlm_engines.mlx.attention import PerRow
from warmlm_engines.mlx.followers.network import Chain, Tensors
from warmlm_engines.mlx.followers.tap import LayerTap
from warmlm_engines.mlx.row import Row
from warmlm_engines.weights import Follower


class _Clusters(Module):
    """The small models' assistants score clusters of tokens, and look only into the best."""

    def __init__(self, width: int, vocabulary: int, count: int, best: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._count, self._best = count, best
        self.centroids = Linear(width, count, bias=False)
        self.token_ordering = mx.zeros(vocabulary)

    def pick(self, x: mx.array, table: Any) -> mx.array:
        best = mx.argpartition(-self.centroids(x), self._best - 1)[..., : self._best]
        tokens = self.token_ordering.reshape(self._count, -1)[best].flatten(-2)
        scores = (table(tokens) @ x[..., None]).squeeze(-1)
        return mx.take_along_axis(tokens, scores.argmax(-1, keepdims=True), -1).squeeze(-1)


class Assistant(Chain):
    def __init__(self, tap: LayerTap, follower: Follower) -> None:
        super().__init__(tap)
        config, self._follower = follower.weights.shape, follower
        count, width = config["num_hidden_layers"], config["hidden_size"]
        shared = {"num_kv_shared_layers": count, "hidden_size_per_layer_input": 0}
        args: Any = gemma4_text.ModelArgs.from_dict({**config, **shared})
        self.embed_tokens = Embedding(follower.vocabulary, width)
        self.layers = [gemma4_text.DecoderLayer(args, n) for n in range(count)]
        self.norm = RMSNorm(width, args.rms_norm_eps)
        self.pre_projection = Linear(2 * follower.model_width, width, bias=False)
        self.post_projection = Linear(width, follower.model_width, bias=False)
        if config.get("use_ordered_embeddings"):
            sizes = config.get("num_centroids", 2048), config.get("centroid_intermediate_top_k", 32)
            self.masked_embedding = _Clusters(width, follower.vocabulary, *sizes)

    def renamed(self, tensors: Tensors) -> Tensors:
        is_tied = self._follower.weights.metadata.get("tie_word_embeddings", True)
        return {
            name: tensor.astype(mx.int32) if name.endswith("token_ordering") else tensor
            for name, tensor in tensors.items()
            if not (is_tied and name.startswith("lm_head."))
        }

    def new_caches(self) -> list[Any]:
        return []

    def take_in(self, tokens: mx.array, states: mx.array, caches: Sequence[Any]) -> None:
        pass

    def draft(
        self, tokens: mx.array, state: mx.array, depth: int, caches: Any, rows: Sequence[Row]
    ) -> mx.array:
        """Every token of a draft has the position of the one before it."""
        sizes = {layer.self_attn.is_sliding: layer.self_attn.head_dim for layer in self.layers}
        shared = {}
        for slides, size in sizes.items():
            like = mx.zeros(size, state.dtype)
            parts = zip(*(row.last_layer(like, slides=slides) for row in rows), strict=True)
            shared[slides] = tuple(map(PerRow, parts))
        positions = mx.array([row.length for row in rows])
        return super().draft(tokens, state, depth, (shared, positions), rows)

    def step(self, tokens: mx.array, states: mx.array, caches: Any) -> tuple[mx.array, mx.array]:
        shared, positions = caches
        embedded = self.tap.embed(tokens) * self._follower.embedding_scale
        x = self.pre_projection(mx.concatenate([embedded, states], -1))
        for layer in self.layers:
            x = layer(x, shared_kv=shared[layer.self_attn.is_sliding], offset=positions)[0]
        x = self.norm(x)
        if "masked_embedding" in self:
            return self.masked_embedding.pick(x, self.embed_tokens), self.post_projection(x)
        return self.embed_tokens.as_linear(x).argmax(-1), self.post_projection(x)
