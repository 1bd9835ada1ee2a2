"""Attention on CUDA in a few fixed shapes, since cuDNN takes longer to plan for a new one than a
whole pass takes to run. Metal's kernels take any shape, and are left alone.
"""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from warmlm_engines.mlx.memory import FUSED_ON_CUDA

# Up to this size, plain products need no plan. In float32, which cuDNN does not take, their scores
# are as exact as its own.
_FEW_QUERIES, _FEW_KEYS = 128, 4096
_BLOCK = 1024


def attend_on_cuda(
    fused: Callable[..., mx.array],
    queries: mx.array,
    keys: mx.array,
    values: mx.array,
    mask: Any = None,
    **options: Any,
) -> mx.array:
    count, cells = queries.shape[2], keys.shape[2]
    if 1 < count <= _FEW_QUERIES and cells <= _FEW_KEYS:
        wide = (part.astype(mx.float32) for part in (queries, keys, values))
        return fused(*wide, mask=mask, **options).astype(queries.dtype)
    is_planned = count > 1 and queries.itemsize == 2 and queries.shape[-1] in FUSED_ON_CUDA
    if not (is_planned and _can_pad(mask, count)):
        return fused(queries, keys, values, mask=mask, **options)

    added = -cells % _BLOCK
    if isinstance(mask, str) and count > _FEW_QUERIES:
        # A causal mask is aligned at the end: only the queries added there see the added keys.
        before, after = -(count + added) % _BLOCK, added
    else:
        before, after = 0, -count % (_FEW_QUERIES if count <= _FEW_QUERIES else _BLOCK)
        if not isinstance(mask, mx.array):
            last = mx.arange(cells - count, cells) if mask else mx.full(count, cells)
            mask = mx.arange(cells) <= last[:, None]
        mask = mx.pad(mx.pad(mask, [(0, 0), (0, added)]), [(0, after), (0, 0)], "constant", True)
    padded = _padded(queries, before, after), _padded(keys, 0, added), _padded(values, 0, added)
    return fused(*padded, mask=mask, **options)[:, :, before : before + count]


def _can_pad(mask: Any, queries: int) -> bool:
    """Many queries without a mask are a picture's, for which one would be too large."""
    if isinstance(mask, mx.array):
        return mask.dtype == mx.bool_ and mask.ndim == 2 and len(mask) == queries
    return mask is not None or queries <= _FEW_QUERIES


def _padded(part: mx.array, before: int, after: int) -> mx.array:
    """Always a copy, because a plan also depends on strides."""
    return mx.pad(part, [(0, 0), (0, 0), (before, after), (0, 0)])
