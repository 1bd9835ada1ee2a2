"""Sequences kept outside the backend, in memory and on disk, to be brought back for a prompt."""

import logging
import os
import shutil
import time
from array import array
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from warmlm_engines.backend import Backend, Checkpoint
from warmlm_engines.kvcache.common_prefix import common_length
from warmlm_engines.kvcache.prefix_files import Prefix, PrefixFiles
from warmlm_engines.pictures import effort
from warmlm_engines.protocol import LoraSet

# A sequence is saved whole, so it must have grown by a quarter, and by this, to be saved again.
LEAST_TOKENS = 256
# While requests are running, saving may take this share of the time, and this long at a stretch.
_BUSY_SHARE, _LONGEST_STRETCH = 0.05, 1.0

_log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class Saved:
    prefix: Prefix
    # A file in memory, which only Linux has; its name on disk, once that is written; or both.
    memory: IO[bytes] | None = None
    name: str | None = None
    size: int = 0
    writing: Future[None] | None = None
    reading: Future[None] | None = None

    @property
    def is_pending(self) -> bool:
        return self.writing is not None and not self.writing.done()


class Offload:
    def __init__(self, backend: Backend, files: PrefixFiles | None, memory_bytes: int) -> None:
        self._backend, self._files, self._memory_bytes = backend, files, memory_bytes
        contents = files.contents() if files else []
        # In order of use, the most recent last.
        self._saved = [Saved(prefix, name=name) for name, prefix in contents]
        self._writer, self._reader = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._credit = _LONGEST_STRETCH
        self._has_warned = False

    def best(self, tokens: "array[int]", lora_set: LoraSet) -> tuple[Saved | None, int]:
        """The sequence that has most of a prompt, and how much."""
        self._saved = [saved for saved in self._saved if self._exists(saved)]
        usable = ((saved, self._usable(saved.prefix, tokens, lora_set)) for saved in self._saved)
        return max(usable, key=lambda pair: pair[1], default=(None, 0))

    def lacks(self, prefix: Prefix) -> bool:
        """Whether a sequence is worth saving."""
        if effort(prefix.tokens) < LEAST_TOKENS:
            return False
        held = self.best(prefix.tokens, prefix.lora_set)[1]
        return effort(prefix.tokens[held:]) >= max(LEAST_TOKENS, held // 4)

    def earn(self, busy_seconds: float) -> None:
        self._credit = min(_LONGEST_STRETCH, self._credit + _BUSY_SHARE * busy_seconds)

    def rescue(self, slot: int, prefix: Prefix, checkpoints: Mapping[int, Checkpoint]) -> None:
        """Save a sequence that is about to be evicted, if there is time."""
        if self._credit > 0 and self.lacks(prefix):
            started = time.perf_counter()
            self.save(slot, prefix, checkpoints)
            self._credit -= time.perf_counter() - started

    def save(self, slot: int, prefix: Prefix, checkpoints: Mapping[int, Checkpoint]) -> None:
        """One that fits neither place is left out, and displaces nothing."""
        kept = [checkpoints[length] for length in prefix.checkpoints]
        saved = Saved(prefix, size=self._backend.state_size(slot) + sum(c.size for c in kept))
        files = self._files_for(saved.size)
        pending = sum(other.size for other in self._saved if other.is_pending)
        try:
            if saved.size + pending <= self._memory_bytes:
                self._trim_memory(self._memory_bytes - saved.size)
                saved.memory = os.fdopen(os.memfd_create("prefix"), "rb")
                path = _path_of(saved.memory)
            elif files:
                path = files.scratch()
            else:
                return
            self._backend.save(slot, kept, path)
        except OSError as error:
            self._report(error)
            return
        outdated = [old for old in self._saved if prefix.continues(old.prefix)]
        self._saved = [old for old in self._saved if old not in outdated] + [saved]
        if files:
            state = saved.memory or path
            saved.writing = self._writer.submit(self._write, files, saved, state, outdated)

    def read_ahead(self, saved: Saved) -> bool:
        """Whether `load` would now only copy. The first call starts on the disk, and says no."""
        if saved.reading is None:
            saved.reading = self._reader.submit(self._read, saved)
            return False
        return saved.reading.done()

    def load(self, saved: Saved, slot: int) -> dict[int, Checkpoint] | None:
        """Fill an empty slot, and return its checkpoints. Whatever goes wrong is a miss."""
        # Making room for it may have saved another that outdates it.
        self._saved = [other for other in self._saved if other is not saved]
        if reading := saved.reading:
            saved.reading = None
            wait([reading])
        if saved.writing and not saved.memory:
            wait([saved.writing])
        try:
            if saved.memory:
                path = _path_of(saved.memory)
            elif self._files and saved.name:
                path = self._files.verified(saved.name)
            else:
                return None
            checkpoints = self._backend.load(slot, path)
        except OSError as error:
            _log.warning("a saved prompt cannot be used: %s", error)
            self._backend.clear(slot)
            if self._files and saved.name:
                self._files.remove(saved.name)
            return None
        self._saved.append(saved)
        return dict(zip(saved.prefix.checkpoints, checkpoints, strict=True))

    def finish(self) -> None:
        """Wait until all that was saved is on disk."""
        self._writer.submit(lambda: None).result()

    def _files_for(self, size: int) -> PrefixFiles | None:
        try:
            return self._files if self._files and self._files.can_take(size) else None
        except OSError as error:
            self._warn(error)
            return None

    def _usable(self, prefix: Prefix, tokens: "array[int]", lora_set: LoraSet) -> int:
        if prefix.lora_set != lora_set:
            return 0
        agreed = common_length(prefix.tokens, tokens)
        if self._backend.traits.rewinds or agreed == len(prefix.tokens):
            return agreed
        return max((length for length in prefix.checkpoints if length <= agreed), default=0)

    def _exists(self, saved: Saved) -> bool:
        if saved.memory or saved.is_pending:
            return True
        return bool(self._files and saved.name and self._files.has(saved.name))

    def _write(
        self, files: PrefixFiles, saved: Saved, state: IO[bytes] | Path, outdated: list[Saved]
    ) -> None:
        """On the writer's thread. `state` keeps a file in memory alive until it is copied."""
        try:
            if not isinstance(state, Path):
                state = Path(shutil.copyfile(_path_of(state), files.scratch()))
            saved.name = files.add(saved.prefix, state)
            for old in outdated:
                if old.name and old.name != saved.name:
                    files.remove(old.name)
            files.trim()
            self._has_warned = False
        except OSError as error:
            self._report(error)

    def _read(self, saved: Saved) -> None:
        """On the reader's thread. Whatever goes wrong here, `load` finds too."""
        if saved.memory or not self._files:
            return
        if saved.writing:
            wait([saved.writing])
        if saved.name:
            self._files.warm(saved.name)

    def _trim_memory(self, room: int) -> None:
        for saved in reversed(self._saved):
            if saved.memory and saved.size > room:
                saved.memory = None
            room -= saved.size if saved.memory else 0

    def _warn(self, error: OSError) -> None:
        """Once for each spell of failures."""
        if not self._has_warned:
            _log.warning("prompts cannot be saved: %s", error)
        self._has_warned = True

    def _report(self, error: OSError) -> None:
        self._warn(error)
        if self._files:
            self._files.discard_scratch()


def _path_of(memory: IO[bytes]) -> Path:
    return Path(f"/proc/self/fd/{memory.fileno()}")
