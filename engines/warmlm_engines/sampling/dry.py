"""DRY: a penalty on a token that would prolong a repetition, which grows with its length."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from warmlm_engines.protocol import Sampling

# As good as a ban, and its square is still a float32.
_HEAVIEST = 1e9
_LONGEST_EXCESS = 256


class Dry:
    """A repetition reaches back no further than the last sequence breaker."""

    def __init__(
        self, options: Sampling, piece: Callable[[int], bytes], prompt: Sequence[int]
    ) -> None:
        self._options, self._piece = options, piece
        self._breakers = [text.encode() for text in options.dry_sequence_breakers if text]
        self._longest_breaker = max(map(len, self._breakers), default=0)
        growth = math.log(options.dry_base)
        excess = min(_LONGEST_EXCESS, math.log(_HEAVIEST) / growth + 1) if growth else 0
        # Matching further would change no pick.
        self._longest = options.dry_allowed_length + int(excess)
        start = max(0, len(prompt) - self._longest - self._longest_breaker)
        self._tokens = array("i", prompt[:start])
        self._tail, self._unbroken = b"", 0
        for token in prompt[start:]:
            self.accept(token)

    def accept(self, token: int) -> None:
        self._tokens.append(token)
        text, old = self._tail + self._piece(token), len(self._tail)
        is_broken = any(text.find(b, max(0, old - len(b) + 1)) >= 0 for b in self._breakers)
        self._unbroken = 0 if is_broken else self._unbroken + 1
        self._tail = text[max(0, len(text) - self._longest_breaker) :]

    def offsets(self) -> Mapping[int, float]:
        options, allowed = self._options, self._options.dry_allowed_length
        if self._unbroken < allowed or not options.dry_penalty_last_n:
            return {}
        recent = np.array(self._tokens[-options.dry_penalty_last_n :])
        # The places before which stand the same tokens as at the end, so many of them.
        places, lengths = np.arange(1, len(recent)), dict[int, int]()
        for length in range(min(self._unbroken, self._longest) + 1):
            places = places[places >= length]
            if not len(places):
                break
            if length:
                places = places[recent[places - length] == recent[-length]]
            if length >= allowed:
                lengths |= dict.fromkeys(np.unique(recent[places]).tolist(), length)
        return {
            token: -min(_HEAVIEST, options.dry_multiplier * options.dry_base ** (length - allowed))
            for token, length in lengths.items()
            if not any(map(self._piece(token).__contains__, self._breakers))
        }
