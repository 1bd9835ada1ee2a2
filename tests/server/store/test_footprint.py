"""A header's footprint, against the caches that llama.cpp and mlx-lm make for the same header."""

from pathlib import Path

import pytest
from mlx.utils import tree_flatten

from scripts.popular_models import POPULAR
from tests.support.real_caches import llamacpp_buffers, mlx_caches, mlx_model, write_header
from warmlm.errors import SourceError
from warmlm.store.card import read_card
from warmlm.store.footprint import read_footprint
from warmlm_engines.memory_model import MemoryModel, Sizes
from warmlm_engines.protocol import Device, KvFormat, Placement, Recipe
from warmlm_engines.weights import Weights

CONFIG = {
    "vocab_size": 128,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "tie_word_embeddings": False,
    "attention_bias": False,
    "use_bias": False,
    "use_conv_bias": True,
}
MIXTURE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
LFM2 = {"norm_eps": 1e-5, "conv_bias": False, "conv_L_cache": 3, "block_dim": 256}
LFM2 |= {"block_multiple_of": 64, "block_ffn_dim_multiplier": 1, "block_auto_adjust_ff_dim": False}
MAMBA = {"mamba_n_heads": 16, "mamba_d_head": 32, "mamba_d_state": 48, "mamba_n_groups": 2}
MAMBA |= {"mamba_d_conv": 4, "mamba_proj_bias": False, "mamba_conv_bias": True}
NEMOTRON = {"mamba_num_heads": 12, "mamba_head_dim": 32, "ssm_state_size": 48, "n_groups": 2}
NEMOTRON |= {"conv_kernel": 4, "mamba_proj_bias": False, "mlp_bias": False, "head_dim": 128}
NEMOTRON |= {"layer_norm_epsilon": 1e-5, "expand": 2}
DELTA = {"linear_num_value_heads": 4, "linear_num_key_heads": 2, "linear_key_head_dim": 32}
DELTA |= {"linear_value_head_dim": 64, "linear_conv_kernel_dim": 4, "head_dim": 128}
LATENT = {"kv_lora_rank": 96, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32}
CONFIGS = [
    ("lfm2", LFM2 | {"full_attn_idxs": [2]}),
    ("lfm2", LFM2 | {"layer_types": ["conv", "full_attention", "conv", "conv"]}),
    (
        "granitemoehybrid",
        MAMBA
        | {"layer_types": ["mamba", "mamba", "attention", "mamba"], "logits_scaling": 1}
        | {f"{name}_multiplier": 1 for name in ("embedding", "attention", "residual")},
    ),
    ("nemotron_h", NEMOTRON | {"hybrid_override_pattern": "M-*M"}),
    (
        "nemotron_h",
        NEMOTRON | {"layers_block_type": ["mamba", "attention", "mlp"], "num_hidden_layers": None},
    ),
    (
        "qwen3_next",
        DELTA
        | MIXTURE
        | {"decoder_sparse_step": 1, "shared_expert_intermediate_size": 64, "mlp_only_layers": []}
        | {"partial_rotary_factor": 0.25},
    ),
    ("olmo_hybrid", DELTA | {"linear_allow_neg_eigval": True}),
    ("falcon_h1", MAMBA | {"mamba_d_ssm": 512, "head_dim": 32}),
    (
        "jamba",
        MIXTURE
        | {"attn_layer_offset": 1, "attn_layer_period": 4, "mamba_d_conv": 4, "mamba_expand": 2}
        | {"expert_layer_offset": 1, "expert_layer_period": 2, "mamba_d_state": 16},
    ),
    ("mamba", {"state_size": 16, "conv_kernel": 4, "time_step_rank": 8}),
    (
        "mamba2",
        {"num_heads": 16, "head_dim": 32, "state_size": 48, "conv_kernel": 4, "n_groups": 2}
        | {"layer_norm_epsilon": 1e-5, "time_step_limit": [0, 100], "time_step_rank": 8},
    ),
    (
        "plamo2",
        {"hidden_size_per_head": 32, "mamba_num_heads": 12, "mamba_step": 2}
        | {"mamba_d_state": 48, "mamba_d_conv": 4},
    ),
    (
        "kimi_linear",
        LATENT
        | MIXTURE
        | {"head_dim": 64, "model_max_length": 4096}
        | {
            "linear_attn_config": {"kda_layers": [1, 2, 4], "num_heads": 6, "head_dim": 32}
            | {"short_conv_kernel_size": 4}
        },
    ),
    (
        "bailing_moe_v3",
        LATENT
        | MIXTURE
        | {"layer_group_size": 3, "head_dim": 32, "short_conv_kernel_size": 4}
        | {"n_group": 1, "topk_group": 1},
    ),
    (
        "rwkv7",
        {"head_dim": 64, "norm_eps": 1e-5}
        | {f"{name}_low_rank_dim": 8 for name in ("a", "v", "gate", "decay")},
    ),
    ("deepseek_v32", LATENT | {"index_head_dim": 32, "index_n_heads": 2, "q_lora_rank": 32}),
    ("gemma2", {"head_dim": 64, "sliding_window": 64, "layer_types": ["sliding_attention"] * 4}),
    ("cohere2", {"head_dim": 64}),
    (
        "exaone4",
        {"head_dim": 64, "sliding_window": 64, "sliding_window_pattern": "LLLG"}
        | {"rope_scaling": None},
    ),
]

