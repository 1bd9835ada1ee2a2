"""What a source string names."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from warmlm.errors import SourceError
from warmlm.settings import expand_home, home, is_beside_others, looks_like_path
from warmlm.store import hub_cache, ollama
from warmlm.store.card import ModelCard, read_card, reading
from warmlm.store.folders import find_in_folders
from warmlm.store.follower import read_draft
from warmlm.store.head import HEAD_TAG
from warmlm.store.hub_names import counterpart
from warmlm.store.listing import Listing, split_parts
from warmlm.store.names import read_names
from warmlm.store.nearest import suggestion, suggestion_from_disk
from warmlm.store.selection import MLX_ADAPTER, PEFT_ADAPTER, Repository, model_in, select_files
from warmlm_engines.weights import Weights

# Ollama's users write the host before it, and may write its default tag.
_HUB_SOURCE = re.compile(
    r"(?:(?i:hf|huggingface)\.co/)?([\w.-]+/[\w.-]+)(?::latest|:([\w.-]+))?", re.ASCII
)

Source = Path | Repository | ollama.OllamaModel


def parse_source(text: str, *, adapter: bool = False, draft: bool = False) -> Source:
    """Check a source without using the network. A path is a GGUF file or a folder."""
    path = expand_home(text).absolute()
    with reading(path):
        is_folder = path.is_dir()
    if is_folder:
        return model_in(path, text, adapter=adapter, draft=draft)
    if path.is_file():
        if path.name in (PEFT_ADAPTER, MLX_ADAPTER):
            return model_in(path.parent, text, adapter=True)
        parts = [path.with_name(name) for name in split_parts(path.name)]
        if missing := [part.name for part in parts if not part.exists()]:
            raise SourceError(f"{text} is split into parts, and {missing[0]} is missing")
        return parts[0]
    folder = expand_home(text.removesuffix(f":{HEAD_TAG}")).absolute()
    if draft and folder.is_dir():
        files = Listing.of(folder, "**/*")
        return select_files(Repository(str(folder), HEAD_TAG), files).path_in(folder)
    if looks_like_path(text) or (adapter and is_beside_others(text, path)):
        raise SourceError(f"there is no file or folder {path}{_neighbour(path)}")
    if text.startswith(ollama.PREFIX) and not adapter:
        return ollama.read_model(text)
    if hub := _HUB_SOURCE.fullmatch(text):
        return Repository(hub[1], hub[2], adapter, draft)
    for found in find_in_folders():
        if found.name == text:
            return found.path
    raise SourceError(
        f"{text} is not a file, a folder, org/name, org/name:QUANT, or a name from `warmlm ls`"
        + ("" if adapter else _advice(text))
    )


def _advice(text: str) -> str:
    """For the names that a server takes, or that Ollama does."""
    with suppress(SourceError):
        made = {name.lower(): own for name, own in read_names(home()).made.items()}
        if own := made.get(text.lower().removesuffix(":latest")):
            return f"; it is a name made from {own.base}, and needs a server that has that model"
    with suppress(SourceError):
        return f"; for Ollama's model, write {ollama.read_model(ollama.PREFIX + text).name}"
    if build := counterpart(text):
        return f"; for the model of that name in Ollama's registry, write {build}"
    return suggestion_from_disk(text)


def _neighbour(path: Path) -> str:
    with suppress(OSError, ValueError):
        return suggestion(path.name, (each.name for each in path.parent.iterdir()))
    return ""


def on_disk(source: Source) -> Path | None:
    if isinstance(source, Repository):
        cached = hub_cache.find(source)
        return cached.path if cached and not cached.selection.is_fallback else None
    return source if isinstance(source, Path) else source.blob


def locate(
    source: Source, *, projector: bool = False, judge: Callable[[ModelCard], None] | None = None
) -> Path:
    """The source on disk, downloaded if need be, and then with its projector if that is wanted.

    `judge` sees a model before it is downloaded, and may raise.
    """
    if not isinstance(source, Repository):
        return source if isinstance(source, Path) else source.locate()
    # Importing the hub's client would delay every start.
    from warmlm.store.hub import plan_download
    from warmlm.store.preview import judge_download

    download = plan_download(source, projector=projector)
    if judge:
        judge_download(download, judge)
    return download.run()


def read_draft_source(source: Source, path: Path) -> ModelCard | Weights:
    return source.card() if isinstance(source, ollama.OllamaModel) else read_draft(path)


def read_source(source: Source, path: Path) -> ModelCard:
    return source.card(path) if isinstance(source, ollama.OllamaModel) else read_card(path)
