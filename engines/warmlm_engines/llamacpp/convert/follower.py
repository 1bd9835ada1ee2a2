"""A checkpoint of DFlash or EAGLE-3 as a GGUF file. It has no tokenizer."""

import re
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from warmlm_engines.llamacpp.convert.architecture import Architecture, read_architecture
from warmlm_engines.llamacpp.convert.tensors import Tensor, plan_tensors, write_tensors
from warmlm_engines.protocol import LoadError, Quantization
from warmlm_engines.weights import Follower, Stored, Weights

_OWN_NAMES = {
    "fc.weight": "fc.weight",
    "hidden_norm.weight": "enc.output_norm.weight",
    "input_norm.weight": "enc.output_norm.weight",
    "layers.0.hidden_norm.weight": "blk.0.attn_norm_2.weight",
}
_INTEGERS = {"I32": "<i4", "I64": "<i8"}


class _Following(Architecture):
    def tensor_name(self, source: str) -> str | None:
        name = re.sub(r"^midlayer\.", "layers.0.", source.removeprefix("model."))
        # llama.cpp reads no biases in a follower.
        if name in _OWN_NAMES or name.endswith(".bias"):
            return _OWN_NAMES.get(name)
        return super().tensor_name(name if name.startswith("lm_head") else f"model.{name}")


def write_follower(follower: Follower, quantize: Quantization, path: Path) -> None:
    weights, config = follower.weights, follower.weights.shape
    architecture = _architecture(follower)
    matrices = {name: t for name, t in weights.tensors.items() if name not in ("d2t", "t2d")}
    tensors = plan_tensors(Weights(weights.path, config, matrices), architecture, quantize)
    if offsets := weights.tensors.get("d2t"):
        tokens = _drafted_tokens(offsets, follower.vocabulary)
        tensors.append(Tensor("d2t", tokens, gguf.GGMLQuantizationType.I64))
    writer = gguf.GGUFWriter(path, kind := follower.kind)
    architecture.describe(writer)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_tokenizer_model("none")
    writer.add_array(f"{kind}.target_layers", list(follower.layers))
    if kind == "eagle3":
        writer.add_uint32("eagle3.target_hidden_size", follower.model_width)
        for key in ("norm_before_residual", "norm_before_fc"):
            writer.add_bool(f"eagle3.{key}", bool(config.get(key)))
    else:
        writer.add_embedding_scale(follower.embedding_scale)
        if windows := follower.windows:
            writer.add_sliding_window(config["sliding_window"])
            writer.add_array("dflash.attention.sliding_window_pattern", [*map(bool, windows)])
    write_tensors(writer, tensors, {})


def _architecture(follower: Follower) -> Architecture:
    config = follower.weights.shape
    if option := follower.unknown_option:
        raise LoadError(
            f"{follower.title} with {option} cannot be converted; use a GGUF build of it"
        )
    plain = {**config, "use_sliding_window": False, "vocab_size": follower.vocabulary}
    plain.pop("is_causal", None)
    read = read_architecture(Weights(follower.weights.path, plain, {}))
    return _Following(read.kind, read.config, read.rope)


def _drafted_tokens(offsets: Stored, vocabulary: int) -> NDArray[np.int64]:
    """A checkpoint says how far each of its tokens is from the model's, and GGUF which it is."""
    if offsets.type not in _INTEGERS:
        raise LoadError(f"the drafter's d2t is of type {offsets.type}, not whole numbers")
    count = offsets.shape[0]
    tokens = np.arange(count, dtype=np.int64)
    tokens += np.fromfile(offsets.file, _INTEGERS[offsets.type], count, offset=offsets.offset)
    if tokens.min() < 0 or tokens.max() >= vocabulary:
        raise LoadError(f"the drafter drafts tokens that are not among the model's {vocabulary}")
    return tokens
