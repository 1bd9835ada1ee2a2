"""An encoder's tensors under their GGUF names, quantised or not, and what each module computes.

Activations are float32 whatever the weights are: vectors are kept for long, and Gemma's overflow
in 16 bits.
"""

import sys
from collections.abc import Mapping
from typing import Any

import mlx.core as mx
import numpy as np

from warmlm_engines.encoder_layout import EncoderLayout
from warmlm_engines.protocol import LoadError, Recipe
from warmlm_engines.weights import Stored

_TYPES = {"F32": mx.float32, "F16": mx.float16, "BF16": mx.bfloat16, "U32": mx.uint32}
_PACKINGS: dict[str, Mapping[str, Any]] = {
    "q8": {"group_size": 64, "bits": 8, "mode": "affine"},
    "q4": {"group_size": 64, "bits": 4, "mode": "affine"},
    "fp8": {"group_size": 32, "bits": 8, "mode": "mxfp8"},
}
_PARTS = ("weight", "scales", "biases")


class Parameters:
    def __init__(self, recipe: Recipe, layout: EncoderLayout) -> None:
        self._layout = layout
        self._arrays: dict[str, mx.array] = {}
        self._packings: dict[str, Mapping[str, Any]] = {}
        stated, wanted = layout.config.get("quantization") or {}, _PACKINGS.get(recipe.quantize)
        for source, name in layout.names.items():
            array = _read(recipe.weights.tensors[source])
            module, _, kind = name.rpartition(".")
            made = {name: array}
            if kind == "scales":
                own = stated.get(source.removesuffix(".scales"))
                given = own if isinstance(own, dict) else stated
                self._packings[module] = {k: given[k] for k in _PACKINGS["q8"] if k in given}
            elif wanted and array.ndim == 2 and array.shape[1] % wanted["group_size"] == 0:
                self._packings[module] = wanted
                parts = zip(_PARTS, mx.quantize(array, **wanted), strict=False)
                made = {f"{module}.{part}": packed for part, packed in parts}
            mx.eval(made)
            self._arrays |= made

    def __contains__(self, module: str) -> bool:
        return f"{module}.weight" in self._arrays

    def linear(self, module: str, x: mx.array) -> mx.array:
        if module not in self._packings:
            return self._biased(module, _product(x, self._weight(module)))
        given = {**self._scaling(module), **self._packings[module]}
        return self._biased(module, mx.quantized_matmul(x, self._weight(module), **given))

    def rows(self, module: str, indices: mx.array) -> mx.array:
        rows = self._weight(module)[indices]
        if module in self._packings:
            scaling: Any = {part: array[indices] for part, array in self._scaling(module).items()}
            rows = mx.dequantize(rows, **scaling, **self._packings[module])
        return rows.astype(mx.float32)

    def norm(self, module: str, x: mx.array) -> mx.array:
        """Nothing, in a family that has no norm in this place."""
        if module not in self:
            return x
        weight, family = self._weight(module).astype(x.dtype), self._layout.family
        if family in ("gemma", "decoder"):
            return mx.fast.rms_norm(x, weight + (family == "gemma"), self._layout.epsilon)
        return self._biased(module, mx.fast.layer_norm(x, weight, None, self._layout.epsilon))

    def _biased(self, module: str, x: mx.array) -> mx.array:
        return x if (bias := self._arrays.get(f"{module}.bias")) is None else x + bias

    def _weight(self, module: str) -> mx.array:
        if module not in self:
            raise LoadError(f"the checkpoint has no tensor for {module}")
        return self._arrays[f"{module}.weight"]

    def _scaling(self, module: str) -> dict[str, mx.array]:
        names = {part: f"{module}.{part}" for part in _PARTS[1:]}
        return {part: self._arrays[name] for part, name in names.items() if name in self._arrays}


def _product(x: mx.array, weight: mx.array) -> mx.array:
    if sys.platform == "darwin" or mx.default_device().type == mx.gpu:
        return x @ weight.T
    # MLX's Linux build has an unoptimised BLAS, and no other engine runs MPNet.
    return mx.array(np.asarray(x) @ np.asarray(weight.astype(mx.float32)).T)


def _read(tensor: Stored) -> mx.array:
    if tensor.type not in (*_TYPES, "U8"):
        raise LoadError(f"{tensor.file} has tensors of the type {tensor.type}")
    try:
        data = np.fromfile(tensor.file, np.uint8, tensor.size, offset=tensor.offset)
    except OSError as error:
        raise LoadError(f"cannot read {tensor.file}: {error.strerror}") from error
    if len(data) < tensor.size:
        raise LoadError(f"{tensor.file} is cut short")
    # In rows, since a dimension of an array must fit in 31 bits.
    rows = mx.array(data.reshape(*tensor.shape[:-1], -1))
    return rows.view(_TYPES.get(tensor.type, mx.uint8))
