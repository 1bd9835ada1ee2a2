"""Which encoders' checkpoints llama.cpp has a graph for. The descriptor reads this."""

from warmlm_engines.encoder_layout import EncoderLayout, read_encoder_layout
from warmlm_engines.protocol import LoadError
from warmlm_engines.weights import Weights

# A family's architecture in GGUF.
ARCHITECTURES = {
    "bert": "bert",
    "gemma": "gemma-embedding",
    "modernbert": "modern-bert",
    "nomic": "nomic-bert",
}


def convertible_layout(weights: Weights) -> EncoderLayout:
    """A `LoadError` says what stands in the way."""
    layout = read_encoder_layout(weights)
    if layout.family not in ARCHITECTURES:
        raise LoadError(f"the architecture {weights.architecture!r}")
    biases = {name for name in layout.names.values() if name.endswith(".bias")}
    if layout.family == "modernbert" and biases - {"cls.output.bias"}:
        raise LoadError("ModernBERT with biases")
    if layout.family == "nomic" and any("ffn_" in name for name in biases):
        raise LoadError("Nomic with biases in its feed-forward layers")
    return layout
