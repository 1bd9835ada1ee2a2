"""Taking back the end of a pass in Qwen's recurrent layers, whose states cannot be cut.

A pass with a draft notes what went into each layer's recurrence. That alone is run again for the
tokens that stay, which reads no weights.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import mlx.core as mx

_RULE = "gated_delta_update"
_FAMILIES = ("mlx_lm.models.qwen3_5", "mlx_lm.models.qwen3_next")


@dataclass(frozen=True, slots=True)
class Recurrence:
    """One layer's, for all the rows of a pass."""

    # The convolution's input, which begins with the tokens before the pass.
    convolved: mx.array
    rule: Callable[..., tuple[mx.array, mx.array]]
    # Queries, keys, values and two gates; then two weights, the state before, and a mask.
    inputs: tuple[Any, ...]

    def without(self, row: int, dropped: int) -> list[mx.array]:
        """A row's cache, had its last tokens not been fed."""
        *by_token, decay, bias, state, _ = self.inputs
        kept = by_token[0].shape[1] - dropped
        own = (part[row : row + 1, :kept] for part in by_token)
        before = None if state is None else state[row : row + 1]
        return [
            self.convolved[row : row + 1, kept:-dropped],
            self.rule(*own, decay, bias, before)[1],
        ]


class Recorder:
    def __init__(self, model: Any) -> None:
        mixers = (layer.get("linear_attn") for layer in getattr(model, "layers", ()))
        self.layers = [mixer for mixer in mixers if type(mixer).__module__ in _FAMILIES]
        self._source: Any = sys.modules[type(self.layers[0]).__module__] if self.layers else None

    @contextmanager
    def recording(self) -> Iterator[list[Recurrence]]:
        """Those of the pass that is built meanwhile, in the layers' order."""
        records, convolved = list[Recurrence](), list[mx.array]()
        if not self.layers:
            yield records
            return
        rule, convolutions = getattr(self._source, _RULE), [each.conv1d for each in self.layers]

        def convolve(plain: Any, x: mx.array) -> Any:
            convolved.append(x)
            return plain(x)

        def recur(*inputs: Any, **options: Any) -> Any:
            records.append(Recurrence(convolved[-1], partial(rule, **options), inputs))
            return rule(*inputs, **options)

        setattr(self._source, _RULE, recur)
        for layer, plain in zip(self.layers, convolutions, strict=True):
            layer["conv1d"] = partial(convolve, plain)
        try:
            yield records
        finally:
            setattr(self._source, _RULE, rule)
            for layer, plain in zip(self.layers, convolutions, strict=True):
                layer["conv1d"] = plain
