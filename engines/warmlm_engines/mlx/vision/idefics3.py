"""Idefics3 and SmolVLM: a picture is cut into squares, and followed by the whole as one more."""

import math
from functools import lru_cache
from itertools import count
from typing import Any

import mlx.core as mx
from PIL import Image

from warmlm_engines.mlx.vision.shape import TowerShape, idefics3_splits
from warmlm_engines.mlx.vision.siglip import Siglip
from warmlm_engines.mlx.vision.tower import blocks
from warmlm_engines.pictures import Layout, Tile
from warmlm_engines.protocol import Picture, Span
from warmlm_engines.weights import Weights

_MARKER = "<fake_token_around_image>"


class Idefics3(Siglip):
    resample = Image.Resampling.LANCZOS

    def __init__(self, projector: Weights, shape: TowerShape, model: Any) -> None:
        super().__init__(projector, shape, model)
        self._side: int = self._processor["max_image_size"]["longest_edge"]
        # A picture's tiles come a step at a time, and a step has two prompts as a rule.
        self._stretched = lru_cache(2)(self._stretch)

    def lay_out(self, picture: Picture, number: int) -> Layout:
        columns, rows = self._grid(self._size(picture))
        rows = rows if rows * columns > 1 else 0
        tiles = (Tile(picture, number, place, self.shape.tile_tokens) for place in count())
        layout: list[Span | Tile] = []
        for row in range(1, rows + 1):
            for column in range(1, columns + 1):
                layout += [Span(f"{_MARKER}<row_{row}_col_{column}>"), next(tiles)]
            layout.append(Span("\n" if row < rows else "\n\n"))
        return [*layout, Span(f"{_MARKER}<global-img>"), next(tiles), Span(_MARKER)]

    def _encode(self, tile: Tile) -> mx.array:
        image, side = self._stretched(tile.picture), self._side
        row, column = divmod(tile.place, image.width // side)
        if row * side < image.height:
            image = image.crop((column * side, row * side, (column + 1) * side, (row + 1) * side))
        features = self._features(self._resized(image, side, side))
        merged = blocks(features, self.shape.merge).flatten(2)
        return self.tensors["connector.modality_projection.proj"].linear(merged)

    def _stretch(self, picture: Picture) -> Image.Image:
        """To whole tiles, in two steps as it was in training."""
        size = self._size(picture)
        columns, rows = self._grid(size)
        image = self._resized(self._opened(picture), *size)
        return self._resized(image, columns * self._side, rows * self._side)

    def _size(self, picture: Picture) -> tuple[int, int]:
        """The largest in its own proportions whose tiles are few enough."""
        longest = min(4096, self._processor["size"]["longest_edge"])
        for splits in range(idefics3_splits(self._processor), 1, -1):
            size = _scaled(picture, min(longest, splits * self._side))
            tiles = math.prod(self._grid(size)) + 1
            if tiles * self.shape.tile_tokens <= self.shape.picture_tokens:
                return size
        return self._side, self._side

    def _grid(self, size: tuple[int, int]) -> tuple[int, int]:
        """Columns and rows."""
        longer = math.ceil(max(size) / self._side)
        shorter = math.ceil(_other_side(*size, longer * self._side) / self._side)
        return (longer, shorter) if size[0] >= size[1] else (shorter, longer)


def _scaled(picture: Picture, longer: int) -> tuple[int, int]:
    shorter = _other_side(picture.width, picture.height, longer)
    shorter += shorter % 2
    return (longer, shorter) if picture.width >= picture.height else (shorter, longer)


def _other_side(width: int, height: int, longer: int) -> int:
    ratio = width / height
    return max(1, int(longer / ratio if width >= height else longer * ratio))
