"""Qwen3-VL and Qwen3.5: one tile of about the picture's own size, at positions in three axes."""

import math
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.nn.layers.activations import gelu
from mlx_lm.models.cache import ArraysCache

from warmlm_engines.mlx.row import Row, Shift
from warmlm_engines.mlx.vision.shape import qwen3_pixels
from warmlm_engines.mlx.vision.tensors import Tensors
from warmlm_engines.mlx.vision.tower import Rotation, Tower, blocks
from warmlm_engines.pictures import Layout, Tile
from warmlm_engines.protocol import Picture, Span

_EPS = 1e-6


class Qwen3(Tower):
    def lay_out(self, picture: Picture, number: int) -> Layout:
        tile = Tile(picture, number, 0, math.prod(self._grid(picture)))
        return [Span("<|vision_start|>"), tile, Span("<|vision_end|>")]

    def feed(self, row: Row, tile: Tile, start: int, offset: int, encoded: mx.array) -> None:
        """Each output but the first is added to what one of the first layers made (DeepStack)."""
        (columns, rows), count = self._grid(tile.picture), encoded.shape[1]
        places = np.arange(offset, offset + count, dtype=np.int32)
        axes = np.stack([0 * places, places // columns, places % columns])
        positions = mx.array(axes + (start - offset - row.lag))
        x = encoded[:1]
        for number, (layer, cache) in enumerate(zip(self._model.layers, row.caches, strict=True)):
            if type(cache) is ArraysCache:
                x = layer(x, None, cache)
            else:
                rope = layer.self_attn.rope
                layer.self_attn["rope"] = partial(_rotate, rope, positions, self._axes(rope.dims))
                try:
                    x = layer(x, "causal", cache)
                finally:
                    layer.self_attn["rope"] = rope
            if number + 1 < len(encoded):
                x += encoded[number + 1]
        if offset + count == tile.tokens:
            row.set_shifts([*row.shifts, Shift(start + count, tile.tokens - max(rows, columns))])

    def _encode(self, tile: Tile) -> mx.array:
        side, activation = self.shape.patch * self.shape.merge, self._activation("hidden_act")
        columns, rows = self._grid(tile.picture)
        image = self._resized(self._opened(tile.picture), columns * side, rows * side)
        x = self.tensors["patch_embed.proj"].convolve(self._patches(image))
        x = self._settled((x + self._positions(x)).astype(self._float))
        theta = (self._vision.get("rope_parameters") or {}).get("rope_theta", 10_000.0)
        rotation = Rotation(mx.concatenate(list(self._grid_angles(x, theta)), -1)[:, :, None])
        taps, stacked = self._vision.get("deepstack_visual_indexes") or [], []
        for number in range(self.shape.layers):
            block = self.tensors[f"blocks.{number}"]
            h = block["attn.qkv"].linear(block["norm1"].layer_norm(x, _EPS))
            q, k, v = map(self._heads, mx.split(h, 3, -1))
            h = self._attend(rotation(q), rotation(k), v, q.shape[-1] ** -0.5)
            x += block["attn.proj"].linear(h)
            h = activation(block["mlp.linear_fc1"].linear(block["norm2"].layer_norm(x, _EPS)))
            x = self._settled(x + block["mlp.linear_fc2"].linear(h))
            if number in taps:
                merger = self.tensors[f"deepstack_merger_list.{taps.index(number)}"]
                h = merger["norm"].layer_norm(self._merged(x), _EPS)
                stacked.append(self._settled(_project(merger, h)))
        merger = self.tensors["merger"]
        last = _project(merger, self._merged(merger["norm"].layer_norm(x, _EPS)))
        return mx.stack([last, *stacked])

    def _merged(self, x: mx.array) -> mx.array:
        return blocks(x, self.shape.merge).flatten(2)

    def _positions(self, grid: mx.array) -> mx.array:
        """A learnt square of embeddings, stretched to the grid."""
        table = self.tensors["pos_embed"].table(grid)
        side = math.isqrt(len(table))
        down, across = (
            mx.maximum(0, 1 - mx.abs(mx.linspace(0, side - 1, size)[:, None] - mx.arange(side)))
            for size in grid.shape[:2]
        )
        return across @ (down @ table.reshape(side, -1)).reshape(len(down), side, -1)

    def _grid(self, picture: Picture) -> tuple[int, int]:
        """Columns and rows of tokens."""
        sizes, side = (picture.width, picture.height), self.shape.patch * self.shape.merge
        area, most = math.prod(sizes), self.shape.tile_tokens
        columns, rows = (round(size / side) for size in sizes)
        if columns * rows * side**2 < (least := qwen3_pixels(self._processor)[0]):
            columns, rows = (math.ceil(size * math.sqrt(least / area) / side) for size in sizes)
        if columns * rows > most:
            excess = math.sqrt(area / (most * side**2))
            columns, rows = (min(most, max(1, math.floor(size / excess / side))) for size in sizes)
        return columns, rows

    def _axes(self, rotated: int) -> np.ndarray:
        """Which of time, row and column turns each number of a head. They take turns."""
        rope = self._text.get("rope_parameters") or self._text["rope_scaling"]
        pairs = np.arange(rotated // 2)
        half = np.where(pairs // 3 < np.array(rope["mrope_section"])[pairs % 3], pairs % 3, 0)
        return np.tile(half, 2)


def _project(merger: Tensors, x: mx.array) -> mx.array:
    return merger["linear_fc2"].linear(gelu(merger["linear_fc1"].linear(x)))


def _rotate(rope: Any, positions: mx.array, axes: np.ndarray, x: mx.array, offset: int) -> mx.array:
    """M-RoPE out of the model's own RoPE, which takes a position for each sequence of a batch."""
    axis = mx.array(np.pad(axes, (0, x.shape[-1] - len(axes))))
    by_time, by_row, by_column = (rope(x.swapaxes(0, 2), offset=each) for each in positions)
    return mx.where(axis == 0, by_time, mx.where(axis == 1, by_row, by_column)).swapaxes(0, 2)
