"""An encoder's checkpoint in one set of terms, whatever its family. Both engines read this.

The descriptors judge a model by it, so it uses the standard library alone. A wrong vector shows no
error, so whatever has not been checked against a reference is refused.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from warmlm_engines.encoder_names import tensor_names
from warmlm_engines.protocol import LoadError
from warmlm_engines.weights import Weights

# Keys that the server adds to a checkpoint's metadata. One lists the activation of each dense layer
# after the pooling, whose tensors are `dense.N`. The other is GGUF's, for a reranker's prompt.
DENSE = "warmlm.dense"
RERANK_TEMPLATE = "tokenizer.chat_template.rerank"

_ROBERTAS = ("roberta", "xlm-roberta", "camembert")
# The checkpoints that are encoders with or without sentence-transformers' files.
FAMILIES = {
    **dict.fromkeys(("bert", "distilbert", *_ROBERTAS), "bert"),
    "mpnet": "mpnet",
    "modernbert": "modernbert",
    "nomic_bert": "nomic",
}
DECODERS = ("llama", "qwen2", "qwen3")
_SPELLINGS = {
    "hidden_size": ("n_embd", "dim"),
    "num_hidden_layers": ("n_layer", "n_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "intermediate_size": ("n_inner", "hidden_dim"),
    "layer_norm_eps": ("layer_norm_epsilon",),
}
# Options that change the computation, each with the only value that we run.
_FIXED: dict[str, dict[str, object]] = {
    "bert": {"hidden_act": "gelu", "activation": "gelu", "position_embedding_type": "absolute"},
    "mpnet": {"hidden_act": "gelu", "relative_attention_num_buckets": 32},
    "modernbert": {},
    "nomic": {
        "activation_function": "swiglu",
        "hidden_act": "silu",
        "rotary_emb_fraction": 1,
        **dict.fromkeys(("prenorm", "causal", "use_rms_norm", "rotary_emb_interleaved"), False),
        **dict.fromkeys(("moe_every_n_layers", "rotary_emb_scale_base"), 0),
    },
    "gemma": {"hidden_activation": "gelu_pytorch_tanh", "attn_logit_softcapping": 0},
    "decoder": {"hidden_act": "silu", "use_sliding_window": False, "is_causal": True},
}


@dataclass(frozen=True, slots=True)
class EncoderLayout:
    family: str
    config: Mapping[str, Any]
    # Each tensor's name in the checkpoint, to its name in GGUF.
    names: Mapping[str, str]
    head_size: int
    epsilon: float
    activation: str
    # For each layer: the base of its rotation, and how far a token sees to either side, or 0.
    thetas: tuple[float, ...]
    radii: tuple[int, ...]
    # The row of the table of positions that stands for the first token.
    first_position: int = 0
    # A reranker's pooling, and the activation within its classifier.
    classifier: tuple[str, str] = ("cls", "tanh")


def family_of(config: Mapping[str, Any]) -> str | None:
    """None unless its attention looks both ways."""
    if config.get("model_type") == "gemma3_text" and config.get("use_bidirectional_attention"):
        return "gemma"
    return FAMILIES.get(str(config.get("model_type")))


def usual_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """With BERT's keys, and with the longest input as `max_position_embeddings`."""
    if config.get("model_type") not in FAMILIES:
        return config
    usual = {
        key: config[own] for key, names in _SPELLINGS.items() for own in names if own in config
    } | dict(config)
    # Nomic's reach further only with a scaling that depends on the input's length.
    longest = config.get("max_trained_positions") or config.get("max_position_embeddings") or 2048
    return usual | {"max_position_embeddings": longest - _first_position(config)}


def read_encoder_layout(weights: Weights) -> EncoderLayout:
    """A `LoadError` says what it has that cannot be run."""
    try:
        return _read(weights)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise LoadError(f"a config.json without a usable {error}") from error


