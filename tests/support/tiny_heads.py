"""Tiny mixtures with a prediction head, and that head in transformers."""

import json

import torch
from safetensors.torch import load_file, save_file
from transformers.modeling_layers import MtpLayer

from scripts.tiny_architectures import _COMMON, _DELTA, _MLX
from tests.support.tiny_models import CONFIGS, VOCABULARY, make_tiny_model

_QWEN = _MLX["qwen3_moe"] | _DELTA
_ROPE = CONFIGS["qwen3_5"]["text_config"]["rope_parameters"] | {"partial_rotary_factor": 0.5}
MIXTURES = {
    "qwen3_5_moe_text": _QWEN | {"rope_parameters": _ROPE, "partial_rotary_factor": 0.5},
    "qwen3_next": _QWEN | _MLX["qwen3_next"],
    "glm4_moe": _MLX["glm4_moe"],
    "glm4_moe_lite": _MLX["glm4_moe_lite"] | {"head_dim": 16},
}
_AROUND = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "eh_proj": "fc"}


def write_mixture(name, folder, *, fused=False):
    """The head's layer is a copy of the model's last. `fused` stores its experts as one tensor."""
    sizes = {"model_type": name, "num_hidden_layers": 2, "vocab_size": VOCABULARY}
    model = make_tiny_model(folder, _COMMON | MIXTURES[name] | sizes)
    config = model.config | {"model_type": name.removesuffix("_text")}
    (folder / "config.json").write_text(json.dumps(config))
    trunk, is_qwen = model.module.model, name.startswith("qwen")
    head = MtpLayer(model.module.config, lambda *_: trunk.layers[1], type(trunk.norm), 1)
    names = {n: f"mtp.{own}" if is_qwen else f"model.layers.2.{n}" for n, own in _AROUND.items()}
    names["post_norm"] = "mtp.norm" if is_qwen else "model.layers.2.shared_head.norm"
    stored = model.module.state_dict() if fused else load_file(folder / "model.safetensors")
    tensors = {
        key.replace("model.layers.1.", "mtp.layers.0." if is_qwen else "model.layers.2."): tensor
        for key, tensor in stored.items()
        if "layers.1." in key
    }
    for module, saved in names.items():
        weight = getattr(head, module).weight.data
        tensors[f"{saved}.weight"] = weight.add_(0.2 * torch.randn_like(weight))
    save_file(tensors, folder / "model-head.safetensors")
    if "3_5" in name:
        # Qwen published this model's experts as one tensor.
        save_file(model.module.state_dict(), folder / "model.safetensors")
    return model, head
