"""What a model's header says about the memory that running it takes. KV is counted in 16 bits.

Full-attention layers grow with the context. A sliding window, or a recurrent state, costs a fixed
amount for each sequence. A GGUF header is read as llama.cpp reads it, and a config.json as mlx-lm
does.
"""

from dataclasses import astuple, replace

from warmlm.store.footprint.checkpoint import checkpoint_footprint
from warmlm.store.footprint.gguf_file import gguf_footprint
from warmlm_engines.memory_model import Footprint
from warmlm_engines.weights import Weights


def read_footprint(weights: Weights) -> Footprint:
    footprint = gguf_footprint(weights) if weights.is_gguf else checkpoint_footprint(weights)
    sizes = astuple(replace(footprint, trained_context=None, window=0, layers=()))
    if any(abs(size) >= 2**63 for size in sizes if size):
        raise OverflowError("a size is beyond any machine's")
    return footprint