def _read(weights: Weights) -> EncoderLayout:
    config, kind = usual_config(weights.metadata), weights.architecture
    family = family_of(config) or ("decoder" if kind in DECODERS else None)
    if family is None:
        raise LoadError(f"the architecture {kind!r} as an encoder")
    for key, value in _FIXED[family].items():
        if config.get(key) not in (None, value):
            raise LoadError(f"{kind} with {key} = {config[key]!r}")
    layers = int(config["num_hidden_layers"])
    layout = EncoderLayout(
        family,
        config,
        tensor_names(weights, family),
        head_size=config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"],
        epsilon=config.get("rms_norm_eps") or config.get("layer_norm_eps") or 1e-12,
        activation="gelu",
        thetas=(0,) * layers,
        radii=(0,) * layers,
        first_position=_first_position(config),
    )
    return _completed(layout, config, layers)


def _completed(layout: EncoderLayout, config: Mapping[str, Any], layers: int) -> EncoderLayout:
    match layout.family:
        case "modernbert":
            period = config.get("global_attn_every_n_layers", 3)
            layout = replace(
                layout,
                epsilon=config.get("norm_eps", 1e-5),
                activation=_activation(config, "hidden_activation"),
                classifier=(
                    config.get("classifier_pooling", "cls"),
                    _activation(config, "classifier_activation"),
                ),
            )
            far = _theta(config, "full_attention", config.get("global_rope_theta") or 160_000)
            near = _theta(config, "sliding_attention", config.get("local_rope_theta", 10_000))
            local = [n % period > 0 for n in range(layers)]
            return _windowed(layout, local, config.get("local_attention", 128), far, near or far)
        case "gemma":
            period = config.get("sliding_window_pattern") or 6
            far = _theta(config, "full_attention", config.get("rope_theta", 1_000_000))
            near = _theta(config, "sliding_attention", config.get("rope_local_base_freq", 10_000))
            if config.get("query_pre_attn_scalar", 256) != layout.head_size:
                raise LoadError("Gemma with a query_pre_attn_scalar other than its head_dim")
            local = [(n + 1) % period > 0 for n in range(layers)]
            layout = replace(layout, activation="gelu_tanh")
            return _windowed(layout, local, config["sliding_window"], far, near)
        case "nomic":
            theta = _theta(config, "", config.get("rotary_emb_base", 1000))
            return replace(layout, activation="silu", thetas=(theta,) * layers)
        case "decoder":
            thetas = (_theta(config, "", config.get("rope_theta", 10_000)),) * layers
            return replace(layout, activation="silu", thetas=thetas, classifier=("last", ""))
    return layout


def _windowed(
    layout: EncoderLayout, local: list[bool], window: int, far: float, near: float
) -> EncoderLayout:
    if kinds := layout.config.get("layer_types"):
        local = [kinds[n] == "sliding_attention" for n in range(len(local))]
    return replace(
        layout,
        thetas=tuple(near if each else far for each in local),
        radii=tuple(window // 2 * each for each in local),
    )


def _theta(config: Mapping[str, Any], layer_kind: str, otherwise: float) -> float:
    """transformers 5 writes rope_parameters, for the model or for each kind of layer."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope = rope.get(layer_kind) or rope
    kind = rope.get("rope_type") or rope.get("type") or "default"
    # A dynamic scaling begins beyond the longest input.
    if kind not in ("default", "dynamic"):
        raise LoadError(f"the position scaling {kind!r}")
    return float(rope.get("rope_theta") or otherwise or 0)


def _activation(config: Mapping[str, Any], key: str) -> str:
    if (name := str(config.get(key, "gelu"))) not in ("gelu", "silu"):
        raise LoadError(f"the activation {name!r}")
    return name


def _first_position(config: Mapping[str, Any]) -> int:
    """RoBERTa and MPNet count on from the id of their padding."""
    kind = config.get("model_type")
    return int(config.get("pad_token_id", 1)) + 1 if kind in (*_ROBERTAS, "mpnet") else 0
