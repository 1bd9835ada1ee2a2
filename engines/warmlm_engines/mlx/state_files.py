"""mlx-lm's caches in a safetensors file: arrays as tensors, and other attributes as JSON."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import mlx.core as mx
from mlx.utils import tree_flatten, tree_unflatten

from warmlm_engines.mlx.row import Shift

_FOLLOWER = "follower"


class SavedRow(NamedTuple):
    # Each group's caches as their attributes.
    groups: list[list[dict[str, Any]]]
    # Older files lack these two.
    shifts: list[Shift]
    follower: dict[str, Any]


def save_caches(saved: SavedRow, path: Path) -> None:
    flat = dict(tree_flatten(saved.groups)) | dict(tree_flatten({_FOLLOWER: saved.follower}))
    arrays = {name: value for name, value in flat.items() if isinstance(value, mx.array)}
    others = {name: value for name, value in flat.items() if name not in arrays}
    metadata = {"others": json.dumps(others), "shifts": json.dumps(saved.shifts)}
    try:
        # Given a name instead of a file, MLX would add its own suffix.
        with path.open("wb") as file:
            mx.save_safetensors(file, arrays, metadata)
    except RuntimeError as error:
        raise OSError(f"MLX cannot write {path}: {error}") from error


def read_caches(path: Path) -> SavedRow:
    try:
        loaded = mx.load(str(path), format="safetensors", return_metadata=True)
        arrays, metadata = cast("tuple[dict[str, mx.array], dict[str, str]]", loaded)
        mx.eval(arrays)
    except RuntimeError as error:
        raise OSError(f"MLX cannot read {path}: {error}") from error
    flat = arrays | json.loads(metadata["others"])
    own = [(name, value) for name, value in flat.items() if not name.startswith(_FOLLOWER)]
    others = [(name, value) for name, value in flat.items() if name.startswith(_FOLLOWER)]
    return SavedRow(
        cast("list[list[dict[str, Any]]]", tree_unflatten(own)),
        [Shift(*shift) for shift in json.loads(metadata.get("shifts", "[]"))],
        tree_unflatten(others)[_FOLLOWER] if others else {},
    )


def filled(blanks: Sequence[Any], attributes: Sequence[dict[str, Any]]) -> list[Any]:
    caches = [copy.copy(blank) for blank in blanks]
    for cache, own in zip(caches, attributes, strict=True):
        vars(cache).update(own)
    return caches
