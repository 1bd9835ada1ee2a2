"""A prediction head or Gemma's assistant in safetensors, as a GGUF file for one GGUF model.

Their layers are of the model's own kind, so most of the header is the model's.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from warmlm_engines.llamacpp.convert.tensors import Tensor, target_type, write_tensors
from warmlm_engines.llamacpp.followers.support import borrowed_tensors
from warmlm_engines.lora.factors import Factors
from warmlm_engines.prediction_head import EMBEDDING_NORM, head_parts, norms_lack_one
from warmlm_engines.protocol import LoadError, Quantization
from warmlm_engines.tensor_data import read_rows
from warmlm_engines.weights import Follower, Stored, Weights, gguf_name, module_name, split_module

_IN_A_LAYER = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "layer_scalar": "layer_output_scale",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "mlp.gate": "ffn_gate_inp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps",
    "mlp.experts.down_proj": "ffn_down_exps",
    **{f"mlp.switch_mlp.{part}_proj": f"ffn_{part}_exps" for part in ("gate", "up", "down")},
    "fc": "nextn.eh_proj",
    "pre_fc_norm_embedding": "nextn.enorm",
    "pre_fc_norm_hidden": "nextn.hnorm",
    "norm": "nextn.shared_head_norm",
}
_AROUND_AN_ASSISTANT = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    **{f"{end}_projection": f"nextn.{end}_projection" for end in ("pre", "post")},
}
_SHARED_WITH_AN_ASSISTANT = ("context_length", "rope.", "attention.")


@dataclass(frozen=True, slots=True)
class _Copied(Tensor):
    """One of the model's, of a type that the gguf package may be unable to write."""

    def encode(self, fused: Factors | None) -> NDArray[np.generic]:
        stored = self.source
        assert isinstance(stored, Stored)
        size = math.prod(gguf.quant_shape_to_byte_shape(stored.shape, self.target))
        return np.fromfile(stored.file, np.uint8, size, offset=stored.offset)


@dataclass(frozen=True, slots=True)
class _Experts(Tensor):
    matrices: Sequence[Stored] = ()

    def encode(self, fused: Factors | None) -> NDArray[np.generic]:
        return np.stack([gguf.quantize(read_rows(each), self.target) for each in self.matrices])


def write_companion(follower: Follower, model: Weights, quantize: Quantization, path: Path) -> None:
    if follower.kind == "mtp":
        name, keys = model.architecture, _head_keys(follower, model)
        tensors = [*_head_tensors(follower, quantize)]
    else:
        name, keys = "gemma4-assistant", _assistant_keys(follower, model)
        tensors = [*_assistant_tensors(follower, quantize)]
    tensors += (_Copied(n, t, Type[t.type]) for n, t in borrowed_tensors(follower, model).items())
    writer = gguf.GGUFWriter(path, name)
    for key, value in (keys | {"vocab_size": follower.vocabulary}).items():
        if type(value) is int:
            writer.add_uint32(f"{name}.{key}", value)
        elif value not in (None, []):
            writer.add_key_value(f"{name}.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_tokenizer_model("none")
    write_tensors(writer, tensors, {})


def _head_keys(follower: Follower, model: Weights) -> dict[str, Any]:
    """It is one more layer like the last, which has full attention."""
    count, keys = follower.model_layers, _keys(model)
    for key, value in keys.items():
        if isinstance(value, list) and len(value) >= count and not key.startswith("rope."):
            keys[key] = [*value[:count], value[count - 1]]
    return keys | {"block_count": count + 1, "nextn_predict_layers": 1}


def _head_tensors(follower: Follower, quantize: Quantization) -> Iterator[Tensor]:
    whole, experts = head_parts(follower.weights.tensors)
    shift = EMBEDDING_NORM in whole and norms_lack_one(read_rows(whole[EMBEDDING_NORM]).mean())
    for part, stored in whole.items():
        name = _layer_name(follower.model_layers, part)
        if "norm" in part:
            yield Tensor(name, read_rows(stored).ravel() + np.float32(shift), Type.F32)
        elif "ffn_gate_inp" in name:
            # A router is small, and rounding changes its choices.
            yield Tensor(name, read_rows(stored).squeeze(), Type.F32)
        elif len(stored.shape) > 2:
            size = stored.size // stored.shape[0]
            starts = range(stored.offset, stored.offset + stored.size, size)
            one = replace(stored, size=size, shape=stored.shape[1:])
            experts[part] = [replace(one, offset=start) for start in starts]
        else:
            yield Tensor(name, stored, target_type(name, stored, quantize))
    for part, matrices in experts.items():
        name, first = _layer_name(follower.model_layers, part), matrices[0]
        stacked = replace(first, shape=(len(matrices), *first.shape))
        yield _Experts(name, stacked, target_type(name, first, quantize), matrices=matrices)


def _assistant_keys(follower: Follower, model: Weights) -> dict[str, Any]:
    """Its windowed layers read the KV of the model's last layer but one, the others the last's."""
    config, its = follower.weights.shape, _keys(model)
    slides = [kind == "sliding_attention" for kind in config["layer_types"]]
    kv_heads = np.broadcast_to(its["attention.head_count_kv"], follower.model_layers)
    return {
        key: value for key, value in its.items() if key.startswith(_SHARED_WITH_AN_ASSISTANT)
    } | {
        **dict.fromkeys(("block_count", "nextn_predict_layers"), len(slides)),
        "embedding_length": config["hidden_size"],
        "embedding_length_out": follower.model_width,
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": [int(kv_heads[-2 if own else -1]) for own in slides],
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": None,
        "attention.layer_norm_rms_epsilon": float(config.get("rms_norm_eps", 1e-6)),
    }


def _assistant_tensors(follower: Follower, quantize: Quantization) -> Iterator[Tensor]:
    """llama.cpp scores every token with its embeddings, and has no use for clusters."""
    for source, stored in follower.weights.tensors.items():
        layer, part = split_module(module_name(source))
        if part.startswith(("masked_embedding.", "lm_head.")):
            continue
        around = _AROUND_AN_ASSISTANT.get(part.removesuffix(".weight"))
        name = f"{around}.weight" if around and layer is None else _layer_name(layer, part)
        yield Tensor(name, stored, target_type(name, stored, quantize))


def _layer_name(layer: int | None, part: str) -> str:
    module = part.removesuffix(".weight")
    if layer is not None and module in _IN_A_LAYER:
        return f"blk.{layer}.{_IN_A_LAYER[module]}.weight"
    if (name := gguf_name(f"layers.{layer}.{module}")).startswith("blk."):
        return name
    raise LoadError(f"the drafter's tensor {part} cannot be converted; use a GGUF build of it")


def _keys(model: Weights) -> dict[str, Any]:
    values: Mapping[str, Any] = model.metadata
    prefix = f"{model.architecture}."
    return {key.removeprefix(prefix): values[key] for key in values if key.startswith(prefix)}
