"""Random adapters for tiny models, made by PEFT, which also merges them into the reference."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import peft
import torch

_EVERYWHERE = r".*(?:^|language_model\.|model\.)layers\.\d+\..*(?:_proj|in_proj_\w+)"
STYLES = {
    "plain": {"r": 4, "lora_alpha": 8, "target_modules": _EVERYWHERE},
    "rslora": {
        "r": 8,
        "lora_alpha": 4,
        "use_rslora": True,
        "target_modules": r".*(?:^|language_model\.|model\.)layers\.\d+\..*(?:[qv]|down|out)_proj",
        "rank_pattern": {"q_proj": 2, r"layers\.1\.mlp\.down_proj": 16},
        "alpha_pattern": {"v_proj": 7, r"layers\.0\.mlp\.down_proj": 1},
    },
}


@dataclass(frozen=True)
class TinyAdapter:
    folder: Path
    # What PEFT's merge adds to each parameter.
    changes: dict


def make_adapter(model, folder, **options):
    torch.manual_seed(options["r"])
    wrapped = peft.get_peft_model(copy.deepcopy(model.module), peft.LoraConfig(**options))
    for name, weight in wrapped.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.06)
    wrapped.save_pretrained(folder)
    before, after = model.module.state_dict(), wrapped.merge_and_unload().state_dict()
    return TinyAdapter(folder, {name: after[name] - before[name] for name in before})


def merged(model, *scaled):
    """The model with each (adapter, scale) added in."""
    module = copy.deepcopy(model.module)
    for adapter, scale in scaled:
        for name, weight in module.named_parameters():
            weight.data += scale * adapter.changes[name]
    return replace(model, module=module)
