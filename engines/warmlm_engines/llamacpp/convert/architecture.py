"""A checkpoint's config.json in GGUF's terms. `convertible.py` says which ones are taken."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gguf
import numpy as np

from warmlm_engines.encoder_layout import RERANK_TEMPLATE, EncoderLayout
from warmlm_engines.llamacpp.convertible import read_config
from warmlm_engines.llamacpp.encoder_support import ARCHITECTURES
from warmlm_engines.sampling import Floats
from warmlm_engines.weights import Weights

_BY_NAME = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}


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
    match read_config(weights):
        case EncoderLayout() as layout:
            kind = _BY_NAME[ARCHITECTURES[layout.family]]
            return EncoderArchitecture(kind, layout.config, {}, layout)
        case config, rope:
            return Architecture(_BY_NAME[config["model_type"]], config, rope)
