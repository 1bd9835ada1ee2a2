"""What a follower takes from its model: hidden states, and the tables at both of its ends."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx


class LayerTap:
    """`layers` are those whose inputs are read. One past the last, or none, means the output."""

    def __init__(self, model: Any, layers: Sequence[int]) -> None:
        self._text = getattr(model, "language_model", model)
        self._trunk, self._last = self._text.model, len(model.layers)
        self._layers = layers or [self._last]
        self._seen: dict[int, mx.array] = {}
        self.dtype: mx.Dtype = self.embed(mx.array([0])).dtype
        for number, layer in enumerate(model.layers):
            if number in self._layers or number + 1 == self._last:
                self._hook(layer, number)

    def embed(self, tokens: mx.array) -> mx.array:
        vectors: mx.array = self._trunk.embed_tokens(tokens)
        return vectors

    def logits(self, states: mx.array) -> mx.array:
        """Without any cap or factor, which would not change their order."""
        logits: mx.array = self._text.get("lm_head", self._trunk.embed_tokens.as_linear)(states)
        return logits

    def take(self) -> mx.array:
        """Those of the last pass, side by side. Held on to, they would keep its chunk alive."""
        seen, self._seen = self._seen, {}
        # A picture's pass may end before the norm.
        seen[self._last] = self._trunk.norm(seen[self._last])
        return mx.concatenate([seen[layer] for layer in self._layers], -1).astype(self.dtype)

    def _hook(self, layer: Any, number: int) -> None:
        plain = type(layer)

        def call(layer: Any, x: mx.array, *others: Any, **options: Any) -> Any:
            self._seen[number] = x
            output = plain.__call__(layer, x, *others, **options)
            if number + 1 == self._last:
                self._seen[self._last] = output[0] if isinstance(output, tuple) else output
            return output

        layer.__class__ = type(plain.__name__, (plain,), {"__call__": call})
