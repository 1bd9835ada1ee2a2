"""A model's card and size without its weights, which may not have been downloaded.

The headers are fetched into sparse files of the right length, and read as if the model were there.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import get_hf_file_metadata, hf_hub_url

from warmlm.errors import NotAModel, SourceError, UnsupportedModel
from warmlm.store.card import ModelCard, read_card
from warmlm.store.follower import read_draft
from warmlm.store.gguf_header import holds_gguf_header
from warmlm.store.hub import Download, explained, list_files, remote_starts
from warmlm.store.judgement import check_runs
from warmlm.store.pairing import projector_of
from warmlm.store.projector import read_projector
from warmlm.store.projector_source import (
    ProjectorSource,
    choose_projector,
    is_at_hand,
    with_projector,
)
from warmlm.store.safetensors_header import holds_safetensors_header
from warmlm.store.selection import Repository, builds_in, select_files
from warmlm.store.source import Source, on_disk, parse_source, read_draft_source, read_source
from warmlm_engines.weights import Weights

_CONNECTIONS = 8


@dataclass(frozen=True, slots=True)
class Preview:
    card: ModelCard
    disk_bytes: int
    downloaded: bool
    # The size of each of the repository's GGUF builds, by the source that names it.
    builds: Mapping[str, int] = field(default_factory=dict)


def preview(source: Source, *, projector: bool = True) -> Preview:
    path, is_remote = on_disk(source), isinstance(source, Repository)
    if path is None or (is_remote and path.is_file()):
        assert isinstance(source, Repository)
        try:
            with explained(source.name):
                return _from_the_hub(source, path, projector=projector)
        except SourceError:
            # Only the list of the other builds is lost.
            if path is None:
                raise
    card = read_source(source, path)
    card = card if projector else replace(card, projector=None)
    return Preview(card, card.disk_bytes, downloaded=True)


def judge_download(download: Download, judge: Callable[[ModelCard], None]) -> None:
    """Whatever hides the headers from us is left for the download, or the load, to report."""
    target, sizes = download.target, {file.name: file.size for file in download.files}
    if sizes.keys().isdisjoint(target.selection.weights):
        return

    def outline(name: str) -> None:
        if name in sizes:
            url = hf_hub_url(download.repository, name, revision=target.snapshot.name)
            _outline(url, folder / name, sizes[name])
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(target.snapshot / name)

    with _scratch(download.repository) as folder:
        try:
            with explained(download.repository), ThreadPoolExecutor(_CONNECTIONS) as threads:
                list(threads.map(outline, target.selection.files))
            card = read_card(target.selection.path_in(folder))
        except UnsupportedModel:
            raise
        except SourceError:
            return
        judge(card)


def check_pull(download: Download) -> None:
    """A pull is for any engine, and also fetches adapters and drafters."""
    with suppress(NotAModel):
        judge_download(download, check_runs)


def preview_draft(text: str) -> ModelCard | Weights:
    if path := on_disk(source := parse_source(text, draft=True)):
        return read_draft_source(source, path)
    assert isinstance(source, Repository)
    with explained(source.name), _scratch(source.name) as folder:
        commit, files = list_files(source.name)
        for name in (selection := select_files(source, files)).files:
            url = hf_hub_url(source.name, name, revision=commit)
            _outline(url, folder / name, get_hf_file_metadata(url).size or 0)
        draft = read_draft(selection.path_in(folder))
    return replace(draft, path=Path(text)) if isinstance(draft, Weights) else draft


def preview_projector(seen: Preview, source: ProjectorSource) -> Preview:
    """The model, seen without a projector, with this one."""
    if isinstance(source, Path) or is_at_hand(source, seen.card):
        card = with_projector(seen.card, source)
        return _having(seen, card, _projector_file_bytes(card))
    with explained(source.name):
        commit, files = list_files(source.name)
        name = choose_projector(source, files, seen.card.weights)
        return replace(_having_remote(seen, source.name, commit, name), downloaded=False)


def _having_remote(seen: Preview, repository: str, commit: str, name: str) -> Preview:
    url = hf_hub_url(repository, name, revision=commit)
    size = get_hf_file_metadata(url).size or 0
    with _scratch(repository) as folder:
        _outline(url, folder / name, size)
        projector = read_projector(folder / name, seen.card.weights)
    return _having(seen, replace(seen.card, projector=projector), size)


def _having(seen: Preview, card: ModelCard, size: int) -> Preview:
    """With the card's projector, whose file has this size."""
    builds = {source: own + size for source, own in seen.builds.items()}
    return replace(seen, card=card, disk_bytes=seen.disk_bytes + size, builds=builds)


def _from_the_hub(repository: Repository, cached: Path | None, *, projector: bool) -> Preview:
    commit, files = list_files(repository.name)
    selection = select_files(repository, files)
    # As in a download, a model that is cached gets no projector that it does not have.
    is_wanted = projector and not cached and not selection.metadata
    remote = projector_of(selection.weights[0], files, published=True) if is_wanted else None
    files.assume_alike()
    builds = {n: s for n, s in builds_in(repository.name, files) if not s.metadata}
    builds = {n: s for n, s in builds.items() if not s.is_fallback}
    names = list({name: 0 for each in (selection, *builds.values()) for name in each.files})
    urls = {name: hf_hub_url(repository.name, name, revision=commit) for name in names}
    with ThreadPoolExecutor(_CONNECTIONS) as threads, _scratch(repository.name) as folder:
        described = threads.map(get_hf_file_metadata, urls.values())
        sizes = {name: each.size or 0 for name, each in zip(names, described, strict=True)}
        wanted = () if cached else selection.files
        list(threads.map(lambda name: _outline(urls[name], folder / name, sizes[name]), wanted))
        card = read_card(cached or selection.path_in(folder))
    card = card if projector else replace(card, projector=None)
    seen = Preview(
        card,
        sum(sizes[name] for name in selection.files),
        downloaded=cached is not None,
        builds={source: sum(sizes[name] for name in s.files) for source, s in builds.items()},
    )
    if remote:
        return _having_remote(seen, repository.name, commit, remote)
    return _having(seen, card, _projector_file_bytes(card))


def _projector_file_bytes(card: ModelCard) -> int:
    """A checkpoint's projector is among its model's files."""
    return card.projector.path.stat().st_size if card.projector and card.projector.is_gguf else 0


@contextmanager
def _scratch(repository: str) -> Iterator[Path]:
    with TemporaryDirectory() as temporary:
        # Laid out as in the cache, since a model's name may tell what it is for.
        folder = Path(temporary, f"models--{repository.replace('/', '--')}", "snapshots", "main")
        try:
            yield folder
        except SourceError as error:
            raise type(error)(str(error).replace(str(folder), repository)) from error


def _outline(url: str, file: Path, size: int) -> None:
    if ".." in file.parts:
        raise SourceError(f"{file.name} lies outside its repository")
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as outline:
        if file.name != "tokenizer.json":
            outline.write(_start_of(url, file.suffix.lower()))
        outline.truncate(size)


def _start_of(url: str, suffix: str) -> bytes:
    """As much as holds the header of a file of weights, and all of any other."""
    holds = {".gguf": holds_gguf_header, ".safetensors": holds_safetensors_header}.get(suffix)
    start = b""
    for start in remote_starts(url):
        if holds and holds(start):
            break
    return start
