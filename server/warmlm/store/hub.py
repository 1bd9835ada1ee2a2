"""Repositories on the Hugging Face hub, downloaded into its standard cache."""

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, constants, errors, hf_hub_url, hf_raise_for_status

from warmlm.errors import NotOffered, SourceError, WriteFailed
from warmlm.store import hub_cache
from warmlm.store.disk import Folder
from warmlm.store.download import HubFile
from warmlm.store.hub_cache import Cached
from warmlm.store.listing import Listing
from warmlm.store.nearest import suggestion_from_disk
from warmlm.store.pairing import projector_of
from warmlm.store.role import LOOKS, starts_of
from warmlm.store.selection import ADAPTER_CONFIG, OPTIONAL, Repository, Selection, select_files
from warmlm.store.transfer import open_remote
from warmlm.units import size_text

_LISTING_SECONDS = 15
_NOT_OFFERED = (401, 403, 404)
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Download:
    """What it takes to have a repository's model on disk, which may be nothing."""

    repository: str
    target: Cached
    files: tuple[HubFile, ...] = ()
    # The optional files that the repository does not have.
    absent: frozenset[str] = frozenset()

    @property
    def storage(self) -> Path:
        return self.target.snapshot.parents[1]

    @property
    def size(self) -> int:
        return sum(file.missing_bytes for file in self.files)

    def describe(self) -> str:
        return f"{self.repository}: {size_text(self.size)} to download into {self.storage}"

    def check_disk(self, promised: int = 0) -> None:
        """`promised` is what other downloads are still to write."""
        if (free := max(0, Folder.at(self.storage).free_bytes - promised)) < self.size:
            raise WriteFailed(
                f"{self.describe()}, where only {size_text(free)} is free. "
                "Make room, or set HF_HUB_CACHE to a folder on another disk"
            )

    def run(self, *, announce: bool = True) -> Path:
        """Returns the model's GGUF file or folder."""
        commit = self.target.snapshot.name
        with explained(self.repository):
            if self.files:
                self.check_disk()
                if announce:
                    _log.info("%s", self.describe())
                for file in self.files:
                    file.download()
                (self.storage / "refs").mkdir(exist_ok=True)
                (self.storage / "refs" / "main").write_text(commit)
        # A cache that cannot be written to still serves.
        with suppress(OSError):
            for name in self.absent:
                note = self.storage / hub_cache.KNOWN_ABSENT / commit / name
                note.parent.mkdir(parents=True, exist_ok=True)
                note.touch()
        return self.target.path


def plan_download(
    repository: Repository, *, update: bool = False, projector: bool = True
) -> Download:
    """Once a model is cached, the hub is asked again only for an update, projector and all."""
    with explained(repository.name):
        cached = hub_cache.find(repository)
        if cached and not update and cached.is_certain(repository):
            return Download(repository.name, cached)
        try:
            return _ask_the_hub(repository, cached, update=update, projector=projector)
        except (httpx2.HTTPError, errors.OfflineModeIsEnabled):
            if cached and not update:
                return Download(repository.name, cached)
            raise


def plan_file(repository: str, choose: Callable[[Listing], str]) -> Download:
    with explained(repository):
        commit, files = list_files(repository)
        name, storage = choose(files), hub_cache.storages(repository)[0]
        target = Cached(storage / "snapshots" / commit, Selection((name,)))
        return Download(repository, target, (HubFile.ask(repository, commit, name, storage),))


def list_files(repository: str) -> tuple[str, Listing]:
    """The latest commit, and its files."""
    info = HfApi().model_info(repository, timeout=_LISTING_SECONDS)
    commit = info.sha or "main"

    def starts(name: str) -> Iterator[bytes]:
        for storage in hub_cache.storages(repository):
            if (cached := storage / "snapshots" / commit / name).is_file():
                return starts_of(cached)
        return remote_starts(hf_hub_url(repository, name, revision=commit))

    return commit, Listing((sibling.rfilename for sibling in info.siblings or []), starts)


def remote_starts(url: str) -> Iterator[bytes]:
    """Ever longer starts of a file, for a ranged request each."""
    data = bytearray()
    for size in LOOKS:
        with open_remote(url, len(data), size - 1) as reply:
            if reply.status_code == httpx2.codes.RANGE_NOT_SATISFIABLE:
                return
            hf_raise_for_status(reply)
            # A mirror may send the whole file all the same.
            if reply.status_code != httpx2.codes.PARTIAL_CONTENT:
                data.clear()
            for chunk in reply.iter_bytes():
                data += chunk
                if len(data) > size:
                    break
        yield bytes(data[:size])
        if len(data) < size:
            return


def _ask_the_hub(
    repository: Repository, cached: Cached | None, *, update: bool, projector: bool
) -> Download:
    commit, files = list_files(repository.name)
    selection = select_files(repository, files)
    storage = cached.snapshot.parents[1] if cached else hub_cache.storages(repository.name)[0]
    snapshot = storage / "snapshots" / commit
    needed = [name for name in selection.files if not (snapshot / name).exists()]
    if projector and (needed or update) and not selection.metadata:
        name = projector_of(selection.weights[0], files, published=True)
        # It comes first, since a download is not taken up again once the model is whole.
        needed[:0] = [name] if name and not (snapshot / name).exists() else []
    is_checkpoint = selection.metadata and ADAPTER_CONFIG not in selection.metadata
    return Download(
        repository.name,
        Cached(snapshot, selection),
        tuple(HubFile.ask(repository.name, commit, name, storage) for name in needed),
        frozenset(OPTIONAL).difference(files.names) if is_checkpoint else frozenset(),
    )


@contextmanager
def explained(repository: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, OSError, ValueError) as error:
        is_disk = isinstance(error, OSError) and error.errno in _OF_THE_DISK
        kind = NotOffered if is_not_offered(error) else WriteFailed if is_disk else SourceError
        raise kind(_explain(repository, error)) from error


def is_not_offered(error: BaseException | None) -> bool:
    return isinstance(error, errors.HfHubHTTPError) and error.response.status_code in _NOT_OFFERED


def _explain(repository: str, error: Exception) -> str:
    sign_in = "set HF_TOKEN or run `hf auth login`"
    match error:
        case errors.GatedRepoError():
            page = f"{constants.ENDPOINT}/{repository}"
            return f"{repository} is gated: accept its terms at {page}, then {sign_in}"
        case errors.HfHubHTTPError() if error.response.status_code in _NOT_OFFERED:
            return (
                f"{repository} is not a file or folder here, and the hub does not offer it "
                f"(HTTP {error.response.status_code}). Check the name; if it is private, {sign_in}"
            ) + suggestion_from_disk(repository)
        case httpx2.TransportError() | errors.OfflineModeIsEnabled():
            return (
                f"{repository} is not fully downloaded, and the hub cannot be reached: {error}"
            ) + suggestion_from_disk(repository)
    return f"cannot download {repository}: {error}"
