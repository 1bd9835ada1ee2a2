"""DFlash: it fills in a block of masked tokens in one pass.

Its keys and values for the text so far are made from the model's hidden states alone.
"""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm
from mlx_lm.models import qwen3
from mlx_lm.models.cache import KVCache

from warmlm_engines.mlx.cache_views import BlockView
from warmlm_engines.mlx.followers.network import Network, with_defaults
from warmlm_engines.mlx.followers.tap import LayerTap
from warmlm_engines.mlx.row import Row
from warmlm_engines.weights import Follower


class DFlash(Network):
    def __init__(self, tap: LayerTap, follower: Follower) -> None:
        super().__init__(tap)
        args: Any = qwen3.ModelArgs.from_dict(with_defaults(follower.weights.shape))
        width, self._follower = args.hidden_size, follower
        self.fc = Linear(len(follower.layers) * follower.model_width, width, bias=False)
        self.hidden_norm = RMSNorm(width, args.rms_norm_eps)
        self.layers = [qwen3.TransformerBlock(args) for _ in range(args.num_hidden_layers)]
        self.norm = RMSNorm(width, args.rms_norm_eps)
        if follower.has("embed_tokens"):
            self.embed_tokens = Embedding(follower.vocabulary, width)
        if follower.has("lm_head"):
            self.lm_head = Linear(width, follower.vocabulary, bias=False)

    def new_caches(self) -> list[Any]:
        """It has no checkpoints, so a window has to be kept whole to be cut.

        Unless its configuration says otherwise, it was trained with causal windows.
        """
        windows, stated = (
            self._follower.windows or [None] * len(self.layers),
            self._follower.is_causal,
        )
        return [
            BlockView(KVCache(), window, is_causal=bool(window) if stated is None else stated)
            for window in windows
        ]

    def encode(self, states: mx.array) -> mx.array:
        encoded: mx.array = self.hidden_norm(self.fc(states))
        return encoded

    def take_in(self, tokens: mx.array, states: mx.array, caches: Sequence[Any]) -> None:
        own = states[:, 1:]
        for layer, cache in zip(self.layers, caches, strict=True):
            layer.self_attn(own, None, cache)

    def draft(
        self, tokens: mx.array, state: mx.array, depth: int, caches: Any, rows: Sequence[Row]
    ) -> mx.array:
        masks = mx.full((len(tokens), depth), self._follower.mask_token, tokens.dtype)
        x = self.get("embed_tokens", self.tap.embed)(mx.concatenate([tokens, masks], 1))
        x = x * self._follower.embedding_scale
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache.make_mask(1 + depth), cache)
        # A position predicts its own token, not the next.
        return mx.argmax(self.get("lm_head", self.tap.logits)(self.norm(x[:, 1:])), -1)
