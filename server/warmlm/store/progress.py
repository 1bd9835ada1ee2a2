"""A download's progress, for a program that wants it in place of a bar."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Progress:
    repository: str
    file: str
    done_bytes: int
    total_bytes: int


Watcher = Callable[[Progress], object]
WATCHER = ContextVar[Watcher | None]("watcher", default=None)
