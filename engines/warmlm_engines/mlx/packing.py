"""Keys and values, kept packed in mlx-lm's own caches.

A vector becomes one row of 32-bit words: its codes, and then its scales. To the cache that is just
a narrower vector, so batching, windows, copies and saving work as they do for floats. A layer's
keys are unpacked for its attention, and only for that long.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import mlx.core as mx

from warmlm_engines.protocol import Unsupported


class Codec(Protocol):
    def pack(self, vectors: mx.array) -> mx.array: ...

    def unpack(self, words: mx.array, like: mx.array) -> mx.array:
        """`like` has the vectors' width and type."""


class Plain:
    def pack(self, vectors: mx.array) -> mx.array:
        return vectors

    def unpack(self, words: mx.array, like: mx.array) -> mx.array:
        return words


@dataclass(frozen=True, slots=True)
class Affine:
    """MLX's own quantisation: a scale and a bias for each group."""

    bits: int
    group_size: int

    def pack(self, vectors: mx.array) -> mx.array:
        if vectors.shape[-1] % self.group_size:
            raise Unsupported(
                f"kv_cache's group_size of {self.group_size} does not divide this model's heads "
                f"of {vectors.shape[-1]}"
            )
        codes, *factors = mx.quantize(vectors.astype(_half(vectors)), self.group_size, self.bits)
        return mx.concatenate([codes, mx.concatenate(factors, -1).view(mx.uint32)], -1)

    def unpack(self, words: mx.array, like: mx.array) -> mx.array:
        size = like.shape[-1] * self.bits // 32
        scales, biases = mx.split(mx.contiguous(words[..., size:]).view(_half(like)), 2, -1)
        vectors = mx.dequantize(words[..., :size], scales, biases, self.group_size, self.bits)
        return vectors.astype(like.dtype)


class PackedCache:
    """What a model sees of a cache that holds packed vectors."""

    def __init__(self, cache: Any, keys: Codec, values: Codec) -> None:
        self._cache, self._keys, self._values = cache, keys, values

    @property
    def offset(self) -> int:
        return int(self._cache.offset)

    def make_mask(self, *args: Any, **options: Any) -> Any:
        return self._cache.make_mask(*args, **options)

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[mx.array, mx.array]:
        words = self._cache.update_and_fetch(self._keys.pack(keys), self._values.pack(values))
        return self._keys.unpack(words[0], keys), self._values.unpack(words[1], values)

    def unpacked(self, words: Sequence[mx.array], like: mx.array) -> list[mx.array]:
        return [self._keys.unpack(words[0], like), self._values.unpack(words[1], like)]


def _half(vectors: mx.array) -> mx.Dtype:
    return mx.bfloat16 if vectors.dtype == mx.bfloat16 else mx.float16
