"""A JSON reply that ends in a list too long to write at once without stalling every stream."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator

from pydantic_core import to_json
from starlette.responses import Response, StreamingResponse

from warmlm.json_object import Json

# A few milliseconds of writing floats.
_PIECE_BYTES = 2**18


def ending_in_list(head: Json, key: str, items: Iterable[object]) -> Response:
    """The items are made only as they are sent. A short reply is sent whole, with its length."""
    pieces = _pieces(to_json(head | {key: []}).removesuffix(b"]}"), items)
    if len(first := next(pieces)) < _PIECE_BYTES:
        return Response(first, media_type="application/json")
    return StreamingResponse(_in_turn(first, pieces), media_type="application/json")


def _pieces(opening: bytes, items: Iterable[object]) -> Iterator[bytes]:
    piece = bytearray(opening)
    for index, item in enumerate(items):
        piece += b"," * bool(index) + to_json(item)
        if len(piece) >= _PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece + b"]}")


async def _in_turn(first: bytes, rest: Iterable[bytes]) -> AsyncIterator[bytes]:
    yield first
    for piece in rest:
        yield piece
        # Sending waits only for a client that is slow.
        await asyncio.sleep(0)
