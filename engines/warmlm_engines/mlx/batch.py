"""Several rows behind the cache interface of mlx-lm's models, for one forward pass.

Every weight is read once for the whole batch. Only attention is done row by row, each over its own
keys, so no row is padded to another's length, and joining or leaving copies no keys.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, CacheList, KVCache, RotatingKVCache

from warmlm_engines.mlx.row import Row


@dataclass(frozen=True, slots=True)
class _PerRow:
    """Keys, values or masks of unequal lengths. A model that does more than pass them on raises."""

    rows: Sequence[Any]


class _Attention:
    def __init__(self, caches: Sequence[Any]) -> None:
        self._caches = caches

    @property
    def offset(self) -> mx.array:
        return mx.array([cache.offset for cache in self._caches])

    def make_mask(self, *args: Any, **options: Any) -> _PerRow:
        return _PerRow([cache.make_mask(*args, **options) for cache in self._caches])

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[_PerRow, _PerRow]:
        rows = zip(self._caches, _split(keys), _split(values), strict=True)
        all_keys, all_values = zip(*(c.update_and_fetch(k, v) for c, k, v in rows), strict=True)
        return _PerRow(all_keys), _PerRow(all_values)

    def keys_and_values(self) -> tuple[_PerRow, _PerRow]:
        keys, values = zip(*(cache.keys_and_values() for cache in self._caches), strict=True)
        return _PerRow(keys), _PerRow(values)


class _Recurrent(ArraysCache):
    """States have one size whatever the length, so they are stacked."""

    def __init__(self, caches: Sequence[Any]) -> None:
        super().__init__(len(caches[0].cache))
        self._caches = caches
        self.cache: list[Any] = [
            _stack(parts) for parts in zip(*(c.cache for c in caches), strict=True)
        ]

    def __setitem__(self, index: int, state: mx.array) -> None:
        self.cache[index] = state
        # Slices, unlike a split, cost nothing unless a row leaves the batch and evaluates its own.
        for row, cache in enumerate(self._caches):
            cache[index] = state[row : row + 1]


def has_known_caches(row: Row) -> bool:
    return all(type(leaf) in (KVCache, RotatingKVCache, ArraysCache) for leaf in row.leaves)


def batch_caches(rows: Sequence[Row]) -> list[Any]:
    """What to pass to the model. It stays valid until a row is changed in any other way."""
    if len(rows) == 1:
        return rows[0].caches
    return [_view(layer) for layer in zip(*(row.caches for row in rows), strict=True)]


def install_row_attention() -> None:
    """Teach MLX's attention, which all of mlx-lm's models call by name, to take rows."""
    attend = mx.fast.scaled_dot_product_attention
    if not isinstance(attend, partial):
        mx.fast.scaled_dot_product_attention = partial(_attend, attend)


def _attend(
    attend: Callable[..., mx.array], queries: mx.array, keys: Any, values: Any, **options: Any
) -> mx.array:
    if not isinstance(keys, _PerRow):
        return attend(queries, keys, values, **options)
    mask = options.pop("mask", None)
    masks = mask.rows if isinstance(mask, _PerRow) else [mask] * len(keys.rows)
    rows = zip(_split(queries), keys.rows, values.rows, masks, strict=True)
    return mx.concatenate([attend(q, k, v, mask=m, **options) for q, k, v, m in rows])


def _view(caches: Sequence[Any]) -> Any:
    if type(caches[0]) is CacheList:
        return CacheList(*map(_view, zip(*(cache.caches for cache in caches), strict=True)))
    return _Recurrent(caches) if type(caches[0]) is ArraysCache else _Attention(caches)


def _split(batch: mx.array) -> list[mx.array]:
    return list(mx.split(batch, batch.shape[0]))


def _stack(parts: Sequence[mx.array | None]) -> mx.array | None:
    known = next((part for part in parts if part is not None), None)
    if known is None:
        return None
    return mx.concatenate([mx.zeros_like(known) if part is None else part for part in parts])
