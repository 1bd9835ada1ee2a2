"""The metadata and the table of tensors at the start of a GGUF file, skipping its vocabulary.

The gguf package builds every array, which takes seconds and hundreds of MB on a large vocabulary.
The file is not mapped, since the process would end if somebody wrote over it meanwhile.
"""

import io
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from warmlm.errors import SourceError
from warmlm.store.damage import check_contents
from warmlm_engines.weights import Stored

STRING, ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q")
# Enough for one value per layer.
_LONGEST_KEPT_ARRAY = 1024
_DEFAULT_ALIGNMENT = 32
_BLOCK = 2**16
# ggml's types, by number. A dash is one that it has dropped.
_TYPES = (
    "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS "
    "IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 "
    "- - - MXFP4 NVFP4 Q1_0 Q2_0 F8_E4M3"
)
TYPE_NAMES = dict(enumerate(_TYPES.split()))


@dataclass(frozen=True, slots=True)
class Outline:
    """As much of a header as the start of a file holds."""

    values: Mapping[str, Any]
    tensor_count: int
    # None if they were not reached. The start of a file shows only their types and shapes.
    tensors: Mapping[str, Stored] | None


def read_gguf_header(path: Path) -> tuple[dict[str, Any], dict[str, Stored]]:
    """Every key's value, with `None` for arrays of strings and other long arrays; and tensors."""
    check_contents(path)
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise SourceError(f"{path} is not a GGUF file; for safetensors, name their folder")
        try:
            return _Walker(file).header(path)
        except (struct.error, KeyError, ArithmeticError, TypeError) as error:
            raise SourceError(f"{path} has a damaged or cut-off GGUF header") from error


def read_raw_values(path: Path) -> dict[str, bytes]:
    """Each key's type and value, as they are stored in a sound file."""
    with path.open("rb") as file:
        (walker := _Walker(file)).contents()
        return {key: os.pread(file.fileno(), *span) for key, span in walker.spans.items()}


def read_outline(start: bytes) -> Outline:
    """A damaged header raises one of Python's own errors."""
    if not start.startswith(b"GGUF"):
        raise ValueError("not a GGUF file")
    walker = _Walker(io.BytesIO(start))
    try:
        table = walker.contents()[1]
    except struct.error:
        return Outline(walker.values, walker.tensor_count, None)
    tensors = {name: Stored(Path(), 0, 0, kind, shape) for _, name, kind, shape in table}
    return Outline(walker.values, walker.tensor_count, tensors)


def holds_gguf_header(start: bytes) -> bool:
    """Whether more of a file would tell `read_gguf_header` nothing more."""
    try:
        return read_outline(start).tensors is not None
    except (KeyError, ArithmeticError, TypeError, ValueError):
        return True


class _Walker:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        self._place = 0
        self.values: dict[str, Any] = {}
        # Each value's size and offset.
        self.spans: dict[str, tuple[int, int]] = {}
        self.tensor_count = 0

    def contents(self) -> tuple[dict[str, Any], list[tuple[int, str, str, tuple[int, ...]]]]:
        _magic, _version, self.tensor_count, count = self._take("IIQQ")
        for _ in range(count):
            key, start = self._string(), self._place
            self.values[key] = self._value(*self._take("I"))
            self.spans[key] = self._place - start, start
        return self.values, sorted(self._tensor() for _ in range(self.tensor_count))

    def header(self, path: Path) -> tuple[dict[str, Any], dict[str, Stored]]:
        values, table = self.contents()
        start = self._place + -self._place % values.get("general.alignment", _DEFAULT_ALIGNMENT)
        # A tensor reaches to the next, so that a type's size need not be known.
        ends = [*(offset for offset, *_ in table[1:]), self._size - start]
        if table and ends[-1] <= table[-1][0]:
            raise SourceError(f"{path} is cut short")
        return values, {
            name: Stored(path, start + offset, end - offset, kind, shape)
            for (offset, name, kind, shape), end in zip(table, ends, strict=False)
        }

    def _tensor(self) -> tuple[int, str, str, tuple[int, ...]]:
        name, (dimensions,) = self._string(), self._take("I")
        *shape, kind, offset = self._take(f"{dimensions}QIQ")
        return offset, name, TYPE_NAMES.get(kind, "-"), tuple(reversed(shape))

    def _take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self._read(struct.calcsize(f"<{layout}")))

    def _read(self, size: int) -> bytes:
        start, self._place = self._place, self._place + size
        if self._place > self._size:
            raise struct.error("the header goes on past the end")
        self._file.seek(start)
        return self._file.read(size)

    def _string(self) -> str:
        return self._read(*self._take("Q")).decode(errors="replace")

    def _skip_strings(self, count: int) -> None:
        while count:
            block = self._read(max(_LENGTH.size, min(_BLOCK, self._size - self._place)))
            place, last = 0, len(block) - _LENGTH.size
            while count and place <= last:
                place += _LENGTH.size + _LENGTH.unpack_from(block, place)[0]
                count -= 1
            self._place += place - len(block)

    def _value(self, kind: int) -> Any:
        if kind == STRING:
            return self._string()
        if kind != ARRAY:
            return self._take(_NUMBERS[kind])[0]
        kind, count = self._take("IQ")
        if kind == STRING:
            self._skip_strings(count)
        elif count <= _LONGEST_KEPT_ARRAY:
            return list(self._take(f"{count}{_NUMBERS[kind]}"))
        else:
            self._place += count * struct.calcsize(_NUMBERS[kind])
        return None
