"""The footprint of a config.json. Tests hold it to the caches that mlx-lm makes."""

from dataclasses import replace

from warmlm.store.footprint.counts import Counts
from warmlm.store.footprint.layers import (
    FEED_FORWARD,
    RECURRENT,
    SHARED,
    WINDOW,
    Layer,
    convolution_state,
    matrix_state,
    summed,
)
from warmlm_engines.encoder_layout import usual_config
from warmlm_engines.memory_model import FULL_ATTENTION, Footprint
from warmlm_engines.weights import Weights

# What mlx-lm knows of an architecture, and its published configurations need not say.
_UNSAID: dict[str, dict[str, int]] = {
    "cohere2": {"sliding_window_pattern": 4, "sliding_window": 4096},
    "falcon_h1": {"mamba_d_conv": 4, "mamba_n_groups": 1},
    "gemma3": {
        "sliding_window_pattern": 6,
        "max_position_embeddings": 131_072,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262_208,
    },
    "gpt_oss": {"sliding_window_pattern": 2},
    "olmo3": {"sliding_window_pattern": 4},
    **{name: {"full_attention_interval": 4} for name in ("qwen3_next", "qwen3_5", "qwen3_5_moe")},
    "olmo_hybrid": {"full_attention_interval": 4},
}
# The spellings of GPT-2 and its descendants.
_OF_GPT_2 = {
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_embd": "hidden_size",
}
_ONLY_RECURRENT = {"mamba", "falcon_mamba", "mamba2", "rwkv7"}
_STATE_BESIDE_ATTENTION = {"falcon_h1"}
# mlx-lm keeps every token for their windows.
_WINDOW_IGNORED = {"gemma2", "qwen2", "qwen3", "qwen3_moe"}
# By a layer's name, or its letter in a pattern. Any other has full attention, which costs most.
_KINDS = {
    **dict.fromkeys(("sliding_attention", "L"), WINDOW),
    **dict.fromkeys(("linear_attention", "mamba", "conv", "recurrent", "M"), RECURRENT),
    **dict.fromkeys(("mlp", "moe", "-", "E"), FEED_FORWARD),
}
_LISTS = ("hybrid_override_pattern", "layers_block_type", "layer_types", "sliding_window_pattern")


def checkpoint_footprint(weights: Weights) -> Footprint:
    architecture = weights.shape.get("model_type", "").removesuffix("_text")
    stated = Counts(usual_config(weights.shape)).values
    respelt = {usual: stated[own] for own, usual in _OF_GPT_2.items() if own in stated}
    if stated.get("multi_query") is True:
        respelt["num_key_value_heads"] = 1
    config = Counts(_UNSAID.get(architecture, {}) | respelt | stated)
    count = config.layers("num_hidden_layers") or len(_named_layers(config))
    shared = min(count, config.most("num_kv_shared_layers"))
    layers = [_layer(config, architecture, n, count) for n in range(count - shared)]
    experts = config.most("num_experts_per_tok", "num_experts_per_token", "top_k_experts")
    dense = config.most("intermediate_size", "block_ff_dim")
    footprint = summed(
        [*layers, *[Layer(SHARED)] * shared],
        trained_context=config.most("max_position_embeddings", "n_positions"),
        window=config.most("sliding_window"),
        vocabulary=config.most("vocab_size"),
        heads=config.most("num_attention_heads", default=1),
        width=config.most("hidden_size"),
        inner_width=max(dense, experts * config.most("moe_intermediate_size", default=dense)),
        experts_used=experts,
    )
    if config.most("kv_lora_rank"):
        expanded = config.most("qk_nope_head_dim") + config.most("v_head_dim")
        return replace(footprint, latent_head_size=expanded)
    return replace(footprint, caps_scores=bool(config.most("attn_logit_softcapping")))


