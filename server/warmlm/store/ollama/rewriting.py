"""A copy of a GGUF file under another header, made once and kept. llama.cpp reads only files."""

import hashlib
import logging
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from warmlm.errors import WriteFailed
from warmlm.settings import home
from warmlm.store.disk import Folder
from warmlm.store.gguf_header import ARRAY, STRING, TYPE_NAMES, read_raw_values
from warmlm.store.ollama.layouts import moved
from warmlm.units import size_text
from warmlm_engines.kept import kept
from warmlm_engines.protocol import WriteError
from warmlm_engines.waiting import Activity, report
from warmlm_engines.weights import Stored, Weights, conversion_stem

# Part of each file's name. Raise it when the same blob would be written differently.
_FORMAT_VERSION = 1
_GGUF_VERSION = 3
_ALIGNMENT = 32
_COPIED_BYTES = 2**24
# GGUF's number for each type of value, and how it is packed.
_SCALARS: dict[type, tuple[int, str]] = {int: (4, "I"), float: (6, "f"), bool: (7, "?")}
_INT32 = 5
_TOKENS, _TYPES, _SCORES = (f"tokenizer.ggml.{key}" for key in ("tokens", "token_type", "scores"))
_BYTE_TOKEN, _BYTE = re.compile(rb"<0x[0-9A-F]{2}>"), struct.pack("<i", 6)

_log = logging.getLogger(__name__)


def rewritten(original: Weights, wanted: Weights) -> Path:
    status = original.path.stat()
    digest = hashlib.sha256(repr((status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:12]
    name = f"{conversion_stem(original.path)}-{digest}-ollama-v{_FORMAT_VERSION}.gguf"
    target = home() / "converted" / name

    def write(path: Path) -> None:
        _announce(target, sum(tensor.size for tensor in wanted.tensors.values()))
        with path.open("wb") as file:
            _write(file, _values(original, wanted), wanted.tensors)

    try:
        return kept(target, write, origin=original.path)
    except WriteError as error:
        raise WriteFailed(str(error)) from error


def _announce(target: Path, size: int) -> None:
    if (free := Folder.at(target.parent).free_bytes) < size:
        raise WriteFailed(
            f"llama.cpp needs a copy of {size_text(size)} in {target.parent}, where only "
            f"{size_text(free)} is free; WARMLM_HOME says where it goes"
        )
    _log.info("copying %s once into llama.cpp's layout: %s", size_text(size), target)


def _values(original: Weights, wanted: Weights) -> dict[str, bytes]:
    """What is unchanged keeps its bytes, and so its exact type."""
    same = {
        name: raw
        for key, raw in read_raw_values(original.path).items()
        if (name := moved(key, original.architecture, wanted.architecture)) in wanted.metadata
        if wanted.metadata[name] == original.metadata[key]
    }
    values = {key: same.get(key) or _packed(value) for key, value in wanted.metadata.items()}
    values.pop("general.alignment", None)
    return values | _vocabulary(values, wanted) if _TOKENS in values else values


def _vocabulary(values: Mapping[str, bytes], model: Weights) -> dict[str, bytes]:
    """Ollama lists tokens for pictures that have no embeddings, and takes bytes for text."""
    rows = table.shape[0] if (table := model.tensors.get("token_embd.weight")) else None
    arrays = {
        key: _items(values[key])[:rows] for key in (_TOKENS, _TYPES, _SCORES) if key in values
    }
    if _TYPES in arrays and model.metadata.get("tokenizer.ggml.model") in ("llama", "gemma4"):
        pairs = zip(arrays[_TOKENS], arrays[_TYPES], strict=False)
        arrays[_TYPES] = [_BYTE if _BYTE_TOKEN.fullmatch(token, 8) else own for token, own in pairs]
    return {
        key: values[key][:8] + struct.pack("<Q", len(items)) + b"".join(items)
        for key, items in arrays.items()
    }


def _items(array: bytes) -> list[bytes]:
    """Those of an array of strings, each after its length, or of 32-bit numbers."""
    _, kind, count = (head := struct.Struct("<IIQ")).unpack_from(array)
    items, start = [], head.size
    for _ in range(count):
        size = 8 + struct.unpack_from("<Q", array, start)[0] if kind == STRING else 4
        items.append(array[start : (start := start + size)])
    return items


def _packed(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _text(value)
    if isinstance(value, list):
        return struct.pack(f"<IIQ{len(value)}i", ARRAY, _INT32, len(value), *value)
    kind, layout = _SCALARS[type(value)]
    return struct.pack(f"<I{layout}", kind, value)


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(data := text.encode())) + data


def _write(file: BinaryIO, values: Mapping[str, bytes], tensors: Mapping[str, Stored]) -> None:
    file.write(b"GGUF" + struct.pack("<IQQ", _GGUF_VERSION, len(tensors), len(values)))
    file.writelines(_text(key) + value for key, value in values.items())
    kinds, offset = {name: number for number, name in TYPE_NAMES.items()}, 0
    for name, tensor in tensors.items():
        shape = (len(tensor.shape), *reversed(tensor.shape))
        file.write(_text(name))
        file.write(struct.pack(f"<I{shape[0]}QIQ", *shape, kinds[tensor.type], offset))
        offset += tensor.size + -tensor.size % _ALIGNMENT
    for tensor in tensors.values():
        file.write(bytes(-file.tell() % _ALIGNMENT))
        for data in _data(tensor):
            report(Activity("copying it into llama.cpp's layout", file.tell()))
            file.write(data)
    file.write(bytes(-file.tell() % _ALIGNMENT))


def _data(tensor: Stored) -> Iterator[bytes]:
    with tensor.file.open("rb") as file:
        file.seek(tensor.offset)
        for start in range(0, tensor.size, _COPIED_BYTES):
            yield file.read(min(_COPIED_BYTES, tensor.size - start))
