"""Files that are made once and kept, by whichever process needs one first.

Beside `NAME.gguf` lie `NAME.lock`, `NAME.partial` while it is written, `NAME.origin`, and for a
conversion `NAME.sample`.
"""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from warmlm_engines.protocol import WriteError
from warmlm_engines.waiting import Activity, check_wanted, locked, report

# A process that used less of a second than this was not working.
_WORKING_SECONDS = 0.02

_log = logging.getLogger(__name__)


def kept(target: Path, write: Callable[[Path], None], *, origin: object) -> Path:
    """`target`, which is written if it is not there, and gets its name only when it is whole.

    `origin` says where its sources lie and what is done to them, but not what they hold. So an
    earlier file of the same origin is superseded, and is removed.
    """
    if target.exists():
        return target
    partial = target.with_suffix(".partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(target.parent)
        with locked(target.with_suffix(".lock"), partial):
            if target.exists():
                report(Activity("loading"))
                return target
            report(Activity(f"writing {target}"))
            remove_kept(origin, but=target)
            try:
                partial.write_bytes(b"")
                with _showing_life(partial):
                    write(partial)
                # Its sources may have changed meanwhile.
                check_wanted()
                target.with_suffix(".origin").write_bytes(_mark(origin))
                partial.rename(target)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise WriteError.of(target, error, "WARMLM_HOME says where it goes") from error
    report(Activity("loading"))
    return target


def remove_abandoned(folder: Path) -> None:
    """What writers that were killed have left."""
    from filelock import FileLock

    for partial in folder.glob("*.partial"):
        with suppress(OSError), FileLock(partial.with_suffix(".lock"), timeout=0):
            partial.unlink()


def adopt(target: Path, origin: object, *, superseding: Collection[Path]) -> None:
    """For a file that may be older than the notes of origin, and its copies under other names."""
    with suppress(OSError):
        if superseding or not target.with_suffix(".origin").exists():
            target.with_suffix(".origin").write_bytes(_mark(origin))
            remove_kept(origin, superseding, but=target)


def remove_kept(origin: object, unmarked: Collection[Path] = (), *, but: Path) -> None:
    """The files of this origin. A process that has one open keeps its bytes until it ends."""
    files = set(unmarked)
    for note in but.parent.glob("*.origin"):
        with suppress(OSError):
            if note.read_bytes() == _mark(origin):
                files.add(note.with_suffix(but.suffix))
    for file in files - {but}:
        with suppress(OSError):
            if file.exists():
                _log.info("removing %s, which is superseded", file)
            for suffix in (but.suffix, ".origin", ".sample", ".lock"):
                file.with_suffix(suffix).unlink(missing_ok=True)


def _mark(origin: object) -> bytes:
    return f"v1 {hashlib.sha256(ascii(origin).encode()).hexdigest()}".encode()


@contextmanager
def _showing_life(partial: Path) -> Iterator[None]:
    """A writer may compute for long between writes, while others judge it by its file."""
    done = threading.Event()

    def touch() -> None:
        last = time.process_time()
        while not done.wait(1):
            if (now := time.process_time()) - last >= _WORKING_SECONDS:
                with suppress(OSError):
                    os.utime(partial)
            last = now

    threading.Thread(target=touch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
