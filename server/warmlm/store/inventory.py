"""Every model and adapter on this machine's disks, and whether each can be served."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from warmlm.errors import UnsupportedModel, WarmlmError
from warmlm.settings import ModelSettings
from warmlm.store import hub_cache, ollama
from warmlm.store.adapter import read_adapter
from warmlm.store.card import ModelCard, Use, read_card
from warmlm.store.folders import Found, Place, find_in_folders
from warmlm.store.gguf_header import read_gguf_header
from warmlm.store.judgement import check_runs
from warmlm.store.selection import is_adapter_folder


@dataclass(frozen=True, slots=True)
class InventoryItem:
    name: str
    place: Place
    path: Path
    kind: Literal["model", "adapter"] = "model"
    format: str | None = None
    quantization: str | None = None
    size_bytes: int | None = None
    use: Use | None = None
    # Why it cannot be served.
    problem: str | None = None
    # Its file, or the checkpoint's own folder. It counts in `size_bytes`.
    projector: Path | None = None

    @property
    def source(self) -> str:
        """A path cannot lead to a download, and Ollama's name brings its parameters."""
        return self.name if self.place == "ollama" else str(self.path)


def find_everything() -> Iterator[Found]:
    in_folders = list(find_in_folders())
    yield from (found for found in in_folders if found.place == "home")
    for name, cached in hub_cache.find_all():
        yield Found(name, cached.path, "huggingface")
    for name, manifest in ollama.manifests().items():
        yield Found(name, manifest, "ollama")
    yield from (found for found in in_folders if found.place != "home")


def take_inventory() -> list[InventoryItem]:
    return [inspect(found) for found in find_everything()]


def offered_models(items: Iterable[InventoryItem] | None = None) -> dict[str, ModelSettings]:
    """A conversion is left out, as the model that it came from is there."""
    items = take_inventory() if items is None else items
    usable = [e for e in items if e.kind == "model" and not e.problem]
    # The first is the default.
    usable.sort(key=lambda entry: entry.use != "chat")
    entries = {entry.name: entry for entry in usable if entry.place != "converted"}
    short = {name: _short_name(entry) for name, entry in entries.items()}
    uses = Counter([*entries, *short.values()])
    return {
        name: ModelSettings(
            source=entry.source,
            aliases=(short[name],) if uses[short[name]] == 1 else (),
            preload=False,
        )
        for name, entry in entries.items()
    }


def _short_name(entry: InventoryItem) -> str:
    """Without its quantisation, or Ollama's default tag."""
    if entry.place == "ollama":
        return entry.name.removesuffix(":latest")
    is_build = entry.format == "gguf" and entry.place in ("huggingface", "lmstudio")
    return entry.name.rpartition(":")[0] if is_build else entry.name


def inspect(found: Found) -> InventoryItem:
    entry = InventoryItem(found.name, found.place, found.path)
    if (escaped := found.name.encode(errors="backslashreplace").decode()) != found.name:
        return replace(entry, name=escaped, problem="its name is not UTF-8")
    try:
        if found.place == "ollama":
            model = ollama.read_model(found.name)
            entry = replace(entry, path=model.blob, size_bytes=model.blob.stat().st_size)
            return _of_model(entry, model.card())
        if not is_adapter(found.path):
            return _of_model(entry, read_card(found.path))
        entry = replace(entry, kind="adapter")
        adapter = read_adapter(found.path).adapter
        size = sum(file.stat().st_size for file in {delta.a.file for delta in adapter.deltas})
        return replace(entry, format=adapter.format, size_bytes=size)
    except (WarmlmError, OSError) as error:
        return replace(entry, problem=str(error))


def is_adapter(path: Path) -> bool:
    if path.is_dir():
        return is_adapter_folder([file.name for file in path.iterdir()])
    return read_gguf_header(path)[0].get("general.type") == "adapter"


def _of_model(entry: InventoryItem, card: ModelCard) -> InventoryItem:
    return replace(
        entry,
        format=card.format,
        quantization=card.precision,
        size_bytes=card.disk_bytes,
        use=card.use,
        projector=card.projector.path if card.projector else None,
        problem=_problem(card),
    )


def _problem(card: ModelCard) -> str | None:
    try:
        check_runs(card)
    except UnsupportedModel as error:
        # The hub's cache also holds models of speech and of pictures.
        is_named_so = "LM" in str(card.weights.metadata.get("architectures"))
        is_for_text = is_named_so or card.use != "completion" or card.format == "gguf"
        return str(error) if is_for_text else "it is not a language model"
    return None
