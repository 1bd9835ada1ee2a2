"""A backend's projector, and prompts with pictures as tokens."""

import logging
from collections.abc import Iterator, Sequence
from itertools import count

from warmlm_engines.backend import Backend, Seeing
from warmlm_engines.pictures import PictureError, Tile
from warmlm_engines.protocol import LoadError, ModelSpec, Picture, Span, TokenIds, Unsupported
from warmlm_engines.tokenizer import Tokenizer

_LARGEST = Picture(4096, 4096, b"", b"")

_log = logging.getLogger(__name__)


class Sight:
    def __init__(self, backend: Backend, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        """A `PictureError` says why the model has to do without."""
        assert spec.recipe.projector
        if not isinstance(backend, Seeing):
            raise PictureError(f"the engine {spec.engine} takes no pictures")
        try:
            backend.load_projector(spec)
        except LoadError as error:
            _log.warning("serving text alone: %s", error)
            raise PictureError(str(error)) from error
        self._backend, self._tokenizer = backend, tokenizer
        largest = sum(p.tokens for p in backend.lay_out(_LARGEST, 0) if isinstance(p, Tile))
        if largest > (most := spec.picture_tokens or largest):
            raise Unsupported(f"picture_tokens is {most}, but this model's pictures need {largest}")
        projector = spec.recipe.projector
        files = sorted({tensor.file.resolve() for tensor in projector.tensors.values()})
        stamps = [(str(file), file.stat().st_size, file.stat().st_ctime_ns) for file in files]
        self._salt = repr((stamps, dict(projector.metadata), spec.picture_tokens)).encode()

    def encode(self, parts: Sequence[Span | Picture]) -> tuple[list[int], dict[int, Tile]]:
        """The tokens, and the tiles by where each begins."""
        tokens: list[int] = []
        tiles: dict[int, Tile] = {}
        spans: list[Span] = []
        for piece in (*self._laid_out(parts), TokenIds(())):
            if isinstance(piece, Span):
                spans.append(piece)
                continue
            encode = self._tokenizer.encode_spans if tokens else self._tokenizer.encode_prompt
            tokens += encode(spans)
            spans = []
            if isinstance(piece, Tile):
                tiles[len(tokens)] = piece
            tokens += piece.ids(self._salt) if isinstance(piece, Tile) else piece.ids
        if tokens[-1] < 0:
            raise PictureError("a prompt cannot end in a picture")
        return tokens, tiles

    def _laid_out(self, parts: Sequence[Span | Picture]) -> Iterator[Span | TokenIds | Tile]:
        numbers = count()
        for part in parts:
            yield from (
                [part] if isinstance(part, Span) else self._backend.lay_out(part, next(numbers))
            )
