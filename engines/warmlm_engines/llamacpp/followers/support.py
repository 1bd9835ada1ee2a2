"""Which followers llama.cpp runs, and in what sizes. The server imports this."""

from collections.abc import Iterator

from warmlm_engines.protocol import DRAFT_TOKENS_PER_STEP
from warmlm_engines.weights import Follower, Stored, Weights, gguf_architecture

# fmt: off
# The architectures whose graphs show each layer's input. Asking any other aborts the process.
_SHOW_LAYERS = {
    "bailingmoe3", "deepseek4", "deepseek41", "flint", "gemma4", "gpt-oss", "granite",
    "granite_swa", "granitehybrid", "granitemoe", "graniteswitch", "hunyuan_vl", "k2-horizon",
    "lfm2", "lfm3", "llama", "maion-coder", "mimo2", "minicpm", "minimax-01", "minimax-m2",
    "minimax-m3", "mistral-large4", "muse-glimmer", "muse-spark", "nanbeige", "nemotron_h", "qwen3",
    "qwen35", "qwen35moe", "qwen3moe", "qwen3next", "qwen3vl", "qwen4exp", "ricursive",
    "sensenova_u1", "zaya1",
}
# Those that show their last hidden state. Any other leaves the buffer for it unwritten.
_SHOW_LAST = {
    "bailingmoe3", "cohere2moe", "deepseek2", "deepseek32", "deepseek4", "gemma4", "glm-dsa",
    "glm4moe", "glm5-next", "gpt-oss", "hy_v3", "mellum", "mimo2", "nemotron_h", "nemotron_h_moe",
    "qwen35", "qwen35moe", "qwen3next", "qwen4exp", "step35", "xing4_0",
}
# fmt: on
_SHORT_PASS = 128
_CONVERTED_HEADS = ("qwen35", "qwen35moe", "qwen3next")
_BORROWED = {
    "mtp": ("token_embd.weight", "output_norm.weight", "output.weight"),
    "assistant": ("rope_freqs.weight",),
}


def follower_pass(follower: Follower | None, parallel: int, step_tokens: int) -> int:
    """The graphs of DFlash and EAGLE-3 make room for logits at every token of a pass."""
    wanted = _SHORT_PASS if follower and follower.layers else step_tokens
    return max(wanted, parallel + DRAFT_TOKENS_PER_STEP)


def faults(follower: Follower, model: Weights) -> Iterator[str]:
    architecture = gguf_architecture(model)
    if not follower.weights.is_gguf:
        for fault in _conversion_faults(follower, model):
            yield f"{fault}: use a GGUF build of it, such as the mtp-* of a GGUF repository"
    reads_last = not follower.layers or follower.model_layers in follower.layers
    if follower.layers and architecture not in _SHOW_LAYERS:
        yield f"llama.cpp cannot show it the layers of a model of the architecture {architecture}"
    if reads_last and (follower.kind == "dflash" or architecture not in _SHOW_LAST):
        yield f"llama.cpp cannot show it the last layer's output in the architecture {architecture}"


def borrowed_tensors(follower: Follower, model: Weights) -> dict[str, Stored]:
    """Those of the model that llama.cpp wants again in the file of a converted follower."""
    names = () if follower.weights.is_gguf else _BORROWED.get(follower.kind, ())
    return {name: model.tensors[name] for name in names if name in model.tensors}


def _conversion_faults(follower: Follower, model: Weights) -> Iterator[str]:
    weights, architecture = follower.weights, gguf_architecture(model)
    if any(name.endswith((".scales", "_scale", "_scale_inv")) for name in weights.tensors):
        yield "it is quantised in a way that llama.cpp cannot read"
    if follower.layers:
        return
    if not model.is_gguf:
        yield "llama.cpp takes it only beside a GGUF model"
    if follower.kind == "mtp" and architecture not in _CONVERTED_HEADS:
        yield f"a head of the architecture {architecture} cannot be converted for llama.cpp"
    if follower.kind == "assistant" and not weights.metadata.get("tie_word_embeddings", True):
        yield "llama.cpp runs none with an output matrix of its own"
    for name, tensor in weights.tensors.items():
        if tensor.type not in ("F32", "F16", "BF16") and not name.endswith("token_ordering"):
            yield f"its tensor {name} is of the type {tensor.type}"
