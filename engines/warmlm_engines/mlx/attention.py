"""MLX's attention, which all of mlx-lm's models call by name, taught to take a batch's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import mlx.core as mx

from warmlm_engines.mlx.cuda_attention import attend_on_cuda
from warmlm_engines.mlx.device import is_on_cuda
from warmlm_engines.mlx.memory import FUSED_ON_CUDA
from warmlm_engines.mlx.stack import Lengths


@dataclass(frozen=True, slots=True)
class PerRow:
    """Keys, values or masks of unequal lengths. A model that does more than pass them on raises."""

    rows: Sequence[Any]


@dataclass(frozen=True, slots=True)
class Stacked:
    """Keys or values that are padded at their ends, for one query a row."""

    padded: mx.array
    lengths: Lengths

    @property
    def rows(self) -> list[mx.array]:
        return [self.padded[n : n + 1, :, :length] for n, length in enumerate(self.lengths.each)]


class RowAttention:
    def __init__(self, fused: Callable[..., mx.array], *, on_cuda: bool) -> None:
        self.fused, self._on_cuda = fused, on_cuda
        self._attend = partial(attend_on_cuda, fused) if on_cuda else fused

    def __call__(self, queries: mx.array, keys: Any, values: Any, **options: Any) -> mx.array:
        if not isinstance(keys, PerRow | Stacked):
            return self._attend(queries, keys, values, **options)
        mask = options.pop("mask", None)
        masks = mask.rows if isinstance(mask, PerRow) else [mask] * len(queries)
        if isinstance(keys, Stacked) and all(own is None for own in masks):
            attend, lengths = partial(self.fused, **options), keys.lengths
            if lengths.are_equal or not self._on_cuda:
                used = (part.padded[:, :, : lengths.longest] for part in (keys, values))
                return attend(queries, *used, mask=lengths.visible)
            if options.get("sinks") is None and _can_fold(queries, keys.padded):
                folded = queries.reshape(*keys.padded.shape[:2], -1, queries.shape[-1])
                bias = lengths.bias(keys.padded.shape[2], queries.dtype)
                output = attend(folded, keys.padded, values.padded, mask=bias)
                return output.reshape(*queries.shape[:-1], -1)
        rows = zip(mx.split(queries, len(queries)), keys.rows, values.rows, masks, strict=True)
        return mx.concatenate([self._attend(q, k, v, mask=m, **options) for q, k, v, m in rows])


def install_row_attention() -> None:
    if not isinstance(fused := mx.fast.scaled_dot_product_attention, RowAttention):
        setattr(mx.fast, "scaled_dot_product_attention", RowAttention(fused, on_cuda=is_on_cuda()))  # noqa: B010


def _can_fold(queries: mx.array, keys: mx.array) -> bool:
    """CUDA has no kernel for one query with a mask, so the heads that share keys pose as queries.

    With the padding left on, the shape and its plan last for a block of tokens.
    """
    is_fused = queries.shape[1] > keys.shape[1] and queries.shape[-1] in FUSED_ON_CUDA
    return is_fused or queries.dtype == mx.float32
