"""Downloads that clients follow. Each runs once, for as long as anybody is following it."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from warmlm.errors import Conflict, InvalidRequest, NotFound, SourceError, UnsupportedModel
from warmlm.pool.blocking import off_loop
from warmlm.store.progress import CANCELLATION, WATCHER, Cancellation, Progress
from warmlm.store.selection import Repository
from warmlm_engines.waiting import OBSERVER, Activity, Observer

if TYPE_CHECKING:
    from warmlm.store.download import HubFile
    from warmlm.store.hub import Download

_REPORT_SECONDS = 0.25

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class PullEvent:
    stage: Literal["resolving", "downloading", "done"]
    file: str | None = None
    digest: str | None = None
    done_bytes: int = 0
    total_bytes: int = 0
    # At the end: the name under which it is served, unless it is an adapter, and where it lies.
    model: str | None = None
    path: Path | None = None


class Pull:
    def __init__(self, repository: Repository, others: "Pulls") -> None:
        self.repository, self.clients = repository, 0
        self.name = ":".join(filter(None, (repository.name, repository.quantization)))
        self.files: tuple[HubFile, ...] = ()
        self._reported: dict[str, int] = {}
        self._cancellation = Cancellation()
        # Another process, which is fetching the same file.
        self.waiting: str | None = None
        self.task = asyncio.create_task(self._run(others))

    @property
    def latest(self) -> PullEvent:
        return list(self.progress())[-1]

    def progress(self) -> Iterator[PullEvent]:
        """Of each file that is whole, and of the one that is coming."""
        yield PullEvent("resolving")
        for file in self.files:
            # The disk also knows what an earlier try left, and what another process is fetching.
            done = max(file.size - file.missing_bytes, self._reported.get(file.name, 0))
            digest = file.blob.name
            if len(digest) != 2 * hashlib.sha256().digest_size:
                digest = hashlib.sha256(digest.encode()).hexdigest()
            yield PullEvent("downloading", file.name, digest, min(done, file.size), file.size)
            if done < file.size:
                return

    def cancel(self) -> None:
        if self.task.cancel():
            _log.info("%s: the pull was cancelled", self.name)
            self._cancellation.cancel()

    async def _run(self, others: "Pulls") -> Path:
        WATCHER.set(self._note)
        CANCELLATION.set(self._cancellation)
        OBSERVER.set(Observer(self._log_wait, self._cancellation.check))
        download = await off_loop(lambda: _plan(self.repository))
        own = {file.blob for file in download.files}
        coming = {f.blob: f.missing_bytes for p in others for f in p.files if f.blob not in own}
        try:
            download.check_disk(promised=sum(coming.values()) if own else 0)
        except SourceError as error:
            raise Conflict(str(error)) from error
        self.files = download.files
        return await off_loop(download.run)

    def _log_wait(self, activity: Activity) -> None:
        before, self.waiting = self.waiting, activity.what if activity.is_blocked else None
        if self.waiting not in (None, before):
            _log.info("%s: %s", self.name, self.waiting)

    def _note(self, progress: Progress) -> None:
        self._reported[progress.file] = progress.done_bytes


class Pulls:
    def __init__(self) -> None:
        self._begun: dict[str, Pull] = {}

    def __iter__(self) -> Iterator[Pull]:
        return (pull for pull in list(self._begun.values()) if not pull.task.done())

    async def follow(
        self, repository: Repository, serve: Callable[[Path, bool], Awaitable[str | None]]
    ) -> AsyncGenerator[PullEvent]:
        """`serve` is told where the files lie, and whether any is new."""
        key = _key(repository)
        if (pull := self._begun.get(key)) is None or pull.task.done() or pull.task.cancelling():
            pull = self._begun[key] = Pull(repository, self)
        pull.clients += 1
        try:
            told = 0
            while True:
                ended = pull.task.done()
                if pull.task.cancelled():
                    raise Conflict(f"The pull of {pull.name} was cancelled; pull again to resume.")
                path = pull.task.result() if ended else None
                events = list(pull.progress())
                for event in events[min(told, len(events) - 1) :]:
                    yield event
                told = max(1, len(events) - 1)
                if path:
                    break
                await asyncio.wait([pull.task], timeout=_REPORT_SECONDS)
        finally:
            pull.clients -= 1
            if not pull.clients:
                pull.cancel()
                if self._begun.get(key) is pull:
                    del self._begun[key]
        # What has come is served even if the client leaves now.
        model = await asyncio.shield(serve(path, bool(pull.files)))
        yield PullEvent("done", model=model, path=path)

    def cancel(self, repository: Repository) -> None:
        if (pull := self._begun.get(_key(repository))) is None or pull.task.done():
            running = ", ".join(pull.name for pull in self) or "none"
            raise NotFound(f"There is no such pull. These are running: {running}")
        pull.cancel()


def _key(repository: Repository) -> str:
    return f"{repository.name}:{repository.quantization or ''}".lower()


def _plan(repository: Repository) -> "Download":
    # Importing the hub's client would delay every start.
    from warmlm.store.hub import is_not_offered, plan_download
    from warmlm.store.preview import check_pull

    try:
        check_pull(download := plan_download(repository, update=True))
    except UnsupportedModel as error:
        raise InvalidRequest(f"{repository.name} cannot be served: {error}", "model") from error
    except SourceError as error:
        if is_not_offered(error.__cause__):
            raise NotFound(str(error)) from error
        if error.__cause__ is None:
            raise InvalidRequest(str(error), "model") from error
        raise
    return download
