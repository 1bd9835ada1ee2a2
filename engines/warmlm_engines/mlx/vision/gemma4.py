"""Gemma 4: one tile in the picture's proportions, which fills a budget of tokens."""

import math

import mlx.core as mx

from warmlm_engines.mlx.cache_views import Bidirectional
from warmlm_engines.mlx.row import Row
from warmlm_engines.mlx.vision.tensors import Tensors
from warmlm_engines.mlx.vision.tower import Rotation, Tower, blocks
from warmlm_engines.pictures import Layout, Tile
from warmlm_engines.protocol import Picture, Span


class Gemma4(Tower):
    def lay_out(self, picture: Picture, number: int) -> Layout:
        tile = Tile(picture, number, 0, math.prod(self._grid(picture)), self.shape.is_whole)
        return [Span("<|image>"), tile, Span("<image|>")]

    def feed(self, row: Row, tile: Tile, start: int, offset: int, encoded: mx.array) -> None:
        mutual = [Bidirectional(cache, in_full_layers=False) for cache in row.caches]
        self._call_model(encoded, mutual if tile.is_whole else row.caches)

    def _encode(self, tile: Tile) -> mx.array:
        side = self.shape.patch * self.shape.merge
        columns, rows = self._grid(tile.picture)
        image = self._resized(self._opened(tile.picture), columns * side, rows * side)
        x = self._norm(self._features(self._patches(image))).astype(self._float)
        x = self.tensors["embed_vision.embedding_projection"].linear(x)
        # mlx-lm multiplies all of its input by this, which is meant for text alone.
        return x.astype(mx.float32) / mx.array(x.shape[-1] ** 0.5, self._token.dtype)

    def _features(self, patches: mx.array) -> mx.array:
        embedder = self.tensors["patch_embedder"]
        table = embedder.array("position_embedding_table")
        x = embedder["input_proj"].linear((2 * patches - 1).astype(self._float))
        x += table[0, : x.shape[1]] + table[1, : x.shape[0], None]
        theta = (self._vision.get("rope_parameters") or {}).get("rope_theta", 100.0)
        by_row, by_column = self._grid_angles(x, theta)
        rotation = Rotation(mx.stack([by_column, by_row], 2)[:, :, None])
        for number in range(self.shape.layers):
            x = self._settled(self._layer(self.tensors[f"encoder.layers.{number}"], x, rotation))
        # This can exceed float16.
        x = blocks(x.astype(mx.float32), self.shape.merge).mean(2) * math.sqrt(self.shape.width)
        if self._vision.get("standardize"):
            x = (x - self.tensors.array("std_bias")) * self.tensors.array("std_scale")
        return x

    def _layer(self, layer: Tensors, x: mx.array, rotation: Rotation) -> mx.array:
        attention, mlp = layer["self_attn"], layer["mlp"]
        h = self._norm(x, layer["input_layernorm"])
        q, k, v = (self._heads(self._clipped(attention[f"{part}_proj"], h)) for part in "qkv")
        # Each half of a head turns by itself.
        q, k = (
            rotation(mx.unflatten(self._norm(part, attention[norm]), -1, (2, -1))).flatten(-2)
            for part, norm in ((q, "q_norm"), (k, "k_norm"))
        )
        h = self._clipped(attention["o_proj"], self._attend(q, k, self._norm(v), 1.0))
        x += self._norm(h, layer["post_attention_layernorm"])
        h = self._norm(x, layer["pre_feedforward_layernorm"])
        gate = self._activation("hidden_activation")(self._clipped(mlp["gate_proj"], h))
        h = self._clipped(mlp["down_proj"], gate * self._clipped(mlp["up_proj"], h))
        return x + self._norm(h, layer["post_feedforward_layernorm"])

    def _clipped(self, module: Tensors, x: mx.array) -> mx.array:
        if not self._vision.get("use_clipped_linears"):
            return module["linear"].linear(x)
        return _clip(module["linear"].linear(_clip(x, module, "input")), module, "output")

    def _norm(self, x: mx.array, module: Tensors | None = None) -> mx.array:
        scale = module.array() if module else None
        return mx.fast.rms_norm(x, scale, self._vision.get("rms_norm_eps", 1e-6))

    def _grid(self, picture: Picture) -> tuple[int, int]:
        """Columns and rows of tokens."""
        most, side = self.shape.tile_tokens, self.shape.patch * self.shape.merge
        sizes = (picture.width, picture.height)
        scale = math.sqrt(most * side**2 / math.prod(sizes))
        columns, rows = (min(most, max(1, math.floor(scale * size / side))) for size in sizes)
        return columns, rows


class Gemma4Unified(Gemma4):
    """It has no encoder: a token is made from its own pixels alone."""

    def _features(self, patches: mx.array) -> mx.array:
        embedder, eps = self.tensors["vision_embedder"], 1e-5
        x = embedder["patch_ln1"].layer_norm(patches.astype(self._float), eps)
        x = embedder["patch_ln2"].layer_norm(embedder["patch_dense"].linear(x), eps)
        table = embedder.array("pos_embedding")
        x += table[: x.shape[1], 0] + table[: x.shape[0], 1:]
        return embedder["pos_norm"].layer_norm(x, eps)


def _clip(x: mx.array, module: Tensors, side: str) -> mx.array:
    return mx.clip(x, *(module.array(f"{side}_{end}").astype(x.dtype) for end in ("min", "max")))
