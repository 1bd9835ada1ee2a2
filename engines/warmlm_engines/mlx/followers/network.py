"""What each kind of follower implements. Its modules have the names of its published tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models.base import create_attention_mask
from mlx_lm.models.cache import KVCache

from warmlm_engines.mlx.followers.tap import LayerTap
from warmlm_engines.mlx.row import Row

Tensors = dict[str, mx.array]


class Network(Module, ABC):
    """Tokens are rows by positions, and states have a vector for each."""

    # Whether it gives a sequence's first token no cell, since no state comes before that.
    skips_first: ClassVar[bool] = False

    def __init__(self, tap: LayerTap) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tap = tap

    def renamed(self, tensors: Tensors) -> Tensors:
        return tensors

    def new_caches(self) -> list[Any]:
        return [KVCache()]

    def encode(self, states: mx.array) -> mx.array:
        """The model's states as it reads them."""
        return states

    @abstractmethod
    def take_in(self, tokens: mx.array, states: mx.array, caches: Sequence[Any]) -> None:
        """Write the cells of these tokens. The states begin with the one before them."""

    @abstractmethod
    def draft(
        self, tokens: mx.array, state: mx.array, depth: int, caches: Any, rows: Sequence[Row]
    ) -> mx.array:
        """What follows each row's one token. The cells that it writes are cut off afterwards."""


class Chain(Network):
    """It drafts a token a pass, from a token and the state before: the model's, then its own."""

    @abstractmethod
    def step(self, tokens: mx.array, states: mx.array, caches: Any) -> tuple[mx.array, mx.array]:
        """The likeliest next tokens, and its own states."""

    def take_in(self, tokens: mx.array, states: mx.array, caches: Sequence[Any]) -> None:
        """Of this graph, only what the keys and values need is ever run."""
        self.step(tokens, states[:, :-1], caches)

    def draft(
        self, tokens: mx.array, state: mx.array, depth: int, caches: Any, rows: Sequence[Row]
    ) -> mx.array:
        drafted = []
        for _ in range(depth):
            tokens, state = self.step(tokens, state, caches)
            drafted.append(tokens)
        return mx.concatenate(drafted, 1)


def causal(x: mx.array, cache: Any) -> Any:
    """An array, which every kind of layer takes. A pass of several tokens never computes it."""
    return create_attention_mask(x, cache, return_array=True)


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """A Llama's or a Qwen3's configuration, with all that mlx-lm wants to be told."""
    heads, rope = config["num_attention_heads"], config.get("rope_parameters") or {}
    defaults = {
        "num_key_value_heads": heads,
        "head_dim": config["hidden_size"] // heads,
        "rope_theta": rope.get("rope_theta", 10_000.0),
        "rope_scaling": rope or None,
        "tie_word_embeddings": True,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 2048,
        "vocab_size": 0,
    }
    return defaults | {key: value for key, value in config.items() if value is not None}
