"""Write a mixture of experts with random Q4_0 weights, in Qwen3-30B-A3B's shape by default.

    python scripts/random_mixture.py CHECKPOINT OUTPUT.gguf [EXPERTS]

The tokenizer is the checkpoint's. 128 experts make 17 GB, and 256 make 33 GB.
"""

import math
import sys
from pathlib import Path

import gguf
import numpy as np

from warmlm.store.card import read_card
from warmlm_engines.llamacpp.convert.vocabulary import add_vocabulary

Q4 = gguf.GGMLQuantizationType.Q4_0


def write_mixture(
    checkpoint: Path,
    path: Path,
    experts: int,
    layers: int = 48,
    width: int = 2048,
    inner: int = 768,
) -> Path:
    size, heads = read_card(checkpoint).footprint.vocabulary, width // 64
    writer = gguf.GGUFWriter(path, "qwen3moe")
    numbers = {
        "block_count": layers,
        "context_length": 32_768,
        "embedding_length": width,
        "feed_forward_length": inner,
        "expert_feed_forward_length": inner,
        "expert_count": experts,
        "expert_used_count": min(8, experts // 8),
        "attention.head_count": heads,
        "attention.head_count_kv": max(1, heads // 8),
        "attention.key_length": 128,
        "attention.value_length": 128,
    }
    for key, number in numbers.items():
        writer.add_uint32(f"qwen3moe.{key}", number)
    writer.add_layer_norm_rms_eps(1e-6)
    add_vocabulary(writer, checkpoint, size)

    layer: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
        **dict.fromkeys(("attn_q_norm", "attn_k_norm"), (128,)),
        **dict.fromkeys(("attn_k", "attn_v"), (128 * max(1, heads // 8), width)),
        **dict.fromkeys(("ffn_gate_exps", "ffn_up_exps"), (experts, inner, width)),
        "attn_q": (128 * heads, width),
        "attn_output": (width, 128 * heads),
        "ffn_gate_inp": (experts, width),
        "ffn_down_exps": (experts, width, inner),
    }
    shapes = {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    shapes |= {"token_embd": (size, width), "output": (size, width), "output_norm": (width,)}
    for name, shape in shapes.items():
        kind = Q4 if shape[1:] else gguf.GGMLQuantizationType.F32
        stored = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(
            f"{name}.weight", stored, np.dtype(np.uint8), math.prod(stored), kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(0)
    for shape in shapes.values():
        if not shape[1:]:
            writer.write_tensor_data(np.ones(shape, np.float32))
            continue
        # A block is a scale of 16 bits, and 32 weights of 4.
        blocks = random.integers(0, 2**16, (math.prod(shape) // 32, 9), np.uint16)
        scale = np.float16(0.22 / shape[-1] ** 0.5).view(np.uint16)
        blocks[:, 0] = blocks[:, 0] & 0x8000 | scale
        writer.write_tensor_data(blocks)
    writer.close()
    return path


if __name__ == "__main__":
    write_mixture(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 128)
