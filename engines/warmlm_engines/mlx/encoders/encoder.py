"""Each input's states pooled into a vector, or scored."""

from collections.abc import Sequence
from itertools import accumulate

import mlx.core as mx
import numpy as np

from warmlm_engines.encoder_layout import DENSE, read_encoder_layout
from warmlm_engines.encoding import Item
from warmlm_engines.mlx.device import memory_use
from warmlm_engines.mlx.encoders.parameters import Parameters
from warmlm_engines.mlx.encoders.transformer import ACTIVATIONS, Transformer
from warmlm_engines.protocol import Encode, LoadError, MemoryUse, Recipe
from warmlm_engines.sampling import Floats
from warmlm_engines.tokenizer.answers import yes_and_no


class MlxEncoder:
    def __init__(self, recipe: Recipe) -> None:
        self._layout = read_encoder_layout(recipe.weights)
        self._ranks = recipe.pooling == "rank"
        self._pooling = self._layout.classifier[0] if self._ranks else recipe.pooling
        self._parameters = Parameters(recipe, self._layout)
        self._transformer = Transformer(self._parameters, self._layout)
        answers = self._ranks and self._layout.family == "decoder"
        self._answers = yes_and_no(recipe.weights.path) if answers else ()
        try:
            self.encode([Item(Encode(0, ()), 0, [0], 1)])
        except ValueError as error:
            raise LoadError(f"its tensors do not fit its config.json: {error}") from error

    def encode(self, items: Sequence[Item]) -> Floats:
        ends = list(accumulate(len(item.tokens) for item in items))
        states = self._transformer.states(items)
        x = mx.stack([self._pooled(states[a:b]) for a, b in zip([0, *ends], ends, strict=False)])
        for n, activation in enumerate(self._layout.config.get(DENSE, ())):
            x = ACTIVATIONS[activation](self._parameters.linear(f"dense.{n}", x))
        return np.array(mx.sigmoid(self._logits(x)) if self._ranks else x, np.float32)

    def memory_use(self) -> MemoryUse | None:
        return memory_use()

    def _pooled(self, states: mx.array) -> mx.array:
        if self._pooling == "mean":
            return states.mean(0)
        return states[0 if self._pooling == "cls" else -1]

    def _logits(self, x: mx.array) -> mx.array:
        own = self._parameters
        if self._answers and "cls.output" not in own:
            head = "output" if "output" in own else "token_embd"
            yes, no = own.rows(head, mx.array(self._answers))
            return x @ (yes - no)[:, None]
        if not self._answers:
            x = own.norm("cls.norm", ACTIVATIONS[self._layout.classifier[1]](own.linear("cls", x)))
        return own.linear("cls.output", x)
