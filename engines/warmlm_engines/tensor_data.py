"""A stored tensor's values. They are read, not mapped, so that they leave memory when dropped."""

import math

import gguf
import numpy as np

from warmlm_engines.protocol import LoadError
from warmlm_engines.sampling import Floats
from warmlm_engines.weights import Stored

# Widening more at a time would take more memory than the largest tensor itself.
ROWS_AT_ONCE = 1024


def read_rows(tensor: Stored, start: int = 0, count: int | None = None) -> Floats:
    """Rows from `start` on, widened to float32. A vector is a column."""
    rows = tensor.shape[0] - start if count is None else min(count, tensor.shape[0] - start)
    try:
        kind = gguf.GGMLQuantizationType[tensor.type]
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        row_bytes = math.prod(tensor.shape[1:]) // block * block_bytes
        offset = tensor.offset + start * row_bytes
        data = np.fromfile(tensor.file, np.uint8, rows * row_bytes, offset=offset)
        if len(data) < rows * row_bytes:
            raise LoadError(f"{tensor.file} is cut short")
        return np.asarray(gguf.dequantize(data.reshape(rows, row_bytes), kind), np.float32)
    except (KeyError, NotImplementedError) as error:
        raise LoadError(f"{tensor.file} has tensors of the type {tensor.type}") from error
    except OSError as error:
        raise LoadError(f"cannot read {tensor.file}: {error.strerror}") from error