HEADER = {
    "vocab_size": 128,
    "context_length": 4096,
    "block_count": 4,
    "embedding_length": 256,
    "feed_forward_length": 384,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "attention.layer_norm_epsilon": 1e-6,
}
EXPERTS = {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 64}
SSM = {"ssm.inner_size": 512, "ssm.state_size": 64, "ssm.conv_kernel": 4}
SSM |= {"ssm.time_step_rank": 8, "ssm.group_count": 2}
ONE_ATTENDS = {"attention.head_count_kv": [0, 0, 2, 0]}
NONE_ATTENDS = {"attention.head_count": 0, "attention.head_count_kv": 0, "feed_forward_length": 0}
GEMMA3N = {"block_count": 25, "attention.sliding_window": 128, "attention.shared_kv_layers": 5.0}
GEMMA3N |= {"attention.sliding_window_pattern": ([True] * 4 + [False]) * 5}
HEADERS = {
    "lfm2": ONE_ATTENDS | {"shortconv.l_cache": 3},
    "granitehybrid": ONE_ATTENDS | SSM,
    "nemotron_h": ONE_ATTENDS | SSM | {"feed_forward_length": [0, 384, 0, 0]},
    "qwen3next": SSM | EXPERTS | {"expert_shared_feed_forward_length": 64},
    "falcon-h1": SSM,
    "jamba": ONE_ATTENDS | SSM | {"ssm.group_count": 0},
    "mamba2": NONE_ATTENDS | SSM,
    "rwkv7": {"wkv.head_size": 64, "token_shift_count": 2}
    | {f"attention.{n}_lora_rank": 8 for n in ("decay", "iclr", "value_residual_mix", "gate")},
    "kimi-linear": EXPERTS
    | {"attention.head_count_kv": [0, 0, 1, 0], "ssm.conv_kernel": 4, "kda.head_dim": 64}
    | {"attention.key_length": 128, "attention.value_length": 96, "attention.kv_lora_rank": 96}
    | {"attention.key_length_mla": 64, "attention.value_length_mla": 64}
    | {"rope.dimension_count": 32, "expert_shared_count": 1, "expert_gating_func": 2},
    "deepseek4": EXPERTS
    | {"attention.head_count_kv": 1, "attention.key_length": 64, "attention.value_length": 64}
    | {"attention.compress_ratios": [0, 4, 4, 0], "attention.sliding_window": 16}
    | {"attention.indexer.head_count": 16, "attention.indexer.key_length": 128}
    | {"attention.indexer.top_k": 256, "attention.compress_rope_freq_base": 1e5}
    | {"attention.q_lora_rank": 32, "attention.output_lora_rank": 32, "hash_layer_count": 0}
    | {"attention.output_group_count": 2, "expert_shared_count": 1, "expert_gating_func": 4}
    | {"expert_weights_scale": 1.0, "expert_weights_norm": True, "rope.dimension_count": 32}
    | {"swiglu_clamp_exp": [9.0] * 4, "swiglu_clamp_shexp": [9.0] * 4}
    | {"hyper_connection.count": 4, "hyper_connection.sinkhorn_iterations": 2}
    | {"hyper_connection.epsilon": 1e-6},
    "gemma3n": GEMMA3N,
    "gemma2": {},
    "olmo2": {"attention.sliding_window": 128},
    "phi3": {"attention.sliding_window": 128},
}
SIZES = Sizes(parallel=0, slots=16, context=4096, kv_tokens=4096, step_tokens=256)


