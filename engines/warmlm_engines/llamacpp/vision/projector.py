"""A loaded projector: a picture's layout, and its tiles as embeddings."""

import ctypes
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count, groupby
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp import mtmd_cpp as mtmd
from numpy.typing import NDArray

from warmlm_engines.llamacpp.context import context_params
from warmlm_engines.llamacpp.library import Library
from warmlm_engines.llamacpp.vision.interludes import Interludes
from warmlm_engines.llamacpp.vision.shape import ProjectorShape
from warmlm_engines.pictures import Layout, PictureError, Tile, on_the_side
from warmlm_engines.protocol import LoadError, ModelSpec, Picture, Span, TokenIds
from warmlm_engines.sampling import Floats

_CACHED_LAYOUTS = 1024
# Below this, a limit may be under the least that a model takes by default.
_FEW_TOKENS = 256
_BLANK = Picture(64, 64, b"", b"")


@dataclass(frozen=True, slots=True)
class EncodedTile:
    tile: Tile
    embeddings: Floats
    # A row for each of M-RoPE's sections, or just one.
    positions: NDArray[np.int32]
    position: int
    next_position: int


class _Chunks:
    """What mtmd makes of a prompt's picture `number`. Some models are told that number."""

    def __init__(self, context: Any, picture: Picture, number: int, *, with_pixels: bool) -> None:
        self.picture, self.number = picture, number
        self._context = context
        earlier = [(_BLANK, None)] * number
        own = (picture, picture.pixels if with_pixels else None)
        # Each is a token of text, or a tile.
        self.items = self._tokenize([*earlier, own])[len(self._tokenize(earlier)) :]

    def _tokenize(self, pictures: list[Any]) -> list[int | ctypes.c_void_p]:
        """A bitmap without pixels takes its place in the layout, and costs nothing."""
        chunks: Any = mtmd.mtmd_input_chunks_init()
        weakref.finalize(self, mtmd.mtmd_input_chunks_free, chunks)
        data = ctypes.POINTER(ctypes.c_uint8)
        bitmaps: list[Any] = [
            mtmd.mtmd_bitmap_init(picture.width, picture.height, ctypes.cast(pixels, data))
            for picture, pixels in pictures
        ]
        parts = [ctypes.pointer(mtmd.mtmd_input_part(None, bitmap)) for bitmap in bitmaps]
        array = (ctypes.POINTER(mtmd.mtmd_input_part) * len(parts))(*parts)
        failed = parts and mtmd.mtmd_tokenize_from_parts(
            self._context, chunks, array, len(parts), False
        )
        for bitmap in bitmaps:
            mtmd.mtmd_bitmap_free(bitmap)
        if failed:
            size = f"{self.picture.width} by {self.picture.height}"
            raise PictureError(f"this model cannot take a picture of {size} pixels")
        items: list[int | ctypes.c_void_p] = []
        for place in range(mtmd.mtmd_input_chunks_size(chunks)):
            chunk: Any = mtmd.mtmd_input_chunks_get(chunks, place)
            length = ctypes.c_size_t()
            text = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.pointer(length))
            # A marker that the vocabulary lacks is -1.
            tokens = [token for token in text[: length.value] if token >= 0] if text else None
            items += [ctypes.c_void_p(chunk)] if tokens is None else tokens
        return items


