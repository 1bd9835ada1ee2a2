"""A checkpoint's config.json in GGUF's terms.

A wrong conversion loads without an error and then talks nonsense, so everything that has not been
checked against a reference is refused.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gguf
import numpy as np

from warmlm_engines.encoder_layout import RERANK_TEMPLATE, EncoderLayout, family_of
from warmlm_engines.llamacpp.encoder_support import ARCHITECTURES, convertible_layout
from warmlm_engines.llamacpp.vision import smolvlm
from warmlm_engines.protocol import LoadError
from warmlm_engines.sampling import Floats
from warmlm_engines.weights import Weights

_KINDS = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
_BY_NAME = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}


class CannotConvert(LoadError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} cannot be converted for llama.cpp (unquantised Llama, Qwen2, Qwen3, SmolVLM "
            "and most encoders can); use a GGUF build of this model, such as "
            "org/name-GGUF:Q4_K_M"
        )


@dataclass(frozen=True)
class Architecture:
    kind: gguf.MODEL_ARCH
    config: Mapping[str, Any]
    rope: Mapping[str, Any]

    @property
    def name(self) -> str:
        return gguf.MODEL_ARCH_NAMES[self.kind]

    @property
    def head_size(self) -> int:
        derived = self.config["hidden_size"] // self.config["num_attention_heads"]
        return int(self.config.get("head_dim") or derived)

    def tensor_name(self, source: str) -> str | None:
        source = source.replace("model.text_model.", "model.")
        return self._names.get_name(source, try_suffixes=(".weight", ".bias"))

    @cached_property
    def _names(self) -> gguf.TensorNameMap:
        return gguf.get_tensor_name_map(self.kind, self.config["num_hidden_layers"])

    def describe(self, writer: gguf.GGUFWriter) -> None:
        config, heads = self.config, self.config["num_attention_heads"]
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(heads)
        writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        self._describe_family(writer)

    def _describe_family(self, writer: gguf.GGUFWriter) -> None:
        writer.add_layer_norm_rms_eps(self.config["rms_norm_eps"])
        writer.add_rope_dimension_count(self.head_size)
        writer.add_rope_freq_base(self.rope["rope_theta"])
        if template := self.config.get(RERANK_TEMPLATE):
            writer.add_string(RERANK_TEMPLATE, template)
            writer.add_classifier_output_labels(["yes", "no"])
        if self.rope["rope_type"] in {"linear", "yarn"}:
            writer.add_rope_scaling_type(gguf.RopeScalingType(self.rope["rope_type"]))
            writer.add_rope_scaling_factor(self.rope["factor"])
            writer.add_rope_scaling_orig_ctx_len(self.rope["original_max_position_embeddings"])

    def rope_divisors(self) -> Floats | None:
        """Llama 3's scaling: slow rotations are slowed by `factor`, fast ones not at all."""
        rope = self.rope
        if rope.get("rope_type") != "llama3":
            return None
        frequencies = rope["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        speeds = np.interp(
            turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1 / rope["factor"], 1]
        )
        return np.asarray(1 / speeds, np.float32)


@dataclass(frozen=True)
class EncoderArchitecture(Architecture):
    layout: EncoderLayout

    def tensor_name(self, source: str) -> str | None:
        return self.layout.names[source]

    def _describe_family(self, writer: gguf.GGUFWriter) -> None:
        layout = self.layout
        writer.add_causal_attention(False)
        if layout.family == "gemma":
            writer.add_layer_norm_rms_eps(layout.epsilon)
        else:
            writer.add_layer_norm_eps(layout.epsilon)
        if layout.family in ("bert", "nomic"):
            writer.add_token_type_count(self.config.get("type_vocab_size", 2))
        thetas = dict(zip(map(bool, layout.radii), layout.thetas, strict=True))
        if theta := thetas.get(False):
            writer.add_rope_freq_base(theta)
        if layout.family in ("gemma", "modernbert"):
            writer.add_sliding_window(2 * max(layout.radii))
            writer.add_sliding_window_pattern(list(map(bool, layout.radii)))
            writer.add_rope_freq_base_swa(thetas.get(True, 0))
        if layout.family == "modernbert":
            pooling, activation = layout.classifier
            writer.add_string(f"{self.name}.hidden_activation", layout.activation)
            writer.add_string(f"{self.name}.classifier.activation", activation)
            kind = gguf.PoolingType[pooling.upper()]
            writer.add_uint32(f"{self.name}.classifier.pooling_type", kind.value)


def read_architecture(weights: Weights) -> Architecture:
    config = weights.metadata
    if weights.architecture in smolvlm.MODEL_TYPES:
        config = {**config, **smolvlm.TEXT_DEFAULTS, **config["text_config"]}
    if config.get("model_type") not in _KINDS and not family_of(config):
        raise CannotConvert(f"the architecture {config.get('model_type')!r}")
    for key in ("quantization", "quantization_config", "use_sliding_window"):
        if config.get(key):
            raise CannotConvert(f"a checkpoint with {key}")
    if family_of(config):
        try:
            layout = convertible_layout(weights)
        except LoadError as error:
            raise CannotConvert(str(error)) from error
        return EncoderArchitecture(
            _BY_NAME[ARCHITECTURES[layout.family]], layout.config, {}, layout
        )
    if config.get("hidden_act") not in (None, "silu"):
        raise CannotConvert(f"the activation {config['hidden_act']!r}")
    if config.get("is_causal") is False or config.get("use_bidirectional_attention"):
        raise CannotConvert("a decoder whose attention looks both ways")

    # transformers 5 writes rope_parameters; earlier versions wrote rope_theta and rope_scaling.
    given = dict(config.get("rope_scaling") or config.get("rope_parameters") or {})
    rope = {
        "rope_type": given.pop("type", "default"),
        "rope_theta": config.get("rope_theta", 10_000.0),
        "original_max_position_embeddings": config["max_position_embeddings"],
    }
    known = {*rope, "factor", "low_freq_factor", "high_freq_factor"}
    rope |= given
    kinds = {"default", "linear", "llama3" if config["model_type"] == "llama" else "yarn"}
    if rope["rope_type"] not in kinds or not rope.keys() <= known:
        raise CannotConvert(f"the position scaling {rope}")
    return Architecture(_KINDS[config["model_type"]], config, rope)
