"""TurboQuant (Zandieh et al., 2025), in its form that minimises the squared error.

After a random rotation, every coordinate of a unit vector has the same known distribution, so one
fixed codebook is the best for all of them. A head's channels are quantised in two halves, and the
half with the larger spread gets one bit more. Beyond the paper, each channel's mean is taken off
first. Spread and mean come from a sample that the model reads as it loads.
"""

from functools import cache

import mlx.core as mx
import numpy as np

from warmlm_engines.protocol import Unsupported
from warmlm_engines.sampling import Floats

_WORD = 32
_GRID_POINTS, _ROUNDS = 20_001, 300


@cache
def codebook(bits: int, width: int) -> Floats:
    """Lloyd and Max's levels for one coordinate of a random unit vector."""
    grid = np.linspace(-1, 1, _GRID_POINTS) * min(1, 6 / width**0.5)
    density = (1 - grid**2) ** ((width - 3) / 2)
    levels = np.linspace(-2, 2, 2**bits) / width**0.5
    for _ in range(_ROUNDS):
        cells = np.searchsorted((levels[1:] + levels[:-1]) / 2, grid)
        levels = np.bincount(cells, density * grid) / np.bincount(cells, density)
    return np.asarray(levels, np.float32)


@cache
def _rotation(width: int) -> Floats:
    basis, triangle = np.linalg.qr(np.random.default_rng(width).normal(size=(width, width)))
    return np.asarray(basis * np.sign(triangle.diagonal()), np.float32)


class Turbo:
    def __init__(self, lesser_bits: int, sample: Floats) -> None:
        """`sample` is heads by tokens by channels."""
        width = sample.shape[-1]
        if width % (2 * _WORD):
            raise Unsupported(f"TurboQuant needs heads of a multiple of 64, and these have {width}")
        self._half, self._bits = width // 2, (lesser_bits + 1, lesser_bits)
        self._levels = [mx.array(codebook(bits, self._half)) for bits in self._bits]
        self.mean = sample.mean(1, keepdims=True).astype(np.float16).astype(np.float32)
        self.order = np.argsort(-sample.var(1), kind="stable")
        # For each head, one orthogonal matrix that sorts its channels and rotates both halves.
        both = np.kron(np.eye(2, dtype=np.float32), _rotation(self._half))
        self._turn, self._mean = mx.array(both[np.argsort(self.order)]), mx.array(self.mean)

    def pack(self, vectors: mx.array) -> mx.array:
        halves = mx.split((vectors.astype(mx.float32) - self._mean) @ self._turn, 2, -1)
        words, scales = [], []
        for half, levels, bits in zip(halves, self._levels, self._bits, strict=True):
            norm = mx.linalg.norm(half, axis=-1, keepdims=True)
            edges = (levels[1:] + levels[:-1]) / 2
            codes = (half[..., None] > edges * norm[..., None]).sum(-1).astype(mx.uint32)
            # This keeps the vector's length, which rounding to the levels would shorten.
            scales.append(norm / mx.linalg.norm(levels[codes], axis=-1, keepdims=True))
            stream = (codes[..., None] >> mx.arange(bits, dtype=mx.uint32)) & 1
            places = mx.arange(_WORD, dtype=mx.uint32)
            words.append((stream.reshape(*half.shape[:-1], -1, _WORD) << places).sum(-1))
        factors = mx.concatenate(scales, -1).astype(mx.bfloat16).view(mx.uint32)
        return mx.concatenate([*words, factors], -1)

    def unpack(self, words: mx.array, like: mx.array) -> mx.array:
        first = self._half * self._bits[0] // _WORD
        scales = mx.split(mx.contiguous(words[..., -1:]).view(mx.bfloat16), 2, -1)
        ones = mx.ones((*words.shape[:-1], self._half // _WORD), mx.float16)
        halves = []
        for part, levels, bits, scale in zip(
            (words[..., :first], words[..., first:-1]),
            self._levels,
            self._bits,
            scales,
            strict=True,
        ):
            # With a scale of 1, MLX's own kernel just takes the codes out of their words.
            codes = mx.dequantize(part, ones, mx.zeros_like(ones), _WORD, bits)
            halves.append(levels[codes.astype(mx.uint8)] * scale)
        vectors = mx.concatenate(halves, -1) @ self._turn.swapaxes(1, 2) + self._mean
        return vectors.astype(like.dtype)
