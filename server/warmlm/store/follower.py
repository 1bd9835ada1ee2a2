"""Reading what `draft` names: a smaller model, or a follower. Its header says which."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from warmlm.errors import SourceError
from warmlm.store.card import ModelCard, read_card, reading
from warmlm.store.gguf_header import Outline, read_gguf_header
from warmlm.store.head import head_among
from warmlm.store.json_file import read_json
from warmlm.store.listing import PART, split_parts
from warmlm.store.role import checkpoint_role, gguf_role
from warmlm.store.safetensors_header import read_safetensors_header
from warmlm_engines.weights import Weights


def read_draft(path: Path) -> ModelCard | Weights:
    """Bare weights are a follower's, which mean nothing until they are fitted to a model."""
    with reading(path):
        read = _checkpoint if path.is_dir() else _head if path.suffix == ".safetensors" else _gguf
        follower = read(path)
    return follower or read_card(path)


def is_follower(path: Path) -> bool:
    with suppress(SourceError):
        return isinstance(read_draft(path), Weights)
    return False


def _gguf(path: Path) -> Weights | None:
    header, tensors = read_gguf_header(path)
    if gguf_role(Outline(header, len(tensors), tensors)) != "drafter":
        return None
    for part in split_parts(path.name)[1:]:
        tensors |= read_gguf_header(path.with_name(part))[1]
    return Weights(path, header, tensors)


def _checkpoint(folder: Path) -> Weights | None:
    config = read_json(folder / "config.json", dict[str, Any])
    if checkpoint_role(config) != "drafter":
        return None
    files = sorted(folder.glob("model*.safetensors"))
    tensors = {name: t for file in files for name, t in read_safetensors_header(file).items()}
    if not tensors:
        raise SourceError(f"{folder} has no weights in model*.safetensors")
    if str(config.get("model_type")).endswith("_mtp"):
        return head_among(folder, config, tensors) or Weights(folder, config, tensors)
    # The library `speculators` keeps the drafter's own shape apart.
    return Weights(folder, config | config.get("transformer_layer_config", {}), tensors)


def _head(file: Path) -> Weights:
    """A file of its own, or one of a checkpoint's shards, of which the others may be missing."""
    files = file.parent.glob("model*.safetensors") if PART.fullmatch(file.name) else [file]
    tensors = {name: t for each in files for name, t in read_safetensors_header(each).items()}
    if head := head_among(file, read_json(file.with_name("config.json"), dict[str, Any]), tensors):
        return head
    raise SourceError(f"{file} holds no prediction head; name any other draft by its folder")
