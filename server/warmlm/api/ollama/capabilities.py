"""What a model can do, in Ollama's words."""

import struct
from contextlib import suppress

from warmlm.chat.abilities import Abilities
from warmlm.inference.completion import GAP_MARKERS
from warmlm_engines.weights import Weights

_NAMES = {
    "chat": "completion",
    "completion": "completion",
    "embeddings": "embedding",
    "tools": "tools",
    "reasoning": "thinking",
    "vision": "vision",
}


def capabilities(abilities: Abilities | None, weights: Weights | None) -> list[str]:
    """It reads the tokenizer's file, so this is not for the event loop."""
    ours = abilities.capabilities if abilities else ("chat",)
    names = list(dict.fromkeys(_NAMES[each] for each in ours if each in _NAMES))
    inserts = "completion" in names and weights and _has_gap_markers(weights)
    return [*names, "insert"] if inserts else names


def _has_gap_markers(weights: Weights) -> bool:
    """Found by their spelling in the file, since the model's tokenizer may not be open."""

    def spelled(marker: str) -> bytes:
        text = marker.encode()
        return struct.pack("<Q", len(text)) + text if weights.is_gguf else b'"%s"' % text

    path = weights.path if weights.is_gguf else weights.path / "tokenizer.json"
    starts = (tensor.offset for tensor in weights.tensors.values() if tensor.file == path)
    with suppress(OSError), path.open("rb") as file:
        data = file.read(min(starts, default=-1))
        return any(
            all(spelled(marker) in data for marker in markers if marker) for markers in GAP_MARKERS
        )
    return False
