"""A checkpoint's tower, and the tiles that it encoded last."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx

from warmlm_engines.backend import Run
from warmlm_engines.mlx.row import Row
from warmlm_engines.mlx.vision.gemma3 import Gemma3
from warmlm_engines.mlx.vision.gemma4 import Gemma4, Gemma4Unified
from warmlm_engines.mlx.vision.idefics3 import Idefics3
from warmlm_engines.mlx.vision.qwen3 import Qwen3
from warmlm_engines.mlx.vision.shape import read_shape
from warmlm_engines.mlx.vision.tower import Tower
from warmlm_engines.pictures import Tile
from warmlm_engines.protocol import LoadError, ModelSpec, Picture

_TOWERS: Mapping[str, type[Tower]] = {
    **dict.fromkeys(("idefics3", "smolvlm"), Idefics3),
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), Qwen3),
    "gemma3": Gemma3,
    "gemma4": Gemma4,
    "gemma4_unified": Gemma4Unified,
}


class Projector:
    def __init__(self, model: Any, spec: ModelSpec, blank: Row) -> None:
        """A pass for `blank` is built and never run, to find what is missing or does not fit."""
        weights = spec.recipe.projector
        assert weights
        try:
            shape = read_shape(weights, spec.picture_tokens)
            self.tower = tower = _TOWERS[weights.architecture](weights, shape, model)
            layout = tower.lay_out(Picture(1, 1, b"", zlib.compress(bytes(3))), 0)
            tile = next(part for part in layout if isinstance(part, Tile))
            tower.feed(blank, tile, 0, 0, tower.encode(tile))
            tower.load()
        except (LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
            raise LoadError(f"the vision tower does not fit config.json: {error!r}") from error
        self._room = shape.kept_tokens(spec.parallel, spec.kv_tokens)
        # By digest and place, in order of use with the most recent last.
        self._encoded: dict[tuple[bytes, int], mx.array] = {}

    def encode(self, tile: Tile, meanwhile: Callable[[], None] | None = None) -> mx.array:
        key = (tile.picture.digest, tile.place)
        if (encoded := self._encoded.pop(key, None)) is None:
            self._make_room(tile.tokens)
            self.tower.tensors.kernels.meanwhile = meanwhile
            encoded = self.tower.encode(tile)
            self.tower.tensors.kernels.meanwhile = None
        self._encoded[key] = encoded
        return encoded

    def feed(self, row: Row, run: Run) -> None:
        assert run.tile
        offset = run.tile_offset
        part = self.encode(run.tile)[:, offset : offset + len(run.tokens)]
        self.tower.feed(row, run.tile, run.start, offset, part)

    def _make_room(self, tokens: int) -> None:
        tokens += sum(encoded.shape[1] for encoded in self._encoded.values())
        while self._encoded and tokens > self._room:
            tokens -= self._encoded.pop(next(iter(self._encoded))).shape[1]
