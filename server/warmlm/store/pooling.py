"""Whether a model is an encoder, and how it pools: from GGUF's keys or sentence-transformers'."""

from typing import Any

from warmlm.errors import SourceError
from warmlm.store.json_file import read_json
from warmlm_engines.protocol import Pooling
from warmlm_engines.weights import Weights, module_name

_GGUF: dict[int, Pooling] = {1: "mean", 2: "cls", 3: "last", 4: "rank"}
# sentence-transformers has a switch for each mode, and in its later versions the mode's name.
_MODES: dict[str, Pooling] = {
    **dict.fromkeys(("mean_tokens", "mean"), "mean"),
    **dict.fromkeys(("cls_token", "cls"), "cls"),
    "lasttoken": "last",
}
_MODULES = ("Transformer", "Pooling", "Normalize")
_CLASSIFIER = ("pooler.", "classifier.")


def read_pooling(weights: Weights) -> Pooling | None:
    if weights.is_gguf:
        if not weights.tensors.keys().isdisjoint({"cls.weight", "cls.output.weight"}):
            return "rank"
        unstated: Pooling | None = "mean" if "bert" in weights.architecture else None
        return _GGUF.get(weights.shape.get("pooling_type", 0), unstated)
    if classifier := weights.tensors.get("classifier.weight"):
        if classifier.shape[0] != 1:
            raise SourceError(f"{weights.path} is a classifier; a reranker has a single label")
        return "rank"
    if "score.weight" in weights.tensors:
        raise SourceError(f"{weights.path} is a classifier; to rerank with it, use a GGUF build")
    if (weights.path / "modules.json").exists():
        return _stated(weights)
    return "mean" if weights.architecture == "bert" else None


def longest_input(weights: Weights) -> int | None:
    """Where sentence-transformers would cut a text."""
    stated = read_json(weights.path / "sentence_bert_config.json", dict[str, Any])
    return length if isinstance(length := stated.get("max_seq_length"), int) else None


def is_used(name: str, pooling: Pooling) -> bool:
    """BERT's checkpoints also hold the heads that it was trained with."""
    module = module_name(name)
    if module.startswith(_CLASSIFIER):
        return pooling == "rank"
    return not module.startswith("cls.") and not module.endswith("position_ids")


def _stated(weights: Weights) -> Pooling:
    modes = []
    for module in read_json(weights.path / "modules.json", list[dict[str, Any]]):
        if (kind := module["type"].rpartition(".")[2]) not in _MODULES:
            raise SourceError(f"{weights.path} has a {kind} module; use a GGUF build of it")
        if kind == "Pooling":
            config = read_json(weights.path / module["path"] / "config.json", dict[str, Any])
            switches = (key for key in config if key.startswith("pooling_mode_") and config[key])
            modes += [key.removeprefix("pooling_mode_") for key in switches]
            modes += [str(config["pooling_mode"])] if "pooling_mode" in config else []
    if len(modes) != 1 or modes[0] not in _MODES:
        stated = " and ".join(modes) or "not stated"
        raise SourceError(f"{weights.path}: its pooling is {stated}; mean, cls and last can be run")
    return _MODES[modes[0]]
