"""The table of tensors at the start of a safetensors file."""

import json
from pathlib import Path

from warmlm.errors import SourceError
from warmlm.store.damage import check_contents
from warmlm_engines.weights import Stored

_LENGTH_BYTES = 8
# The format's own limit.
_LONGEST_HEADER = 100_000_000


def holds_safetensors_header(start: bytes) -> bool:
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    return not len(start) - _LENGTH_BYTES < length <= _LONGEST_HEADER


def read_safetensors_header(path: Path) -> dict[str, Stored]:
    check_contents(path)
    with path.open("rb") as file:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        text = file.read(length) if length <= _LONGEST_HEADER else b""
    start, tensors = _LENGTH_BYTES + length, {}
    try:
        for name, entry in json.loads(text).items():
            if name != "__metadata__":
                begin, end = map(int, entry["data_offsets"])
                shape = tuple(map(int, entry["shape"]))
                if not 0 <= begin <= end or min(shape, default=0) < 0:
                    raise ValueError(name)
                kind = entry["dtype"].upper()
                tensors[name] = Stored(path, start + begin, end - begin, kind, shape)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        cause = (
            "cut short"
            if text.startswith(b"{") and len(text) < length
            else "not a safetensors file"
        )
        raise SourceError(f"{path} is {cause}") from error
    if max((t.offset + t.size for t in tensors.values()), default=0) > path.stat().st_size:
        raise SourceError(f"{path} is cut short")
    return tensors
