"""Slow work that says how far it is, and locks that are never waited for without end."""

import errno
import glob
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

_POLL_SECONDS = 0.1

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Activity:
    """What a load is doing. Two that differ are a sign of progress."""

    # Such as "converting to GGUF".
    what: str
    mark: object = None
    # Whether it only waits for another process.
    is_blocked: bool = False


@dataclass(frozen=True, slots=True)
class Observer:
    """Whoever waits for the work of this thread."""

    note: Callable[[Activity], None]
    # Raises if the work is no longer of use.
    check: Callable[[], None]


OBSERVER = ContextVar[Observer | None]("observer", default=None)


def check_wanted() -> None:
    if observer := OBSERVER.get():
        observer.check()


def report(activity: Activity) -> None:
    check_wanted()
    if observer := OBSERVER.get():
        observer.note(activity)


@contextmanager
def locked(lock: Path, work: Path, patience: float = 300) -> Iterator[None]:
    """Wait for another holder only while it goes on changing the file `work`."""
    # Every command imports this module, and few take a lock.
    from filelock import FileLock, Timeout

    held, what = FileLock(lock), f"waiting for another process, which holds {lock}"
    last, polls = None, 0
    while True:
        with suppress(Timeout):
            held.acquire(timeout=0)
            break
        if last is None and OBSERVER.get() is None:
            _log.info("%s", what)
        report(now := Activity(what, _state_of(work), is_blocked=True))
        # Counting polls, a machine that was asleep gives nothing up.
        last, polls = now, polls + 1 if now == last else 0
        if polls * _POLL_SECONDS >= patience:
            stuck = f"another process holds {lock}, and has done nothing for {patience:g} s"
            raise TimeoutError(errno.ETIMEDOUT, stuck)
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        held.release()


def _state_of(work: Path) -> frozenset[tuple[int, int]]:
    """The hub's own client puts a random word before the suffix."""
    states = set()
    for file in work.parent.glob(f"{glob.escape(work.stem)}*{work.suffix}"):
        with suppress(OSError):
            status = file.stat()
            states.add((status.st_size, status.st_mtime_ns))
    return frozenset(states)
