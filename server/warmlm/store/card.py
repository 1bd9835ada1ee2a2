"""What a model's files say about it, read without loading it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from warmlm.errors import NotAModel, SourceError
from warmlm.store.damage import check_contents
from warmlm.store.footprint import read_footprint
from warmlm.store.gguf_header import Outline, read_gguf_header
from warmlm.store.head import own_head
from warmlm.store.json_file import read_json
from warmlm.store.listing import quantization_in, split_parts
from warmlm.store.pairing import projector_beside
from warmlm.store.pooling import longest_input, read_encoder, read_pooling
from warmlm.store.projector import checkpoint_projector
from warmlm.store.role import Role, checkpoint_role, gguf_role, with_article
from warmlm.store.safetensors_header import read_safetensors_header
from warmlm.store.selection import ADAPTER_CONFIG, TOKENIZERS
from warmlm.store.tekken import tekken_template
from warmlm_engines.descriptor import Format, ModelKind
from warmlm_engines.memory_model import Footprint
from warmlm_engines.protocol import Pooling, Sampling
from warmlm_engines.weights import Weights, commonest_type, module_name, serves_text

Use = Literal["chat", "completion", "embeddings", "rerank"]

# For how many tokens penalties count in Ollama, and the window that means all of them.
USUAL_WINDOW, WHOLE_CONTEXT = 64, 2**31 - 1
# For a model that states none. Small models ramble at OpenAI's default of 1.
_UNSTATED_TEMPERATURE = 0.7
# Our sampling options, and their names after `general.sampling.` in a GGUF file.
_GGUF_NAMES = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


class StatedSampling(BaseModel):
    temperature: float | None = Field(None, ge=0)
    top_k: int | None = None
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, gt=0)
    frequency_penalty: float | None = None
    presence_penalty: float | None = None


@dataclass(frozen=True, slots=True)
class Presets:
    """What a model's author chose, for where settings and requests are silent."""

    sampling: Mapping[str, Any] = field(default_factory=dict)
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None
    context: int | None = None
    system: str | None = None
    # Roles and texts that come before every conversation.
    messages: tuple[tuple[Literal["system", "user", "assistant"], str], ...] = ()


@dataclass(frozen=True, slots=True)
class ModelCard:
    weights: Weights
    format: Format
    quantized: bool
    # Such as Q4_K_M, 4-bit or BF16.
    precision: str
    footprint: Footprint
    chat_template: str | None
    sampling: Sampling
    presets: Presets = Presets()
    # None for a model that generates text.
    pooling: Pooling | None = None
    # The fields of `sampling` that the model's files give. The others are defaults.
    stated_sampling: frozenset[str] = frozenset()
    projector: Weights | None = None
    # A checkpoint's multi-token-prediction head.
    head: Weights | None = None

    @property
    def kind(self) -> ModelKind:
        return ModelKind(self.format, self.weights.architecture, self.quantized, bool(self.pooling))

    @property
    def disk_bytes(self) -> int:
        parts = filter(None, (self.weights, self.projector))
        files = {tensor.file for part in parts for tensor in part.tensors.values()}
        return sum(file.stat().st_size for file in files)

    @property
    def use(self) -> Use:
        """What it is best at. One that chats also completes text."""
        if self.pooling:
            return "rerank" if self.pooling == "rank" else "embeddings"
        return "chat" if self.chat_template else "completion"

    @property
    def uses(self) -> tuple[Use, ...]:
        return ("chat", "completion") if self.use == "chat" else (self.use,)


def read_card(path: Path, restate: Callable[[Weights], Weights] = lambda same: same) -> ModelCard:
    """`restate` gives a GGUF file's weights as llama.cpp will get them."""
    with reading(path):
        return _checkpoint_card(path) if path.is_dir() else _gguf_card(path, restate)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SourceError(f"cannot read {error.filename or path}: {error.strerror}") from error
    except (TypeError, LookupError, AttributeError, ArithmeticError, ValueError) as error:
        raise SourceError(f"{path} describes its model in a way that makes no sense") from error