class MtmdProjector:
    def __init__(
        self, library: Library, model: llama_cpp.llama_model_p, path: Path, spec: ModelSpec
    ) -> None:
        assert spec.recipe.projector
        shape = ProjectorShape.of(spec.recipe.projector, spec.picture_tokens)
        if shape.kind == "deepseek4v":
            raise LoadError("its pictures' layout depends on the text before them")
        mtmd.mtmd_log_set(library.log_callback, ctypes.c_void_p())
        params, text = mtmd.mtmd_context_params_default(), context_params(spec)
        gpus = library.gpus(spec.placement.device)
        params.use_gpu, params.device = bool(gpus), gpus[0].handle if gpus else None
        params.n_threads, params.flash_attn_type = text.n_threads, text.flash_attn_type
        params.print_timings = params.warmup = False
        self._interludes = Interludes()
        params.cb_eval = self._interludes.callback
        if shape.limit:
            params.image_max_tokens = shape.limit
            params.image_min_tokens = max(1, shape.limit // 4) if shape.limit < _FEW_TOKENS else -1
        context = mtmd.mtmd_init_from_file(os.fsencode(path), model, params)
        if not (context and mtmd.mtmd_support_vision(context)):
            raise LoadError(f"llama.cpp cannot use the projector {path}: {library.last_errors()}")
        self._library, self._context = library, context
        self._width = llama_cpp.llama_model_n_embd_inp(model)
        # Gemma 3 was trained with a blank line on each side, which mtmd leaves out.
        self._margin = [Span("\n\n")] if shape.kind == "gemma3" else []
        self._outline = lru_cache(_CACHED_LAYOUTS)(self._outline_anew)
        # By slot: the picture that is being fed.
        self._open: dict[int, _Chunks] = {}

    def lay_out(self, picture: Picture, number: int) -> Layout:
        places = count()
        pieces = (
            piece if isinstance(piece, TokenIds) else Tile(picture, number, next(places), *piece)
            for piece in self._outline(picture.width, picture.height, number)
        )
        return [*self._margin, *pieces, *self._margin]

    def encode(
        self, slot: int, tile: Tile, position: int, meanwhile: Callable[[], None] | None
    ) -> EncodedTile:
        chunks = self._open.pop(slot, None)
        if not (chunks and (chunks.picture, chunks.number) == (tile.picture, tile.number)):
            resize = partial(_Chunks, self._context, tile.picture, tile.number, with_pixels=True)
            chunks = on_the_side(resize, meanwhile)
        tiles: list[Any] = [item for item in chunks.items if not isinstance(item, int)]
        if tile.place + 1 < len(tiles):
            self._open[slot] = chunks
        with self._interludes.of(meanwhile):
            failed = mtmd.mtmd_encode_chunk(self._context, chunk := tiles[tile.place])
        if failed:
            raise RuntimeError(
                f"llama.cpp could not encode a picture: {self._library.last_errors()}"
            )
        output: Any = mtmd.mtmd_get_output_embd(self._context)
        embeddings = np.ctypeslib.as_array(output, (tile.tokens, self._width)).copy()
        positions = np.arange(position, position + tile.tokens, dtype=np.int32)[None]
        if mtmd.mtmd_decode_use_mrope(self._context):
            places: Any = (mtmd.mtmd_decoder_pos * tile.tokens)()
            image: Any = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
            mtmd.mtmd_helper_image_get_decoder_pos(image, position, places)
            # mtmd has x before y, and llama.cpp y before x.
            positions = np.frombuffer(places, np.int32).reshape(-1, 4).T[[0, 2, 1, 3]]
        end = position + mtmd.mtmd_input_chunk_get_n_pos(chunk)
        return EncodedTile(tile, embeddings, positions, position, end)

    def _outline_anew(
        self, width: int, height: int, number: int
    ) -> list[TokenIds | tuple[int, bool]]:
        """Markers, and for each tile its tokens and whether it is fed whole."""
        chunks = _Chunks(self._context, Picture(width, height, b"", b""), number, with_pixels=False)
        outline: list[TokenIds | tuple[int, bool]] = []
        for is_text, group in groupby(chunks.items, key=lambda item: isinstance(item, int)):
            run: list[Any] = list(group)
            outline += [TokenIds(tuple(run))] if is_text else map(self._measure, run)
        return outline

    def _measure(self, chunk: Any) -> tuple[int, bool]:
        is_whole = mtmd.mtmd_decode_use_non_causal(self._context, chunk)
        return mtmd.mtmd_input_chunk_get_n_tokens(chunk), is_whole
