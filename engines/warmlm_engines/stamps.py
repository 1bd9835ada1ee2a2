"""What a model's files were before they were read, to tell whether they still are."""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

# People also keep notes and results in a checkpoint's folder.
_READ = (
    *("*.safetensors", "*config.json", "config_*.json", "modules.json", "*.jinja"),
    *("tokenizer*", "tekken.json", "special_tokens_map.json", "chat_template.json"),
)
_IS_READ = re.compile("|".join(fnmatch.translate(pattern) for pattern in _READ))


class _Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    # No program can set this back, as `cp -p` does the other.
    changed: int


@dataclass(frozen=True, slots=True)
class Stamps:
    # Files, and checkpoints' folders.
    paths: tuple[Path, ...] = ()
    seen: Mapping[str, _Stamp] = field(default_factory=dict)

    def adding(self, *paths: Path) -> "Stamps":
        """These as they are now. What it has already stays as it was."""
        new = tuple(path for path in dict.fromkeys(paths) if path not in self.paths)
        return Stamps((*self.paths, *new), {**dict(_look(new)), **self.seen})

    def again(self) -> "Stamps":
        return Stamps().adding(*self.paths)

    def changed(self) -> str | None:
        """A file that is new, or is another now. One that has only gone changes no answer."""
        return next((file for file, now in _look(self.paths) if now != self.seen.get(file)), None)

    def overwritten(self) -> Iterator[Path]:
        """Those that were written to, which a process that has one open sees too."""
        for file, now in _look(self.paths):
            then = self.seen.get(file, now)
            if now.inode == then.inode and (now.size, now.modified) != (then.size, then.modified):
                yield Path(file)


def _look(paths: tuple[Path, ...]) -> Iterator[tuple[str, _Stamp]]:
    for path in paths:
        for file in _files(path):
            with suppress(OSError):
                s = os.stat(file)  # noqa: PTH116
                yield file, _Stamp(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)


def _files(path: Path) -> list[str]:
    try:
        with os.scandir(path) as entries:
            # macOS leaves a hidden `._NAME` beside each file, and rewrites it.
            return [e.path for e in entries if e.name[0] != "." and _IS_READ.match(e.name)]
    except OSError:
        # A folder cannot be listed while the process has no file to spare.
        return [] if os.path.isdir(path) else [str(path)]  # noqa: PTH112
