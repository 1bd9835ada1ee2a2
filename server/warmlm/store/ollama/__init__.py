"""Ollama's store, read in place: manifests that list layers, and each layer as a blob."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from warmlm.errors import SourceError
from warmlm.settings import expand_home
from warmlm.store.card import (
    USUAL_WINDOW,
    WHOLE_CONTEXT,
    ModelCard,
    Presets,
    StatedSampling,
    read_card,
)
from warmlm.store.gguf_header import read_gguf_header
from warmlm.store.json_file import read_json
from warmlm.store.ollama.layouts import Unserved, restated
from warmlm.store.ollama.rewriting import rewritten
from warmlm.store.ollama.templates import chat_template
from warmlm.store.ollama.towers import tower_of, typed
from warmlm.store.projector import first_projector
from warmlm_engines.weights import Weights

PREFIX = "ollama:"
_LAYER = "application/vnd.ollama.image."
_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models", "/var/lib/ollama/models")
_ADVICE = "use a GGUF build from the hub, such as org/name-GGUF:Q4_K_M"

_log = logging.getLogger(__name__)


class _Layer(BaseModel):
    kind: str = Field(alias="mediaType")
    digest: str = Field(pattern=r"^sha256[:-][0-9a-f]{64}$")

    def blob_in(self, store: Path) -> Path:
        return store / "blobs" / self.digest.replace(":", "-")


class _Config(BaseModel):
    renderer: str = ""


class _Manifest(BaseModel):
    config: _Layer | None = None
    layers: list[_Layer] | None = None


class _Parameters(StatedSampling):
    model_config = ConfigDict(extra="allow")

    repetition_penalty: float | None = Field(None, gt=0, alias="repeat_penalty")
    seed: int | None = None
    stop: tuple[str, ...] = ()
    num_ctx: int = 0
    num_predict: int = 0
    repeat_last_n: int = USUAL_WINDOW

    @property
    def penalty_window(self) -> int | None:
        is_set = "repeat_last_n" in self.model_fields_set
        repeats = self.repetition_penalty not in (None, 1)
        applies = is_set or repeats or self.presence_penalty or self.frequency_penalty
        size = self.repeat_last_n if self.repeat_last_n >= 0 else WHOLE_CONTEXT
        return size if applies else None


class _Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str = ""


@dataclass(frozen=True, slots=True)
class OllamaModel:
    name: str
    blob: Path
    adapters: tuple[Path, ...]
    presets: Presets
    # Parameters for which we have no equivalent.
    unused: tuple[str, ...]
    projectors: tuple[Path, ...] = ()
    # What Ollama writes a prompt with: code of its own, by name, or else a Go template.
    renderer: str = ""
    template: Path | None = None

    def card(self, path: Path | None = None) -> ModelCard:
        """Or why it cannot work outside Ollama. `path` is the blob, or what `locate` gave."""
        try:
            card = read_card(path or self.blob, restated)
            if card.use == "completion":
                template = chat_template(self.renderer, self.template, card.weights)
                card = replace(card, chat_template=template)
        except Unserved as error:
            raise SourceError(f"{error}; {_ADVICE}") from error
        return replace(card, presets=self.presets, projector=self._projector(card))

    def locate(self) -> Path:
        """A file that llama.cpp can read, which is made if the blob is not one."""
        wanted, original = self.card().weights, self._original()
        return self.blob if wanted == original else rewritten(original, wanted)

    def _original(self) -> Weights:
        return Weights(self.blob, *read_gguf_header(self.blob))

    def _projector(self, card: ModelCard) -> Weights | None:
        if card.pooling:
            return None
        if layer := first_projector(self.projectors, card.weights):
            return typed(layer)
        # The keys of a tower outlast its tensors, so only then is the header read again.
        has_tower = "vision.block_count" in card.weights.shape
        return tower_of(self._original()) if has_tower else None

    def explain(self, failure: str) -> str:
        if "llama.cpp cannot read" not in failure:
            return failure
        return f"{failure}. Some of Ollama's builds need its patches to llama.cpp; {_ADVICE}"

    def report_unused(self, card: ModelCard) -> None:
        if "vision.block_count" in card.weights.shape and not card.projector:
            advice = "for pictures, set projector to a GGUF repository of the same model"
            _log.warning("%s: llama.cpp cannot read its vision part; %s", self.name, advice)
        if self.unused:
            _log.warning("%s: not using Ollama's %s", self.name, ", ".join(self.unused))


def manifests() -> dict[str, Path]:
    """By source, which is `ollama:` and the name that `ollama list` shows."""
    chosen = os.environ.get("OLLAMA_MODELS")
    found: dict[str, Path] = {}
    for store in map(expand_home, [chosen] if chosen else _STORES):
        # The service's own store may be closed to us.
        with suppress(PermissionError):
            for file in sorted(store.glob("manifests/*/*/*/[!.]*")):
                host, namespace, name, tag = file.parts[-4:]
                owner = f"{namespace}/".removeprefix("library/")
                owner = owner if "ollama" in host.split(".") else f"{host}/{namespace}/"
                found.setdefault(f"{PREFIX}{owner}{name}:{tag}", file)
    return found


def read_model(source: str) -> OllamaModel:
    known = manifests()
    spellings = (source.lower(), f"{source.lower()}:latest")
    name = next((name for name in known if name.lower() in spellings), None)
    if name is None:
        have = ", ".join(known) or "none; if its store is elsewhere, set OLLAMA_MODELS"
        raise SourceError(f"Ollama has no model {source.removeprefix(PREFIX)}. It has {have}")

    blobs: dict[str, list[Path]] = {}
    manifest, store = read_json(known[name], _Manifest), known[name].parents[4]
    for layer in manifest.layers or ():
        if not (blob := layer.blob_in(store)).exists():
            raise SourceError(f"{name} lacks {blob}; get it again with `ollama pull`")
        blobs.setdefault(layer.kind.removeprefix(_LAYER), []).append(blob)
    if "model" not in blobs:
        raise SourceError(
            f"{name} has no GGUF file: it runs in Ollama's cloud or on its own engine"
        )

    given = read_json(blobs["params"][0], _Parameters) if "params" in blobs else _Parameters()
    messages = read_json(blobs["messages"][0], list[_Message]) if "messages" in blobs else []
    keys = (*StatedSampling.model_fields, "seed", "penalty_window")
    sampling = {key: getattr(given, key) for key in keys}
    presets = Presets(
        sampling={key: value for key, value in sampling.items() if value is not None},
        stop=tuple(filter(None, given.stop)),
        max_tokens=max(0, given.num_predict) or None,
        context=max(0, given.num_ctx) or None,
        system=blobs["system"][0].read_text(encoding="utf-8") if "system" in blobs else None,
        messages=tuple((message.role, message.content) for message in messages),
    )
    adapters = tuple(blobs.get("adapter", ()))
    unused, projectors = tuple(given.model_extra or ()), tuple(blobs.get("projector", ()))
    config = read_json(manifest.config.blob_in(store), _Config) if manifest.config else _Config()
    prompt = config.renderer, next(iter(blobs.get("template", ())), None)
    return OllamaModel(name, blobs["model"][0], adapters, presets, unused, projectors, *prompt)
