"""Gemma 3: a picture is squeezed into one square, whose tokens attend to each other."""

import mlx.core as mx
from PIL import Image

from warmlm_engines.mlx.cache_views import Bidirectional
from warmlm_engines.mlx.row import Row
from warmlm_engines.mlx.vision.siglip import Siglip
from warmlm_engines.mlx.vision.tower import blocks
from warmlm_engines.pictures import Layout, Tile
from warmlm_engines.protocol import Picture, Span


class Gemma3(Siglip):
    resample = Image.Resampling.BILINEAR

    def lay_out(self, picture: Picture, number: int) -> Layout:
        tile = Tile(picture, number, 0, self.shape.tile_tokens, is_whole=True)
        return [Span("\n\n<start_of_image>"), tile, Span("<end_of_image>\n\n")]

    def feed(self, row: Row, tile: Tile, start: int, offset: int, encoded: mx.array) -> None:
        self._call_model(encoded, [Bidirectional(c, in_full_layers=True) for c in row.caches])

    def _encode(self, tile: Tile) -> mx.array:
        side, projector = self._vision["image_size"], self.tensors["multi_modal_projector"]
        x = self._features(self._resized(self._opened(tile.picture), side, side))
        x = blocks(x.astype(mx.float32), self.shape.merge).mean(2)
        scale = 1 + projector["mm_soft_emb_norm"].array().astype(mx.float32)
        matrix = projector.array("mm_input_projection_weight").T
        x = self.tensors.kernels.product(mx.fast.rms_norm(x, scale, self._eps), matrix)
        # mlx-lm multiplies all of its input by this, which is meant for text alone.
        return x / mx.array(x.shape[-1] ** 0.5, mx.bfloat16)