def _layer(config: Counts, architecture: str, n: int, count: int) -> Layer:
    kind = RECURRENT if architecture in _ONLY_RECURRENT else _kind(config, n, count)
    if kind in (RECURRENT, FEED_FORWARD):
        return Layer(kind, state=_state(config, architecture) if kind == RECURRENT else 0)
    if kind == WINDOW and (architecture in _WINDOW_IGNORED or not config.most("sliding_window")):
        kind = FULL_ATTENTION
    heads = config.at(n, "num_attention_heads", default=1)
    kv_heads = config.at(n, "num_key_value_heads", default=heads)
    size = config.at(n, "head_dim", "attention_head_dim", "hidden_size_per_head")
    size = size or config.most("hidden_size") // heads
    if kind == FULL_ATTENTION:
        kv_heads = config.at(n, "num_global_key_value_heads", default=kv_heads)
        size = config.at(n, "global_head_dim", default=size)
    kv = kv_heads * (size + config.at(n, "v_head_dim", default=size))
    if rank := config.most("kv_lora_rank"):
        kv, size = rank + config.most("qk_rope_head_dim"), rank
    state = _state(config, architecture) if architecture in _STATE_BESIDE_ATTENTION else 0
    # An indexer's keys are stored as its values too.
    return Layer(kind, kv + 2 * config.most("index_head_dim"), state, size)


def _named_layers(config: Counts) -> list[str]:
    lists = (config.values.get(key) for key in _LISTS)
    return list(next((names for names in lists if isinstance(names, str | list)), []))


def _kind(config: Counts, n: int, count: int) -> str:
    if names := _named_layers(config):
        return _KINDS.get(names[n % len(names)], FULL_ATTENTION)
    if period := config.most("sliding_window_pattern"):
        return WINDOW if (n + 1) % period else FULL_ATTENTION
    return FULL_ATTENTION if _attends(config, n, count) else RECURRENT


def _attends(config: Counts, n: int, count: int) -> bool:
    """In a hybrid whose configuration does not name each layer."""
    if "full_attn_idxs" in config:
        return n in config.values["full_attn_idxs"]
    if "linear_attn_config" in config:
        return n + 1 not in config.values["linear_attn_config"]["kda_layers"]
    if period := config.most("attn_layer_period"):
        return n % period == config.most("attn_layer_offset")
    if period := config.most("mamba_step"):
        return n % period == period // 2
    if period := config.most("layer_group_size"):
        return (n + 1) % period == 0 or n >= count - count % period
    return (n + 1) % (config.most("full_attention_interval") or 1) == 0


def _state(config: Counts, architecture: str) -> int:
    width, size = config.most("hidden_size"), config.most("head_dim")
    if "conv_L_cache" in config:
        return convolution_state(width, config.most("conv_L_cache"))
    if "linear_num_value_heads" in config:
        inner = config.most("linear_num_value_heads") * config.most("linear_value_head_dim")
        names = ("key_head_dim", "num_key_heads", "conv_kernel_dim")
        return matrix_state(inner, *(config.most(f"linear_{name}") for name in names))
    if "linear_attn_config" in config or "layer_group_size" in config:
        own = Counts(config.values | config.values.get("linear_attn_config", {}))
        heads = own.most("num_heads", "num_attention_heads")
        size = own.most("head_dim", default=width // heads)
        return matrix_state(heads * size, size, heads, own.most("short_conv_kernel_size"))
    if architecture == "rwkv7":
        return width * (size + 2)
    return _mamba_state(config)


def _mamba_state(config: Counts) -> int:
    size = config.most("mamba_d_state", "ssm_state_size", "state_size")
    kernel = config.most("mamba_d_conv", "conv_kernel")
    heads = config.most("mamba_n_heads", "mamba_num_heads", "num_heads")
    head = config.most("mamba_d_head", "mamba_head_dim", "hidden_size_per_head", "head_dim")
    expanded = config.most("mamba_expand") * config.most("hidden_size")
    inner = config.most("mamba_d_ssm") or heads * head or expanded
    inner = inner or config.most("intermediate_size")
    return matrix_state(inner, size, config.most("mamba_n_groups", "n_groups"), kernel)
