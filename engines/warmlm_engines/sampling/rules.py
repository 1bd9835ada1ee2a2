"""What lowers or bans a few tokens, depending on those before them."""

import math
from collections.abc import Collection, Mapping
from typing import Protocol

BANNED = -math.inf


class Rule(Protocol):
    def accept(self, token: int) -> None: ...

    def offsets(self) -> Mapping[int, float]:
        """To be added to the next logits."""


class MinTokens:
    def __init__(self, count: int, ends: Collection[int]) -> None:
        self._left, self._bans = count, dict.fromkeys(ends, BANNED)

    def accept(self, token: int) -> None:
        self._left -= 1

    def offsets(self) -> Mapping[int, float]:
        return self._bans if self._left > 0 else {}
