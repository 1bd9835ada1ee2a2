"""Pictures in a list of tokens.

A backend lays a picture out as markers and *tiles*, each of which its projector encodes at once. A
tile is a range of negative ids made from the picture's digest. So prefixes are matched, saved and
resumed as for text, except that a sequence is never cut inside such a range.
"""

import hashlib
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from warmlm_engines.protocol import Picture, Span, TokenIds

Result = TypeVar("Result")

# What encoding adds to a tile's token, in tokens of text.
_ENCODING = 7


class PictureError(Exception):
    """The model cannot take this picture. The message is for the user."""


@dataclass(frozen=True, slots=True)
class Tile:
    picture: Picture
    # The picture's place among those of its prompt, and the tile's among those of its picture.
    number: int
    place: int
    tokens: int
    # Whether its tokens attend to each other, and so must be fed in one run.
    is_whole: bool = False

    def ids(self, salt: bytes) -> "array[int]":
        """`salt` differs whenever the same picture could be encoded differently."""
        seed = b"%b %b %d" % (salt, self.picture.digest, self.place)
        random = np.frombuffer(hashlib.shake_256(seed).digest(4 * self.tokens), "<u4")
        # -1 stands for no token.
        return array("i", (-2 - (random % (2**31 - 1)).astype(np.int64)).tolist())


# What stands for a picture in a prompt. A span is tokenised together with the text beside it.
Layout = Sequence[Span | TokenIds | Tile]


def outside_tiles(tokens: "array[int]", length: int) -> int:
    """The longest prefix of at most `length` tokens that does not end inside a tile."""
    if length < len(tokens) and tokens[length] < 0:
        while length and tokens[length - 1] < 0:
            length -= 1
    return length


def effort(tokens: "array[int]") -> int:
    """Roughly how many tokens of text take as long to compute."""
    return len(tokens) + _ENCODING * int((np.frombuffer(tokens, np.intc) < 0).sum())


def on_the_side(resize: Callable[[], Result], meanwhile: Callable[[], None] | None) -> Result:
    """A large picture takes a second to unpack and resize, which needs no device."""
    if meanwhile is None:
        return resize()
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(resize)
        while wait([result], timeout=0.01).not_done:
            meanwhile()
        return result.result()
