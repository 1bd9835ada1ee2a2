"""Which followers MLX runs. The server imports this."""

from collections.abc import Iterator

from warmlm_engines.weights import Follower, Weights, module_name

# Those whose prediction head is one more of their own layers, and how a model of that one differs.
_QWEN = {"full_attention_interval": 1, "decoder_sparse_step": 1, "mlp_only_layers": []}
HEAD_LAYERS: dict[str, dict[str, object]] = {
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_next"), _QWEN),
    **{name: {"first_k_dense_replace": 0} for name in ("glm4_moe", "glm4_moe_lite")},
}


def faults(follower: Follower, model: Weights) -> Iterator[str]:
    architecture = model.architecture
    if model.is_gguf:
        yield "MLX runs no GGUF models"
    if follower.weights.is_gguf:
        yield "MLX takes it only as safetensors"
    if follower.kind == "mtp" and architecture not in HEAD_LAYERS:
        yield f"MLX runs the heads of {', '.join(HEAD_LAYERS)}, not of {architecture}"
    if not {"embed_tokens.weight", "norm.weight"} <= set(map(module_name, model.tensors)):
        yield f"MLX cannot show it the layers of a model of the architecture {architecture}"
    if any(name.endswith(("_scale", "_scale_inv")) for name in follower.weights.tensors):
        yield "it is quantised in a way that MLX cannot read: name one from a 16-bit checkpoint"
    if option := follower.unknown_option:
        yield f"MLX runs none with {option}"
