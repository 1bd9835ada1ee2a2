"""What the families share. A tower's activations are a grid: rows, columns, and a vector each."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import mlx.core as mx
import numpy as np
from mlx.nn.layers.activations import gelu, gelu_approx
from PIL import Image

from warmlm_engines.mlx.row import Row
from warmlm_engines.mlx.vision.kernels import CpuKernels, GpuKernels
from warmlm_engines.mlx.vision.shape import TowerShape
from warmlm_engines.mlx.vision.tensors import Tensors
from warmlm_engines.pictures import Layout, Tile, on_the_side
from warmlm_engines.protocol import LoadError, Picture
from warmlm_engines.weights import Weights

_ACTIVATIONS = {"gelu_pytorch_tanh": gelu_approx, "gelu": gelu}


class Tower(ABC):
    # For a processor that names none.
    resample: ClassVar[Image.Resampling] = Image.Resampling.BICUBIC

    def __init__(self, projector: Weights, shape: TowerShape, model: Any) -> None:
        self.shape, self.tensors = shape, Tensors.read(projector)
        self._model, self._text = model, projector.shape
        self._vision = projector.metadata["vision_config"]
        self._processor = projector.metadata["processor"]
        # A token's embedding, for its width and type.
        self._token: mx.array = getattr(model, "language_model", model).model.embed_tokens(
            mx.array([0])
        )
        self._on_gpu = mx.default_device() == mx.Device(mx.gpu)
        vectors = (array for array in self.tensors.arrays.values() if array.ndim == 1)
        self._float = max(vectors, key=len).dtype if self._on_gpu else mx.float32

    def load(self) -> None:
        """Until now, passes were built and never run."""
        mx.eval(self.tensors.arrays)
        self.tensors = replace(self.tensors, kernels=GpuKernels() if self._on_gpu else CpuKernels())

    @abstractmethod
    def lay_out(self, picture: Picture, number: int) -> Layout: ...

    def encode(self, tile: Tile) -> mx.array:
        """As outputs by tokens by the text model's width."""
        size = (self.shape.outputs, tile.tokens, self._token.shape[-1])
        return self._settled(self._encode(tile).reshape(size).astype(self._token.dtype))

    def feed(self, row: Row, tile: Tile, start: int, offset: int, encoded: mx.array) -> None:
        """Give a row of `start` tokens a tile's vectors, those from `offset` on."""
        self._call_model(encoded, row.caches)

    @abstractmethod
    def _encode(self, tile: Tile) -> mx.array: ...

    def _call_model(self, encoded: mx.array, caches: list[Any]) -> None:
        # Gemma 4's layers have embeddings of their own, and take those of padding for a picture.
        padding = mx.full(encoded.shape[:2], self._text.get("pad_token_id") or 0)
        self._model(padding, cache=caches, input_embeddings=encoded)

    def _resized(self, image: Image.Image, width: int, height: int) -> Image.Image:
        resample = self._processor.get("resample", self.resample)
        resize = partial(image.resize, (width, height), resample)
        return on_the_side(resize, self.tensors.kernels.meanwhile)

    def _opened(self, picture: Picture) -> Image.Image:
        def unpack() -> Image.Image:
            return Image.frombytes("RGB", (picture.width, picture.height), picture.pixels)

        return on_the_side(unpack, self.tensors.kernels.meanwhile)

    def _patches(self, image: Image.Image) -> mx.array:
        pixels = np.asarray(image, np.float32) / 255
        if self._processor.get("do_normalize", "image_mean" in self._processor):
            pixels -= np.float32(self._processor["image_mean"])
            pixels /= np.float32(self._processor["image_std"])
        return blocks(mx.array(pixels), self.shape.patch).flatten(2)

    def _attend(
        self, queries: mx.array, keys: mx.array, values: mx.array, scale: float
    ) -> mx.array:
        """Each is a grid of heads, and the result a grid of vectors."""
        q, k, v = (part.flatten(0, 1).swapaxes(0, 1) for part in (queries, keys, values))
        results = self.tensors.kernels.attend(q, k, v, scale)
        return results.swapaxes(0, 1).reshape(*queries.shape[:2], -1)

    def _heads(self, x: mx.array) -> mx.array:
        return x.reshape(*x.shape[:2], -1, self._vision.get("head_dim", self.shape.head_size))

    def _activation(self, key: str) -> Callable[[mx.array], mx.array]:
        if (name := self._vision.get(key, "gelu_pytorch_tanh")) not in _ACTIVATIONS:
            raise LoadError(f"the vision tower's activation {name} is not supported")
        return _ACTIVATIONS[name]

    def _settled(self, x: mx.array) -> mx.array:
        return self.tensors.kernels.settled(x)

    def _grid_angles(self, grid: mx.array, theta: float) -> tuple[mx.array, mx.array]:
        """By each patch's row and by its column, for a quarter of a head each."""
        quarter = self._vision.get("head_dim", self.shape.head_size) // 4
        frequencies = theta ** -(mx.arange(quarter, dtype=mx.float32) / quarter)
        rows, columns = (mx.arange(size)[:, None] * frequencies for size in grid.shape[:2])
        size = (*grid.shape[:2], quarter)
        return mx.broadcast_to(rows[:, None], size), mx.broadcast_to(columns, size)


class Rotation:
    """Rotary embedding, which turns each number of a vector's first half with one of its second."""

    def __init__(self, angles: mx.array) -> None:
        self._cos, self._sin = mx.cos(angles), mx.sin(angles)

    def __call__(self, x: mx.array) -> mx.array:
        a, b = mx.split(x, 2, -1)
        halves = (a * self._cos - b * self._sin, b * self._cos + a * self._sin)
        return mx.concatenate([half.astype(x.dtype) for half in halves], -1)


def blocks(grid: mx.array, side: int) -> mx.array:
    """A grid of squares, each with its vectors row by row. What fills no square is left out."""
    rows, columns = grid.shape[0] // side, grid.shape[1] // side
    squares = grid[: rows * side, : columns * side].reshape(rows, side, columns, side, -1)
    return squares.swapaxes(1, 2).flatten(2, 3)