def header(architecture, own):
    named = {f"{architecture}.{key}": value for key, value in (HEADER | own).items()}
    return {"general.architecture": architecture} | named


def footprint(metadata):
    return read_footprint(Weights(Path(), metadata, {}))


def counted(metadata):
    found = footprint(metadata)
    return found.kv_bytes_per_token, found.window_bytes_per_token, found.recurrent_bytes


@pytest.mark.parametrize(("model_type", "own"), CONFIGS, ids=[name for name, _ in CONFIGS])
def test_a_config_is_counted_as_mlx_lm_makes_its_caches(model_type, own):
    config = CONFIG | own | {"model_type": model_type}
    real = mlx_caches(mlx_model(config))
    assert counted(config) == real
    assert footprint(config).rewinds == (real[1:] == (0, 0))


@pytest.mark.parametrize("name", POPULAR)
def test_a_popular_models_shape_has_its_parameters_and_its_caches(name):
    popular = POPULAR[name]
    model, tied = mlx_model(popular.config), popular.config["tie_word_embeddings"]
    weights = tree_flatten(model.parameters())
    size = sum(value.size for key, value in weights if not (tied and "lm_head" in key))
    assert size / 1e9 == pytest.approx(popular.parameters, abs=0.01)
    assert counted(popular.config) == counted(popular.header) == mlx_caches(model)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """By name: our model of a GGUF file, and llama.cpp's own buffers."""
    folder = tmp_path_factory.mktemp("headers")
    headers = {name: header(name, own) for name, own in HEADERS.items()}
    headers |= {name: model.header for name, model in POPULAR.items()}
    paths = [write_header(folder / f"{name}.gguf", each) for name, each in headers.items()]
    settings = (Device("CPU"), Placement(), KvFormat(), None)
    models = [MemoryModel(Recipe(c.weights), c.footprint, *settings) for c in map(read_card, paths)]
    real = llamacpp_buffers(paths, SIZES.kv_tokens, SIZES.slots, SIZES.step_tokens)
    return dict(zip(headers, zip(models, real, strict=True), strict=True))


@pytest.mark.parametrize("name", [*HEADERS, *POPULAR])
def test_a_gguf_header_is_counted_as_llamacpp_makes_its_caches(simulated, name):
    model, (kv, state, compute) = simulated[name]
    assert kv + state > 0
    # Its log has hundredths of a MiB.
    assert model.kv_bytes(SIZES) == pytest.approx(kv, abs=11_000)
    assert model.recurrent_bytes(SIZES) == pytest.approx(state, abs=11_000)
    if name in POPULAR:
        assert model.working_bytes(SIZES) == pytest.approx(compute, rel=0.25)


@pytest.mark.parametrize("name", POPULAR)
def test_any_count_may_be_a_float_or_be_given_for_each_layer(name):
    def retyped(value):
        return [*map(retyped, value)] if type(value) is list else float(value)

    for metadata in (POPULAR[name].config, POPULAR[name].header):
        expected, layers = footprint(metadata), POPULAR[name].config["num_hidden_layers"]
        for key, value in metadata.items():
            if type(value) is int or (type(value) is list and int in map(type, value)):
                assert repr(footprint(metadata | {key: retyped(value)})) == repr(expected), key
            if type(value) is int:
                assert footprint(metadata | {key: [value] * layers}) == expected, key


@pytest.mark.parametrize("count", ["many", float("nan"), float("inf"), 10**6])
def test_a_count_that_is_none_is_refused(tmp_path, count):
    path = write_header(tmp_path / "m.gguf", header("llama", {"block_count": count}))
    with pytest.raises(SourceError, match="makes no sense"):
        read_card(path)


@pytest.mark.parametrize(("own", "kv_heads"), [({}, 12), ({"multi_query": True}, 1)])
def test_gpt_2s_spellings_count_as_the_usual_ones(own, kv_heads):
    older = {"n_layer": 3, "n_head": 12, "n_embd": 768} | own
    usual = {"num_hidden_layers": 3, "num_attention_heads": 12, "hidden_size": 768}
    usual["num_key_value_heads"] = kv_heads
    first, second = (read_footprint(Weights(Path("m"), each, {})) for each in (older, usual))
    assert first == second
