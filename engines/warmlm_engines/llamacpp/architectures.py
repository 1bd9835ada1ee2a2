"""Which architectures of GGUF files the installed llama.cpp knows, without loading it."""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path


def is_unknown(architecture: str) -> bool:
    """Its table of names is in the library as C strings. With no library, nothing is known yet."""
    return (library := _library()) is not None and _lacks(library, architecture)


@cache
def _lacks(library: Path, architecture: str) -> bool:
    return architecture.encode(errors="replace") + b"\0" not in library.read_bytes()


def _library() -> Path | None:
    if not ((spec := find_spec("llama_cpp")) and spec.origin):
        return None
    folder = Path(os.environ.get("LLAMA_CPP_LIB_PATH") or Path(spec.origin).with_name("lib"))
    return next(filter(Path.exists, (folder / "libllama.so", folder / "libllama.dylib")), None)
