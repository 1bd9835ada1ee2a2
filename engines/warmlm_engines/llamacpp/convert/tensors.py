"""A checkpoint's weights under GGUF's names, in its layout and at the chosen precision."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from warmlm_engines.encoder_layout import RERANK_TEMPLATE
from warmlm_engines.encoder_names import is_dense
from warmlm_engines.llamacpp.convert.architecture import Architecture, EncoderArchitecture
from warmlm_engines.llamacpp.convertible import CannotConvert
from warmlm_engines.lora.factors import Factors
from warmlm_engines.lora.gguf_layout import interleaved
from warmlm_engines.protocol import Quantization
from warmlm_engines.sampling import Floats
from warmlm_engines.tensor_data import ROWS_AT_ONCE, read_rows
from warmlm_engines.tokenizer.answers import yes_and_no
from warmlm_engines.weights import Stored, Weights, module_name

_FLOATS = {"F32": Type.F32, "F16": Type.F16, "BF16": Type.BF16}
_QUANTIZED = {"q8": Type.Q8_0, "q4": Type.Q4_0}
# llama.cpp adds the first two as they are, and the last is a single row.
_KEPT_WIDE = ("position_embd.weight", "token_types.weight", "cls.output.weight")


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    source: Stored | NDArray[np.generic]
    target: Type
    # The head size, if each head's two halves are to be interleaved; else 0.
    interleave: int = 0

    def declare(self, writer: gguf.GGUFWriter) -> None:
        shape = gguf.quant_shape_to_byte_shape(self.source.shape, self.target)
        writer.add_tensor_info(self.name, shape, np.dtype(np.uint8), math.prod(shape), self.target)

    def encode(self, fused: Factors | None) -> NDArray[np.generic]:
        if not isinstance(self.source, Stored):
            return self.source
        parts, count = [], ROWS_AT_ONCE - ROWS_AT_ONCE % (self.interleave or 1)
        for start in range(0, self.source.shape[0], count):
            rows = read_rows(self.source, start, count)
            if self.interleave:
                rows = rows[interleaved(len(rows), len(rows) // self.interleave)]
            if fused:
                rows = rows + fused.b[start : start + count] @ fused.a
            parts.append(gguf.quantize(rows, self.target))
        return np.concatenate(parts)


def plan_tensors(
    weights: Weights, architecture: Architecture, quantization: Quantization
) -> list[Tensor]:
    tensors, ranks = [], RERANK_TEMPLATE in weights.metadata
    for source, stored in weights.tensors.items():
        if is_dense(source) or (ranks and source in ("score.weight", "lm_head.weight")):
            continue
        name = architecture.tensor_name(source)
        if name is None or stored.type not in _FLOATS:
            raise CannotConvert(f"the tensor {source} of type {stored.type}")
        target = target_type(name, stored, quantization)
        rotated = architecture.name == "llama" and (".attn_q." in name or ".attn_k." in name)
        own = _restated(name, stored, architecture)
        tensors.append(Tensor(name, own, target, architecture.head_size if rotated else 0))
    if ranks:
        tensors.append(Tensor("cls.output.weight", _verdicts(weights), Type.F32))
    if (divisors := architecture.rope_divisors()) is not None:
        tensors.append(Tensor("rope_freqs.weight", divisors, Type.F32))
    return tensors


def write_tensors(
    writer: gguf.GGUFWriter, tensors: Sequence[Tensor], fused: Mapping[str, Factors]
) -> None:
    for tensor in tensors:
        tensor.declare(writer)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            writer.write_tensor_data(tensor.encode(fused.get(tensor.name)))
    finally:
        writer.close()


def _restated(name: str, stored: Stored, architecture: Architecture) -> Stored | Floats:
    if not isinstance(architecture, EncoderArchitecture):
        return stored
    if name == "position_embd.weight":
        rows, skipped = stored.shape[0], architecture.layout.first_position
        offset = stored.offset + stored.size // rows * skipped
        return replace(stored, offset=offset, shape=(rows - skipped, *stored.shape[1:]))
    if architecture.layout.family == "gemma" and name.endswith("norm.weight"):
        return read_rows(stored).ravel() + 1
    return stored


def _verdicts(weights: Weights) -> Floats:
    """The rows for "yes" and "no", over which llama.cpp takes a softmax."""
    tensors = {module_name(name): tensor for name, tensor in weights.tensors.items()}
    if score := tensors.get("score.weight"):
        return np.pad(read_rows(score), ((0, 1), (0, 0)))
    head = tensors.get("lm_head.weight") or tensors["embed_tokens.weight"]
    return np.concatenate([read_rows(head, token, 1) for token in yes_and_no(weights.path)])


def target_type(name: str, tensor: Stored, quantization: Quantization) -> Type:
    shape, stored = tensor.shape, _FLOATS[tensor.type]
    if len(shape) == 1 or name in _KEPT_WIDE:
        return Type.F32
    if quantization == "none":
        return stored
    # Four bits cost the most accuracy in the embeddings and the output layer.
    target = _QUANTIZED[quantization] if name.startswith("blk.") else Type.Q8_0
    block_size, _ = gguf.GGML_QUANT_SIZES[target]
    return stored if shape[-1] % block_size else target
