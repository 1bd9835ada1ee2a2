"""Feeding tiles to a context, each in passes of its own."""

import ctypes
from collections.abc import Callable

import llama_cpp
import numpy as np

from warmlm_engines.backend import Run
from warmlm_engines.llamacpp.vision.positions import Positions
from warmlm_engines.llamacpp.vision.projector import EncodedTile, MtmdProjector
from warmlm_engines.pictures import Layout, PictureError, Tile
from warmlm_engines.protocol import Picture


class TileFeeder:
    def __init__(
        self, projector: MtmdProjector, context: llama_cpp.llama_context_p, positions: Positions
    ) -> None:
        self._projector, self._context, self._positions = projector, context, positions
        self._most = llama_cpp.llama_n_ubatch(context)
        self._batch = llama_cpp.llama_batch_init(self._most, 0, 1)
        self._batch.token = None
        # By slot: a tile that is encoded, and not yet fed to its end.
        self._begun: dict[int, EncodedTile] = {}

    def lay_out(self, picture: Picture, number: int) -> Layout:
        layout = self._projector.lay_out(picture, number)
        for piece in layout:
            # llama.cpp would abort.
            if isinstance(piece, Tile) and piece.is_whole and piece.tokens > self._most:
                raise PictureError(f"a picture of this shape needs batch_tokens of {piece.tokens}")
        return layout

    def encode(self, run: Run, meanwhile: Callable[[], None] | None = None) -> None:
        assert run.tile
        position, held = self._positions.of(run.slot, run.start), self._begun.get(run.slot)
        if not (held and held.tile is run.tile and held.position == position):
            self._begun[run.slot] = self._projector.encode(run.slot, run.tile, position, meanwhile)

    def feed(self, run: Run) -> int:
        """Returns llama.cpp's error code."""
        assert run.tile
        slot, start, end = run.slot, run.tile_offset, run.tile_offset + len(run.tokens)
        if not start:
            self.encode(run)
        encoded = self._begun[slot]
        if end == run.tile.tokens:
            self._positions.set(slot, run.start + len(run.tokens), encoded.next_position)
            del self._begun[slot]

        batch, embeddings = self._batch, encoded.embeddings[start:end]
        positions = np.ascontiguousarray(encoded.positions[:, start:end])
        batch.n_tokens = end - start
        batch.embd = embeddings.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        batch.pos = positions.ctypes.data_as(ctypes.POINTER(llama_cpp.llama_pos))
        for place in range(end - start):
            batch.n_seq_id[place], batch.seq_id[place][0], batch.logits[place] = 1, slot, False
        llama_cpp.llama_set_causal_attn(self._context, not run.tile.is_whole)
        code = llama_cpp.llama_decode(self._context, batch)
        llama_cpp.llama_synchronize(self._context)
        llama_cpp.llama_set_causal_attn(self._context, True)
        return int(code)