def _gguf_card(path: Path, restate: Callable[[Weights], Weights]) -> ModelCard:
    header, tensors = read_gguf_header(path)
    _check_role(path, gguf_role(Outline(header, len(tensors), tensors)) or "model")
    for part in split_parts(path.name)[1:]:
        tensors |= read_gguf_header(path.with_name(part))[1]
    weights = restate(Weights(path, {"general.architecture": ""} | header, tensors))
    stated = {ours: header.get(f"general.sampling.{its}") for ours, its in _GGUF_NAMES.items()}
    sampling, stated_sampling = _sampling(stated, path)
    pooling = read_pooling(weights)
    return ModelCard(
        weights,
        format="gguf",
        quantized=True,
        precision=quantization_in(path.name) or commonest_type(weights.tensors),
        footprint=read_footprint(weights),
        chat_template=header.get("tokenizer.chat_template"),
        sampling=sampling,
        stated_sampling=stated_sampling,
        pooling=pooling,
        projector=None if pooling else projector_beside(weights),
    )


def _checkpoint_card(folder: Path) -> ModelCard:
    if (folder / ADAPTER_CONFIG).exists() and not any(folder.glob("model*.safetensors")):
        _check_role(folder, "adapter")
    config = read_json(folder / "config.json", dict[str, Any])
    _check_role(folder, checkpoint_role(config))
    if tokenizer := next((folder / name for name in TOKENIZERS if (folder / name).exists()), None):
        check_contents(tokenizer)
    tied = Weights(folder, config, {}).shape.get("tie_word_embeddings")
    stored = {
        name: tensor
        for file in sorted(folder.glob("model*.safetensors"))
        for name, tensor in read_safetensors_header(file).items()
    }
    tensors = {
        name: tensor
        for name, tensor in stored.items()
        if serves_text(name) and not name.endswith("rotary_emb.inv_freq")
        if not (tied and module_name(name) == "lm_head.weight")
    }
    template = _checkpoint_template(folder)
    weights, pooling = read_encoder(Weights(folder, config, tensors), template)
    packing = weights.shape.get("quantization") or weights.shape.get("quantization_config") or {}
    method = f"{packing['bits']}-bit" if "bits" in packing else packing.get("quant_method")
    generation = folder / "generation_config.json"
    sampling, stated_sampling = _sampling(read_json(generation, dict[str, Any]), generation)
    return ModelCard(
        weights,
        format="mlx" if config.get("quantization") else "safetensors",
        quantized=bool(packing),
        precision=method or commonest_type(weights.tensors),
        footprint=read_footprint(weights),
        chat_template=template,
        sampling=sampling,
        stated_sampling=stated_sampling,
        presets=Presets(context=longest_input(weights)),
        projector=None if pooling else checkpoint_projector(folder, config, stored),
        head=own_head(folder, config, stored),
        pooling=pooling,
    )


def _checkpoint_template(folder: Path) -> str | None:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8-sig")
    for name in ("tokenizer_config.json", "chat_template.json"):
        match read_json(folder / name, dict[str, Any]).get("chat_template"):
            case str(template):
                return template
            case list(named):
                return next((str(t["template"]) for t in named if t["name"] == "default"), None)
    return tekken_template(folder)


def _sampling(stated: Mapping[str, Any], file: Path) -> tuple[Sampling, frozenset[str]]:
    try:
        values = StatedSampling.model_validate(stated).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        raise SourceError(f"{file}: {problem['loc'][0]}: {problem['msg']}") from error
    if stated.get("do_sample") is False:
        values["temperature"] = 0.0
    given = frozenset(values)
    values.setdefault("temperature", 1.0 if stated.get("do_sample") else _UNSTATED_TEMPERATURE)
    return Sampling(**values), given


def _check_role(path: Path, role: Role) -> None:
    if role == "adapter":
        raise NotAModel(f"{path} is an adapter; serve its base model with --adapter NAME=SOURCE")
    if role != "model":
        raise NotAModel(f"{path} is {with_article(role)}; name the model that it belongs to")
