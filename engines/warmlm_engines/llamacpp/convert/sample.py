"""Telling a checkpoint from another whose files have the same names, sizes and dates.

Archives and container images fix those dates, and a checksum would take as long as converting.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from warmlm_engines.weights import Weights

_MOST_TENSORS = 1024
_BYTES_OF_EACH = 256


def sample_of(weights: Weights) -> bytes:
    """A digest of a few numbers from the middle of each tensor."""
    tensors, digest = list(weights.tensors.values()), hashlib.sha256()
    for tensor in tensors[:: 1 + len(tensors) // _MOST_TENSORS]:
        with tensor.file.open("rb", buffering=0) as file:
            digest.update(os.pread(file.fileno(), _BYTES_OF_EACH, tensor.offset + tensor.size // 2))
    return f"v1 {digest.hexdigest()}".encode()


def is_of_another(converted: Path, sample: bytes) -> bool:
    """A file with no sample beside it, or with one of another version, is trusted."""
    with suppress(OSError):
        noted = converted.with_suffix(".sample").read_bytes()
        return noted.startswith(b"v1 ") and noted != sample
    return False


def note_sample(converted: Path, sample: bytes) -> None:
    with suppress(OSError):
        if not (note := converted.with_suffix(".sample")).exists() or note.read_bytes() != sample:
            note.write_bytes(sample)
