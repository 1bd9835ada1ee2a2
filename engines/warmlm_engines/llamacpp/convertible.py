"""Which checkpoints can be converted, by their config.json.

The server asks before it downloads one, so this uses the standard library alone. A wrong conversion
loads without an error and then talks nonsense, so everything that has not been checked against a
reference is refused.
"""

from collections.abc import Mapping
from typing import Any

from warmlm_engines.encoder_layout import EncoderLayout, family_of
from warmlm_engines.llamacpp.encoder_support import convertible_layout
from warmlm_engines.llamacpp.vision import smolvlm
from warmlm_engines.protocol import LoadError, Unsupported
from warmlm_engines.weights import Weights

# GGUF has the same names for them.
_DECODERS = ("llama", "qwen2", "qwen3")


class CannotConvert(Unsupported):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} cannot be converted for llama.cpp (unquantised Llama, Qwen2, Qwen3, SmolVLM "
            "and most encoders can); use a GGUF build of this model, such as org/name-GGUF:Q4_K_M"
        )


def read_config(weights: Weights) -> EncoderLayout | tuple[Mapping[str, Any], Mapping[str, Any]]:
    """An encoder's layout, or a decoder's configuration and rotary positions."""
    config = weights.metadata
    if weights.architecture in smolvlm.MODEL_TYPES:
        config = {**config, **smolvlm.TEXT_DEFAULTS, **config["text_config"]}
    if config.get("model_type") not in _DECODERS and not family_of(config):
        raise CannotConvert(f"the architecture {config.get('model_type')!r}")
    for key in ("quantization", "quantization_config", "use_sliding_window"):
        if config.get(key):
            raise CannotConvert(f"a checkpoint with {key}")
    if family_of(config):
        try:
            return convertible_layout(weights)
        except LoadError as error:
            raise CannotConvert(str(error)) from error
    if config.get("hidden_act") not in (None, "silu"):
        raise CannotConvert(f"the activation {config['hidden_act']!r}")
    if config.get("is_causal") is False or config.get("use_bidirectional_attention"):
        raise CannotConvert("a decoder whose attention looks both ways")
    return config, _rope(config)


def _rope(config: Mapping[str, Any]) -> Mapping[str, Any]:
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
    return rope
