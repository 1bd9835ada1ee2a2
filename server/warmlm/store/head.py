"""Finding a multi-token-prediction head: among a checkpoint's shards, or in a file beside them."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from warmlm.errors import SourceError
from warmlm.store.listing import Listing
from warmlm.store.safetensors_header import holds_safetensors_header, read_safetensors_header
from warmlm_engines.weights import Stored, Weights, module_name

HEAD_TAG = "mtp"
INDEX = "model.safetensors.index.json"
_ONLY_SHARD = "model.safetensors"
_COMPANION = re.compile(r"(?:[^/]+/)?(?:model[-_.])?mtp[^/]*\.safetensors|mtp/[^/]+\.safetensors")
# The norm of the model's state, which only a head has: Qwen's, and GLM's.
_MARK = re.compile(r"(.*?)(?:pre_fc_norm_hidden|hnorm)\.weight")
# GLM's has copies of the model's.
_COPIES = re.compile(r"\b(?:embed_tokens|shared_head\.head|lm_head)\.")


def head_among(
    path: Path, config: Mapping[str, Any], stored: Mapping[str, Stored]
) -> Weights | None:
    tensors = {name: stored[name] for name in _head_names(stored) if not _COPIES.search(name)}
    marked = {**config, "model_type": f"{config.get('model_type', '')}_mtp"}
    return Weights(path, marked, tensors) if tensors else None


def own_head(
    folder: Path, config: Mapping[str, Any], stored: Mapping[str, Stored]
) -> Weights | None:
    """A damaged companion is no fault of the model's."""
    if head := head_among(folder, config, stored):
        return head
    files = (*folder.glob("*.safetensors"), *folder.glob("*/*.safetensors"))
    for name in _companions(sorted(file.relative_to(folder).as_posix() for file in files)):
        with suppress(SourceError, OSError):
            return head_among(folder, config, read_safetensors_header(folder / name))
    return None


def count_heads(head: Weights) -> int:
    layers = (name for name in head.tensors if name.endswith(".input_layernorm.weight"))
    return len(list(layers))


def head_files(files: Listing) -> tuple[str, ...]:
    """The files of weights that hold it, and after them the index, if that told."""
    if companions := _companions(files.names):
        return (companions[0],)
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if INDEX in files:
            places = json.loads(files.start(INDEX))["weight_map"]
            if shards := sorted({str(places[name]) for name in _head_names(places)}):
                return (*shards, INDEX)
        elif _ONLY_SHARD in files:
            start = files.start(_ONLY_SHARD, holds_safetensors_header)
            return (_ONLY_SHARD,) if re.search(rb"(norm_hidden|hnorm)\.weight", start) else ()
    return ()


def _companions(names: Iterable[str]) -> list[str]:
    return [name for name in names if _COMPANION.fullmatch(name)]


def _head_names(names: Iterable[str]) -> list[str]:
    """Those with the prefix of its mark: `mtp.`, that of a layer after the last, or none."""
    modules = {name: module_name(name) for name in names}
    prefixes = tuple(found[1] for own in modules.values() if (found := _MARK.fullmatch(own)))
    return [name for name, own in modules.items() if own.startswith(prefixes)]
