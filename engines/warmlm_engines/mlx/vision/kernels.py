"""A tower's heavy operations, for the device at hand."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

from warmlm_engines.mlx.memory import FUSED_ON_METAL
from warmlm_engines.mlx.vision.shape import unfused_queries


class Kernels:
    """These only build a pass. Those for a device also run it, a piece at a time."""

    # Other work for this thread, between the pieces.
    meanwhile: Callable[[], None] | None = None

    def settled(self, x: mx.array) -> mx.array:
        return x

    def product(self, x: mx.array, matrix: mx.array) -> mx.array:
        """The matrix is outputs by inputs."""
        return x @ matrix.T

    def packed_product(self, x: mx.array, *parts: Any, **packing: Any) -> mx.array:
        return mx.quantized_matmul(x, *parts, **packing)

    def attend(self, q: mx.array, k: mx.array, v: mx.array, scale: float) -> mx.array:
        """Each is heads by patches by a head's size."""
        return mx.fast.scaled_dot_product_attention(q[None], k[None], v[None], scale=scale)[0]

    def _give_way(self) -> None:
        if self.meanwhile:
            self.meanwhile()


class GpuKernels(Kernels):
    def settled(self, x: mx.array) -> mx.array:
        """Computed now, so that the temporaries behind it are freed before the next are made."""
        mx.eval(x)
        self._give_way()
        return x

    def attend(self, q: mx.array, k: mx.array, v: mx.array, scale: float) -> mx.array:
        mx.eval(q, k, v)
        heads, patches, size = q.shape
        whole, step = super().attend, unfused_queries(heads, patches)
        if mx.metal.is_available() and size in FUSED_ON_METAL:
            return whole(q, k, v, scale)
        firsts = range(0, patches, step)
        return mx.concatenate(
            [self.settled(whole(q[:, n : n + step], k, v, scale)) for n in firsts], 1
        )


class CpuKernels(Kernels):
    """In float32 through numpy, whose BLAS is dozens of times as fast as that of MLX for Linux."""

    def settled(self, x: mx.array) -> mx.array:
        mx.eval(x)
        return x

    def product(self, x: mx.array, matrix: mx.array) -> mx.array:
        rows = _floats(x).reshape(-1, x.shape[-1]) @ _floats(matrix).T
        self._give_way()
        return mx.array(rows).reshape(*x.shape[:-1], -1)

    def packed_product(self, x: mx.array, *parts: Any, **packing: Any) -> mx.array:
        return self.product(x, mx.dequantize(*parts, **packing))

    def attend(self, q: mx.array, k: mx.array, v: mx.array, scale: float) -> mx.array:
        queries, keys, values = _floats(q * scale), _floats(k).swapaxes(1, 2), _floats(v)
        results, step = np.empty_like(queries), unfused_queries(*q.shape[:2])
        for first in range(0, q.shape[1], step):
            scores = queries[:, first : first + step] @ keys
            scores -= scores.max(-1, keepdims=True)
            total = np.exp(scores, out=scores).sum(-1, keepdims=True)
            results[:, first : first + step] = scores @ values / total
            self._give_way()
        return mx.array(results)


def _floats(x: mx.array) -> np.ndarray:
    return np.asarray(x.astype(mx.float32))
