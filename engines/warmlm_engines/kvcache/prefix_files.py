"""Saved sequences on disk, in a folder for each set of weights, under one cap for all.

`NAME.state` is the backend's own file. `NAME.json` says what it holds and has its CRC-32, and NAME
is the digest of that JSON. So damage to either is noticed before the backend reads anything.
"""

import hashlib
import json
import os
import shutil
import time
import zlib
from array import array
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkstemp
from typing import Any

from warmlm_engines.kvcache.common_prefix import common_length
from warmlm_engines.protocol import LoraSet, ModelSpec

_FORMAT_VERSION = 1
_LEFT_FREE = 2 * 10**9
_ABANDONED_SECONDS = 600
_CHUNK_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Prefix:
    tokens: "array[int]"
    lora_set: LoraSet
    # The lengths at which it has checkpoints, and that of the end of its last message.
    checkpoints: tuple[int, ...]
    settled: int

    def continues(self, other: "Prefix") -> bool:
        agreed = common_length(self.tokens, other.tokens)
        return self.lora_set == other.lora_set and agreed >= min(other.settled, len(other.tokens))


class PrefixFiles:
    def __init__(self, spec: ModelSpec, state_format: str) -> None:
        self._capacity = spec.spill_disk_bytes
        self._root = spec.home / f"prompts-v{_FORMAT_VERSION}"
        self._folder = self._root / _identity(spec, state_format)
        # The files that this process wrote or checked, as they were then.
        self._trusted: dict[str, tuple[int, int]] = {}

    def contents(self) -> list[tuple[str, Prefix]]:
        """Those used longest ago first."""
        found = []
        with suppress(OSError):
            self.trim()
        for file in sorted(self._folder.glob("*.json"), key=_last_used):
            with suppress(OSError):
                if index := self._index(file.stem):
                    lora_set = tuple((key, scale) for key, scale in index["blend"])
                    parts = (tuple(index["checkpoints"]), index["settled"])
                    found.append((file.stem, Prefix(array("i", index["tokens"]), lora_set, *parts)))
        return found

    def can_take(self, size: int) -> bool:
        """It is written before others make way for it. An `OSError` says that the disk is full."""
        if size > self._capacity:
            return False
        existing = next(path for path in self._folder.parents if os.path.isdir(path))  # noqa: PTH112
        free = shutil.disk_usage(existing).free
        if free - size < _LEFT_FREE:
            # Or else it would be written, and at once be dropped with all the others.
            spare = free + sum(self._sizes().values()) - _LEFT_FREE
            if size > min(spare, free - _LEFT_FREE // 2):
                raise OSError(
                    f"the disk of {self._root} has {free / 10**9:.1f} GB free, "
                    f"and {_LEFT_FREE / 10**9:g} GB are kept free"
                )
        return True

    def has(self, name: str) -> bool:
        return os.path.exists(self._state(name))  # noqa: PTH110

    def scratch(self) -> Path:
        """An empty file for a state. Prompts are private, so only its owner can reach it."""
        for folder in (self._root, self._folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, name = mkstemp(".partial", f"{os.getpid()}-", self._folder)
        os.close(descriptor)
        return Path(name)

    def add(self, prefix: Prefix, state: Path) -> str:
        index = {
            "tokens": prefix.tokens.tolist(),
            "blend": prefix.lora_set,
            "checkpoints": prefix.checkpoints,
            "settled": prefix.settled,
            "crc32": _checksum(state),
        }
        text, written = json.dumps(index).encode(), self.scratch()
        written.write_bytes(text)
        name = _digest(text)
        state.rename(self._state(name))
        written.rename(self._folder / f"{name}.json")
        self._trusted[name] = _stamp(self._state(name))
        return name

    def verified(self, name: str) -> Path:
        state = self._state(name)
        if self._trusted.get(name) != _stamp(state):
            if self._index(name).get("crc32") != _checksum(state):
                raise OSError(f"{state} is damaged")
            self._trusted[name] = _stamp(state)
        with suppress(OSError):
            os.utime(state.with_suffix(".json"))
        return state

    def warm(self, name: str) -> None:
        """Check a state again, which leaves it in the system's cache. A damaged one is removed."""
        self._trusted.pop(name, None)
        try:
            self.verified(name)
        except OSError:
            self.remove(name)

    def remove(self, name: str) -> None:
        _remove(self._state(name))

    def trim(self) -> None:
        """Drop what was used longest ago, whichever model's it is, and never fill the disk."""
        for partial in self._root.glob("*/*.partial"):
            if time.time() - _last_used(partial) > _ABANDONED_SECONDS:
                partial.unlink(missing_ok=True)
        sizes = self._sizes()
        used = sum(sizes.values())
        limit = min(self._capacity, used + shutil.disk_usage(self._root).free - _LEFT_FREE)
        for state in sorted(sizes, key=lambda state: _last_used(state.with_suffix(".json"), state)):
            if used > limit:
                _remove(state)
                used -= sizes[state]

    def discard_scratch(self) -> None:
        with suppress(OSError):
            for file in self._folder.glob(f"{os.getpid()}-*.partial"):
                file.unlink(missing_ok=True)

    def _sizes(self) -> dict[Path, int]:
        sizes = {}
        for state in self._root.glob("*/*.state"):
            with suppress(FileNotFoundError):
                sizes[state] = state.stat().st_size
        return sizes

    def _state(self, name: str) -> Path:
        return self._folder / f"{name}.state"

    def _index(self, name: str) -> dict[str, Any]:
        text = (self._folder / f"{name}.json").read_bytes()
        index: dict[str, Any] = json.loads(text) if _digest(text) == name else {}
        return index


def _identity(spec: ModelSpec, state_format: str) -> str:
    """Differs whenever the same tokens could give another state."""
    recipe = spec.recipe
    files = sorted({tensor.file.resolve() for tensor in spec.weights.tensors.values()})
    stamps = [(str(file), _stamp(file)) for file in files]
    fused = recipe.fused.key if recipe.fused else None
    facts: tuple[object, ...] = (
        spec.engine,
        state_format,
        stamps,
        dict(spec.weights.metadata),
        recipe.quantize,
        fused,
    )
    facts += () if spec.kv_format.is_plain else (spec.kv_format,)
    return _digest(repr(facts).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_ctime_ns


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _last_used(*files: Path) -> float:
    """The time of the first that exists. Another worker may be removing them."""
    for file in files:
        with suppress(OSError):
            return file.stat().st_mtime
    return 0


def _remove(state: Path) -> None:
    with suppress(OSError):
        state.with_suffix(".json").unlink(missing_ok=True)
        state.unlink()
