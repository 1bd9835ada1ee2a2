"""Tiny random models, made by transformers, which is also the reference for their logits."""

import json
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx
import numpy as np
import torch
import transformers

from tests.support.tiny_tokenizers import write_byte_fallback, write_byte_level

VOCABULARY = 384
WINDOW = 16

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
}
_VISION = {"hidden_size": 32, "intermediate_size": 32}
CONFIGS = {
    "llama": {
        **_COMMON,
        "model_type": "llama",
        "attention_bias": True,
        "tie_word_embeddings": False,
        "rope_theta": 5000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "qwen2": {**_COMMON, "model_type": "qwen2", "rope_theta": 1e6, "tie_word_embeddings": True},
    "qwen3": {
        **_COMMON,
        "model_type": "qwen3",
        "head_dim": 32,
        "tie_word_embeddings": False,
        "rope_theta": 1e4,
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512},
    },
    "gemma4": {
        "model_type": "gemma4",
        "vocab_size": VOCABULARY,
        "vision_config": {**_VISION, "num_hidden_layers": 1, "position_embedding_size": 8},
        "text_config": {
            **_COMMON,
            "model_type": "gemma4_text",
            "num_hidden_layers": 6,
            "layer_types": ["sliding_attention", "full_attention"] * 3,
            "num_kv_shared_layers": 2,
            "sliding_window": WINDOW,
            "head_dim": 64,
            "global_head_dim": 128,
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": VOCABULARY,
            "use_double_wide_mlp": False,
            "final_logit_softcapping": 30.0,
        },
    },
    "qwen3_5": {
        "model_type": "qwen3_5",
        "vision_config": {**_VISION, "depth": 1, "num_heads": 2, "out_hidden_size": 64},
        "text_config": {
            **_COMMON,
            "model_type": "qwen3_5_text",
            "num_hidden_layers": 4,
            "full_attention_interval": 2,
            "layer_types": ["linear_attention", "full_attention"] * 2,
            "head_dim": 64,
            "linear_conv_kernel_dim": 4,
            "linear_key_head_dim": 32,
            "linear_value_head_dim": 32,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "tie_word_embeddings": False,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "partial_rotary_factor": 0.25,
                "mrope_section": [3, 3, 2],
            },
        },
    },
}


@dataclass(frozen=True)
class TinyModel:
    """A Hugging Face checkpoint on disk, and the same weights in transformers."""

    folder: Path
    config: dict
    module: torch.nn.Module
    # The text model's matrices as MLX packs them at 4 bits. `module` has exactly their values.
    packed: dict

    def logprobs(self, tokens):
        """For each position, the log-probabilities of the token after it."""
        with torch.no_grad():
            logits = self.module(torch.tensor([list(tokens)]), use_cache=False).logits[0]
        return logits.log_softmax(-1).numpy()


def make_tiny_model(folder, config):
    torch.manual_seed(0)
    parsed = transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))
    kind = "ImageTextToText" if "vision_config" in config else "CausalLM"
    module = getattr(transformers, f"AutoModelFor{kind}").from_config(parsed).float().eval()
    packed = {name: randomise(name, weight.data) for name, weight in module.named_parameters()}
    module.save_pretrained(folder)

    gemma = config["model_type"].startswith("gemma")
    ends = write_byte_fallback(folder) if gemma else write_byte_level(folder)
    # Published configurations are in this older spelling, which transformers no longer writes.
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    return TinyModel(folder, config, module, {name: p for name, p in packed.items() if p})


def randomise(name, weight):
    """Weights large enough that every position and every norm leaves its mark on the logits."""
    if name.endswith("A_log"):
        # Slow decay, so that the recurrent state remembers far back.
        weight.uniform_(-5, -3)
    elif weight.ndim == 1:
        weight.add_(torch.randn_like(weight) * 0.2)
        if name.endswith(("q_norm.weight", "k_norm.weight")) and weight.mean() > 0.5:
            weight.mul_(0.6)
    else:
        weight.normal_(std=weight.shape[-1] ** -0.5)
    if weight.ndim != 2 or "vis" in name or weight.shape[-1] % 32:
        return None
    parts = mx.quantize(mx.array(weight.numpy()), group_size=32, bits=4)
    weight.copy_(torch.from_numpy(np.array(mx.dequantize(*parts, group_size=32, bits=4))))
    return parts
