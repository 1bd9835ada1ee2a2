"""The models in the Hugging Face cache, and which of their files we put there."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from warmlm.errors import SourceError
from warmlm.settings import explicit_home, home
from warmlm.store.listing import Listing
from warmlm.store.selection import (
    ADAPTER_CONFIG,
    OPTIONAL,
    PREFERRED,
    Repository,
    Selection,
    builds_in,
    select_files,
)

# Where the standard cache notes the files that a commit does not have.
KNOWN_ABSENT = ".no_exist"
_RECEIPTS_VERSION = 1


@dataclass(frozen=True, slots=True)
class Cached:
    snapshot: Path
    selection: Selection

    @property
    def path(self) -> Path:
        return self.selection.path_in(self.snapshot)

    def is_certain(self, repository: Repository) -> bool:
        """Whether the hub could only agree. Other programs may have cached other files."""
        metadata = self.selection.metadata
        if not metadata:
            is_named = repository.quantization or self.selection.quantization == PREFERRED[0]
            return bool(is_named) and not self.selection.is_fallback
        has_dense = any("_Dense/model" in file for file in metadata)
        if "modules.json" in metadata and not has_dense and _lists_dense(self.snapshot):
            return False
        absent = self.snapshot.parents[1] / KNOWN_ABSENT / self.snapshot.name
        known = (file in metadata or (absent / file).exists() for file in OPTIONAL)
        return ADAPTER_CONFIG in metadata or bool(self.selection.place) or all(known)


def _lists_dense(snapshot: Path) -> bool:
    return b"_Dense" in (snapshot / "modules.json").read_bytes()


def caches() -> list[Path]:
    """Downloads go to the first."""
    from huggingface_hub import constants

    standard, chosen = Path(constants.HF_HUB_CACHE), explicit_home()
    if chosen and not (os.environ.get("HF_HOME") or os.environ.get("HF_HUB_CACHE")):
        return [chosen / "hub", standard]
    return [standard, home() / "hub"]


def storages(repository: str) -> list[Path]:
    return [cache / f"models--{repository.replace('/', '--')}" for cache in caches()]


def find(repository: Repository) -> Cached | None:
    """The newest snapshot that holds all of it."""
    for storage in storages(repository.name):
        for snapshot, files in snapshots(storage):
            with suppress(SourceError):
                return Cached(snapshot, select_files(repository, files))
    return None


def find_all() -> Iterator[tuple[str, Cached]]:
    """Each whole model, build and adapter once, by the source that names it."""
    seen = set()
    for storage in (each for cache in caches() for each in sorted(cache.glob("models--*"))):
        repository = storage.name.removeprefix("models--").replace("--", "/", 1)
        for snapshot, files in snapshots(storage):
            for name, selection in builds_in(repository, files):
                if name not in seen:
                    seen.add(name)
                    yield name, Cached(snapshot, selection)


def write_receipt(blob: Path) -> None:
    """Note that we are downloading a file, or with its time, that we have."""
    receipt = receipt_for(blob)
    # Without one, the file only counts as another tool's.
    with suppress(OSError):
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.write_text(str(blob.stat().st_mtime_ns) if blob.exists() else "")


def is_ours(blob: Path) -> bool:
    if blob.resolve().is_relative_to(home().resolve() / "hub"):
        return True
    receipt = receipt_for(blob)
    expected = "" if blob.suffix == ".incomplete" else str(blob.stat().st_mtime_ns)
    return receipt.exists() and receipt.read_text() == expected


def receipts() -> Path:
    return home() / f"downloads-v{_RECEIPTS_VERSION}"


def receipt_for(blob: Path) -> Path:
    return receipts() / blob.parents[1].name / blob.stem


def snapshots(storage: Path) -> Iterator[tuple[Path, Listing]]:
    for snapshot in sorted(storage.glob("snapshots/*/"), key=os.path.getmtime, reverse=True):
        yield snapshot, Listing.of(snapshot, "**/*")
