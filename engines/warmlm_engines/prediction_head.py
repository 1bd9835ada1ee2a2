"""A multi-token-prediction head's tensors, which publishers and converters name in several ways."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

from warmlm_engines.weights import module_name

T = TypeVar("T")

# What lies around its layer, by Qwen's names, which are ours.
AROUND = ("fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
EMBEDDING_NORM = "pre_fc_norm_embedding.weight"

_GLM_NAMES = {
    "eh_proj": "fc",
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "shared_head.norm": "norm",
    "shared_head_norm": "norm",
}
_PLACE = re.compile(r"^(?:mtp\.)?(?:layers\.\d+\.|mtp_block\.)?")
_EXPERT = re.compile(r"mlp\.experts\.(\d+)\.(.+)")
# A trained head's factors for the embedding have a mean of about a half.
_LEAST_MEAN_FACTOR = 0.1


def head_parts(tensors: Mapping[str, T]) -> tuple[dict[str, T], dict[str, list[T]]]:
    """By their names within the head: whole tensors, and those that come an expert at a time."""
    whole, experts = dict[str, T](), defaultdict[str, dict[int, T]](dict)
    for stored, tensor in tensors.items():
        name = _PLACE.sub("", module_name(stored))
        module, _, part = name.rpartition(".")
        if found := _EXPERT.fullmatch(name):
            experts[f"mlp.switch_mlp.{found[2]}"][int(found[1])] = tensor
        else:
            whole[f"{_GLM_NAMES[module]}.{part}" if module in _GLM_NAMES else name] = tensor
    return whole, {name: [own[n] for n in sorted(own)] for name, own in experts.items()}


def norms_lack_one(embedding_norm_mean: float) -> bool:
    """Qwen stores its norms less one. Builds for MLX may have added that, under the same names."""
    return embedding_norm_mean < _LEAST_MEAN_FACTOR
