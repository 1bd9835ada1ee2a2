"""A hidden folder beside a file that is being written, which a later writer clears if need be."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_SUFFIX = ".warmlm-partial"


@contextmanager
def work_folder(target: Path) -> Iterator[Path]:
    _remove_abandoned(target)
    with TemporaryDirectory(_SUFFIX, f".{target.name}.", target.parent) as work, _held(Path(work)):
        yield Path(work)


def _remove_abandoned(target: Path) -> None:
    """Version 0.1.0 left its own name out, so only those for this very target are known as its."""
    earlier = re.compile(rf"\.{re.escape(target.name)}\.\w{{8}}\.partial")
    for folder in target.parent.glob(".*partial"):
        if folder.suffix == _SUFFIX or earlier.fullmatch(folder.name):
            with suppress(OSError), _held(folder) as is_ours:
                # A writer takes its lock before it writes, so an empty one may be just beginning.
                if is_ours and (
                    any(folder.iterdir()) or folder.name.startswith(f".{target.name}.")
                ):
                    shutil.rmtree(folder)


@contextmanager
def _held(folder: Path) -> Iterator[bool]:
    """The system lets go of the lock when its process dies. Some network drives have no locks."""
    descriptor, is_ours = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours
    finally:
        os.close(descriptor)
