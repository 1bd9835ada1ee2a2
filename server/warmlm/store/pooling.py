"""Whether a model is an encoder, and how it pools: from GGUF's keys or sentence-transformers'."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from warmlm.errors import SourceError, UnsupportedModel
from warmlm.store.json_file import read_json
from warmlm.store.safetensors_header import read_safetensors_header
from warmlm_engines.encoder_layout import DENSE, RERANK_TEMPLATE, family_of
from warmlm_engines.protocol import Pooling
from warmlm_engines.weights import Stored, Weights, conversion_stem, module_name

_GGUF: dict[int, Pooling] = {1: "mean", 2: "cls", 3: "last", 4: "rank"}
# sentence-transformers has a switch for each mode, and in its later versions the mode's name.
_MODES: dict[str, Pooling] = {
    **dict.fromkeys(("mean_tokens", "mean"), "mean"),
    **dict.fromkeys(("cls_token", "cls"), "cls"),
    "lasttoken": "last",
}
# Builds for MLX often lack the file that states it, so there it follows from the model's name.
_NAMED: dict[Pooling, str] = {
    "last": r"qwen3-embedding",
    "cls": r"\bbge-(m3|small|base|large)|arctic-embed|gte-modernbert|granite-embedding|mxbai-embed",
    "mean": r"\ball-(minilm|mpnet)|paraphrase-|\be5-(small|base|large)|modernbert-embed",
}
_MODULES = ("Transformer", "Pooling", "Dense", "Normalize")
_ACTIVATIONS = ("Identity", "Tanh")
_CLASSIFIERS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")
_OF_A_CLASSIFIER = ("pooler.", "classifier.", "head.")
_OF_TRAINING = ("cls.", "lm_head.", "decoder.", "vocab_")
# Qwen3-Reranker was trained on this prompt, with its usual instruction.
_QWEN_TASK = "Given a web search query, retrieve relevant passages that answer the query"
_QWEN_SYSTEM = (
    "Judge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".'
)
_QWEN_PROMPT = (
    f"<|im_start|>system\n{_QWEN_SYSTEM}<|im_end|>\n<|im_start|>user\n<Instruct>: {_QWEN_TASK}\n"
    "<Query>: {query}\n<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


def read_pooling(weights: Weights) -> Pooling | None:
    """Of a GGUF file."""
    tensors, architecture = weights.tensors, weights.architecture
    if (labels := tensors.get("cls.output.weight")) is None:
        # ModernBERT's is only the first half of a head, as its masked language model has.
        if "cls.weight" in tensors and architecture != "modern-bert":
            return "rank"
        unstated: Pooling | None = "mean" if "bert" in architecture else None
        return _GGUF.get(weights.shape.get("pooling_type", 0), unstated)
    if "bert" in architecture and labels.shape[:-1] not in ((), (1,)):
        raise UnsupportedModel(f"{weights.path} is a classifier; a reranker has a single label")
    return "rank"


def read_encoder(weights: Weights, chat_template: str | None) -> tuple[Weights, Pooling | None]:
    """A checkpoint's pooling, and its weights with all that an encoder uses and nothing else."""
    file = weights.path / "modules.json"
    listed = read_json(file, list[dict[str, Any]]) if file.exists() else []
    modules = [(each["type"].rpartition(".")[2], weights.path / each["path"]) for each in listed]
    name = conversion_stem(weights.path).lower()
    is_classifier = _is_classifier(weights)
    if weights.architecture == "qwen3" and _ranks_as_qwen(name, chat_template or ""):
        return replace(
            weights, metadata={**weights.metadata, RERANK_TEMPLATE: _QWEN_PROMPT}
        ), "rank"
    if is_classifier and not family_of(weights.metadata):
        raise UnsupportedModel(
            f"{weights.path} is a classifier; to rerank with it, use a GGUF build"
        )
    pooling = "rank" if is_classifier else _pooling(weights, name, modules)
    if pooling is None:
        return weights, None
    tensors = {name: tensor for name, tensor in weights.tensors.items() if _is_used(name, pooling)}
    layers = [] if is_classifier else list(_dense_layers(weights, modules))
    for n, (_, own) in enumerate(layers):
        tensors |= {name.replace("linear", f"dense.{n}"): tensor for name, tensor in own.items()}
    metadata = {**weights.metadata, DENSE: tuple(activation for activation, _ in layers)}
    return Weights(weights.path, metadata, tensors), pooling


