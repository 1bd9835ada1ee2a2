"""Which files go when a model is removed: only those that we wrote."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from warmlm.errors import SourceError
from warmlm.settings import home
from warmlm.store import hub_cache, ollama
from warmlm.store.folders import Place
from warmlm.store.inventory import find_everything
from warmlm.store.listing import is_apple_double, split_parts
from warmlm.store.pairing import projectors_left_by
from warmlm.store.selection import Repository
from warmlm.store.source import on_disk, parse_source
from warmlm_engines.weights import conversion_stem

_ELSEWHERE = {
    "ollama": "is Ollama's; remove it with `ollama rm`",
    "lmstudio": "is LM Studio's; remove it there",
    "huggingface": "was downloaded by another tool; remove it with `hf cache rm`",
    "home": "lies in a linked folder; delete it yourself",
    None: "is not warmlm's; delete it yourself",
}


@dataclass(frozen=True, slots=True)
class Removal:
    paths: tuple[Path, ...]
    # What is left alone, and why.
    spared: str | None

    @property
    def size(self) -> int:
        files = (file for path in self.paths for file in (path, *path.glob("**/*")))
        return sum(
            file.stat().st_size for file in files if file.is_file() and not file.is_symlink()
        )

    @property
    def places(self) -> list[Path]:
        """The paths as a person knows them: without the cache's blobs and our receipts."""
        receipts = hub_cache.receipts()
        named = (path for path in self.paths if not path.is_relative_to(receipts))
        return [path for path in named if path.parent.name != "blobs" or path.suffix]

    def run(self) -> None:
        storages = {path.parents[1] for path in self.paths if path.parent.name == "blobs"}
        try:
            for path in self.paths:
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
            for storage in storages:
                _tidy(storage)
        except OSError as error:
            raise SourceError(f"cannot remove {error.filename}: {error.strerror}") from error


def plan_removal(name: str) -> Removal:
    """A bare repository means all of its builds. Conversions go with their model."""
    found = next((each for each in find_everything() if each.name == name), None)
    # A linked folder's files are somebody else's.
    at_home = found and found.path.parent.resolve().is_relative_to(home().resolve())
    if found and (found.place == "converted" or (found.place == "home" and at_home)):
        own = [found.path] if found.path.is_dir() else _parts(found.path)
        if found.place == "home" and found.path.is_file():
            own += projectors_left_by(found.path)
        return Removal((*own, *_conversions(found.path)), None)

    source = found.path if found and found.place == "lmstudio" else parse_source(name)
    paths = _conversions(path) if (path := on_disk(source)) else []
    if isinstance(source, Repository):
        downloads, shared = _downloads(source)
        paths += downloads
        if not (paths or shared):
            raise SourceError(f"{name} is not on this machine; see `warmlm ls`")
        spared = f"{name} {_ELSEWHERE['huggingface']}" if shared else None
    else:
        place = found.place if found else None
        place = "ollama" if isinstance(source, ollama.OllamaModel) else place
        spared = f"{name} {_ELSEWHERE[place]}"
    if not paths:
        raise SourceError(spared)
    return Removal(tuple(paths), spared)


def plan_own_removal(name: str, place: Place, path: Path | None = None) -> Removal:
    """Only a download or a conversion: what lies in the home's `models` was put there by hand."""
    if place == "converted" and path:
        return Removal((path, *_conversions(path)), None)
    if place != "huggingface":
        by_hand = "was not downloaded by warmlm; remove it with `warmlm rm`"
        raise SourceError(f"{name} {by_hand if place == 'home' else _ELSEWHERE[place]}")
    owner_and_name, _, quantization = name.partition(":")
    repository = Repository(owner_and_name, quantization or None)
    downloads, shared = _downloads(repository)
    if not downloads:
        raise SourceError(f"{name} {_ELSEWHERE[place] if shared else 'is not on this machine'}")
    conversions = _conversions(path) if (path := on_disk(repository)) else []
    return Removal((*conversions, *downloads), f"{name} {_ELSEWHERE[place]}" if shared else None)


def _parts(file: Path) -> list[Path]:
    return [file.with_name(part) for part in split_parts(file.name)]


def _conversions(path: Path) -> list[Path]:
    pattern = re.compile(re.escape(conversion_stem(path)) + r"-[0-9a-f]{12}-\w+-v\d+\.\w+")
    return sorted(file for file in home().glob("converted/*") if pattern.fullmatch(file.name))


def _downloads(repository: Repository) -> tuple[list[Path], bool]:
    """Our blobs, with their links and receipts, and whether any blob is another tool's."""
    build = hub_cache.find(repository) if repository.quantization else None
    names = {Path(name).name for name in build.selection.weights} if build else set()
    projectors = {file.resolve() for file in projectors_left_by(build.path)} if build else set()
    paths, shared = [], False
    for storage in dict.fromkeys(hub_cache.storages(repository.name)):
        links = [link for link in storage.glob("snapshots/*/**/*") if link.is_symlink()]
        wanted = {link.resolve() for link in links if link.name in names} | projectors
        if build and build.selection.place:
            # A drafter within a checkpoint may share its files, or just their names.
            wanted = _blobs(build) - _blobs(hub_cache.find(Repository(repository.name)))
        for blob in sorted(storage.glob("blobs/*")):
            # A build that is not whole can only be among the unfinished files.
            is_meant = blob.resolve() in wanted if build else blob.suffix == ".incomplete"
            if is_apple_double(blob) or (repository.quantization and not is_meant):
                continue
            if hub_cache.is_ours(blob):
                paths += [link for link in links if link.resolve() == blob.resolve()]
                paths += [blob, hub_cache.receipt_for(blob)]
            else:
                shared = True
    return paths, shared


def _blobs(cached: hub_cache.Cached | None) -> set[Path]:
    return {(cached.snapshot / n).resolve() for n in cached.selection.files} if cached else set()


def _tidy(storage: Path) -> None:
    """With no file left, a repository's folder holds only notes on what it had."""
    files = (file for part in ("blobs", "snapshots") for file in (storage / part).rglob("*"))
    if not any(file.is_file() and not is_apple_double(file) for file in files):
        shutil.rmtree(storage)
