"""One file into the hub's cache, carrying on from where an earlier run was stopped."""

import hashlib
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from tqdm import tqdm

from warmlm.errors import SourceError
from warmlm.store.hub_cache import write_receipt
from warmlm.store.progress import WATCHER, Progress, Watcher, check_cancelled
from warmlm.store.transfer import complete
from warmlm_engines.waiting import OBSERVER, Activity, locked, report

_SHA256_DIGITS = 64
_REPORTED_BYTES = 2**20
_HASHED_BYTES = 2**24


@dataclass(frozen=True, slots=True)
class HubFile:
    repository: str
    commit: str
    name: str
    size: int
    # Where the cache keeps it, under its digest.
    blob: Path

    @classmethod
    def ask(cls, repository: str, commit: str, name: str, storage: Path) -> Self:
        remote = get_hf_file_metadata(hf_hub_url(repository, name, revision=commit))
        blob = storage / "blobs" / Path(remote.etag or name).name
        return cls(repository, commit, name, remote.size or 0, blob)

    @property
    def missing_bytes(self) -> int:
        # A download that is running may rename the one to the other at any moment.
        for file in (self.blob, self._unfinished, self.blob):
            with suppress(FileNotFoundError, NotADirectoryError):
                return max(0, self.size - file.stat().st_size)
        return self.size

    def download(self) -> None:
        storage, digest = self.blob.parents[1], self.blob.name
        check_cancelled()
        # The library takes this lock too, but would wait for it without end.
        with locked(storage.parent / ".locks" / storage.name / f"{digest}.lock", self._unfinished):
            report(self.activity(0))
            # Large files are named by their SHA-256. The very largest are served by Xet alone.
            is_ours = (
                len(digest) == _SHA256_DIGITS and 0 < self.size <= constants.MAX_HTTP_DOWNLOAD_SIZE
            )
            if (is_new := not self.blob.exists()) and is_ours:
                write_receipt(self.blob)
                self._resume()
        # This links the blob into the snapshot, and fetches it first if we have not.
        watcher = WATCHER.get() or (OBSERVER.get() and (lambda _: None))
        quiet: Any = partial(_Reporter, watcher, self) if watcher else None
        hf_hub_download(
            self.repository,
            self.name,
            revision=self.commit,
            cache_dir=storage.parent,
            tqdm_class=quiet,
        )
        if is_new:
            write_receipt(self.blob)

    def activity(self, done: int) -> Activity:
        return Activity(f"downloading {self.name} from {self.repository}", done)

    @property
    def _unfinished(self) -> Path:
        return self.blob.with_suffix(".incomplete")

    def _resume(self) -> None:
        self.blob.parent.mkdir(parents=True, exist_ok=True)
        url = hf_hub_url(self.repository, self.name, revision=self.commit)
        with self._unfinished.open("a+b") as file:
            with self._bar(file.tell()) as bar:

                def advance(length: int) -> None:
                    report(self.activity(length))
                    bar.update(length - bar.n)

                complete(file, url, self.size, advance)
            digest = self._digest(file)
        if digest != self.blob.name:
            self._unfinished.unlink()
            raise SourceError(f"{self.name} arrived damaged and was discarded; try again")
        self._unfinished.rename(self.blob)

    def _digest(self, file: IO[bytes]) -> str:
        file.seek(0)
        digest = hashlib.sha256()
        while chunk := file.read(_HASHED_BYTES):
            digest.update(chunk)
            report(Activity(f"checking {self.name} from {self.repository}", file.tell()))
            # Whoever waits for the lock judges us by the file.
            os.utime(file.fileno())
        return digest.hexdigest()

    def _bar(self, done: int) -> "tqdm[Any]":
        if watcher := WATCHER.get():
            return _Reporter(watcher, self, done)
        # The library's own bar is silent in a log file, where a long download looks like a hang.
        return tqdm(
            desc=self.name,
            total=self.size,
            initial=done,
            unit="B",
            unit_scale=True,
            mininterval=0.1 if sys.stderr.isatty() else 5,
            disable=bool(constants.HF_HUB_DISABLE_PROGRESS_BARS),
        )


class _Reporter(tqdm):  # type: ignore[type-arg]
    """Takes the place of a progress bar."""

    def __init__(self, watcher: Watcher, remote: HubFile, initial: int = 0, **_: Any) -> None:
        super().__init__(disable=True, initial=initial)
        self._watcher, self._remote, self._reported = watcher, remote, initial
        # Xet calls back from a thread of its own, which has none of this one's context.
        self._observer = OBSERVER.get()

    def update(self, n: float | None = 1) -> None:
        check_cancelled()
        self.n += int(n or 0)
        remote, done = self._remote, int(self.n)
        if self._observer:
            self._observer.note(remote.activity(done))
        if abs(done - self._reported) >= _REPORTED_BYTES or done >= remote.size:
            self._reported = done
            self._watcher(Progress(remote.repository, remote.name, done, remote.size))
