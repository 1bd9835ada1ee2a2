"""Where files go, and how much room there is."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True, slots=True)
class Folder:
    path: Path
    free_bytes: int
    writable: bool

    @classmethod
    def at(cls, path: Path) -> Self:
        """It need not exist yet."""
        existing = next(each for each in (path, *path.absolute().parents) if os.path.exists(each))  # noqa: PTH110
        writable = existing.is_dir() and os.access(existing, os.W_OK)
        return cls(path, shutil.disk_usage(existing).free, writable)