def longest_input(weights: Weights) -> int | None:
    """Where sentence-transformers would cut a text. Its later versions tell the tokenizer."""
    stated = read_json(weights.path / "sentence_bert_config.json", dict[str, Any])
    length = stated.get("max_seq_length")
    if length is None and DENSE in weights.metadata:
        tokenizer = read_json(weights.path / "tokenizer_config.json", dict[str, Any])
        length = tokenizer.get("model_max_length")
    return length if isinstance(length, int) and 0 < length < 2**24 else None


def embedding_width(weights: Weights) -> int | None:
    """None where it is the model's own width."""
    if layers := weights.metadata.get(DENSE):
        return weights.tensors[f"dense.{len(layers) - 1}.weight"].shape[0]
    return weights.shape.get("embedding_length_out")


def _is_classifier(weights: Weights) -> bool:
    heads = [weights.tensors[name] for name in _CLASSIFIERS if name in weights.tensors]
    if any(head.shape[0] != 1 for head in heads):
        raise UnsupportedModel(f"{weights.path} is a classifier; a reranker has a single label")
    return bool(heads)


def _ranks_as_qwen(name: str, template: str) -> bool:
    """Its first release, and the builds made from that, differ from Qwen3 only in their name."""
    return "qwen3-reranker" in name or (_QWEN_SYSTEM in template and _QWEN_TASK in template)


def _pooling(weights: Weights, name: str, modules: list[tuple[str, Path]]) -> Pooling | None:
    kinds, family = [kind for kind, _ in modules], family_of(weights.metadata)
    if unknown := [kind for kind in kinds if kind not in _MODULES]:
        raise UnsupportedModel(f"{weights.path} has a {unknown[0]} module; use a GGUF build of it")
    if "Dense" in kinds and "Pooling" in kinds[kinds.index("Dense") :]:
        raise UnsupportedModel(f"{weights.path} has a Dense module before its pooling")
    if "Normalize" in kinds[:-1]:
        raise UnsupportedModel(f"{weights.path} has a module after its Normalize")
    modes = [mode for kind, folder in modules if kind == "Pooling" for mode in _modes(folder)]
    if len(modes) == 1 and modes[0] in _MODES:
        return _MODES[modes[0]]
    if modes:
        stated = " and ".join(modes)
        raise UnsupportedModel(
            f"{weights.path}: its pooling is {stated}; mean, cls and last can be run"
        )
    named = next((mode for mode, names in _NAMED.items() if re.search(names, name)), None)
    if named and (family or modules or named == "last"):
        return named
    if modules and family not in ("gemma", "nomic"):
        advice = "copy 1_Pooling/config.json from the model that it was made from"
        raise SourceError(f"{weights.path}: its pooling is not stated; {advice}")
    return "mean" if family else None


def _modes(folder: Path) -> list[str]:
    config = read_json(folder / "config.json", dict[str, Any])
    switches = (key for key in config if key.startswith("pooling_mode_") and config[key])
    named = [str(config["pooling_mode"])] if "pooling_mode" in config else []
    return [*(key.removeprefix("pooling_mode_") for key in switches), *named]


def _dense_layers(
    weights: Weights, modules: list[tuple[str, Path]]
) -> Iterator[tuple[str, dict[str, Stored]]]:
    """Each one's activation, and the tensors in its own folder."""
    if family_of(weights.metadata) == "gemma" and "dense.0.weight" in weights.tensors:
        # A build for MLX has both among the model's own tensors.
        yield from [("identity", {})] * 2
        return
    for folder in (folder for kind, folder in modules if kind == "Dense"):
        for needed in (folder / "config.json", folder / "model.safetensors"):
            if not needed.exists():
                raise SourceError(f"{weights.path} lacks {folder.name}/{needed.name}")
        config = read_json(folder / "config.json", dict[str, Any])
        activation = config.get("activation_function", "Tanh").rpartition(".")[2]
        if activation not in _ACTIVATIONS or config.get("use_residual"):
            what = "a residual" if activation in _ACTIVATIONS else activation
            raise UnsupportedModel(f"{folder}: a Dense module with {what} cannot be run")
        yield activation.lower(), read_safetensors_header(folder / "model.safetensors")


def _is_used(name: str, pooling: Pooling) -> bool:
    """A checkpoint may also hold the heads that it was trained with."""
    module = module_name(name.removeprefix("roberta.").removeprefix("mpnet."))
    if module.startswith(_OF_A_CLASSIFIER):
        # RoBERTa's classifier does not go through its pooler.
        return pooling == "rank" and not name.startswith("roberta.")
    return not module.startswith(_OF_TRAINING) and not module.endswith("_ids")
