"""Words that a reply must not have, in whichever tokens the model would spell them.

A word is found where no ASCII letter or digit joins it, so "cat" leaves the token "category" alone.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from itertools import accumulate

from warmlm_engines.sampling.rules import BANNED
from warmlm_engines.tokenizer import Tokenizer

# In no UTF-8 text.
_SEPARATOR = b"\xff"


class PieceIndex:
    """Finds tokens by their text. An added token is one whole, with no words in it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, added = tokenizer, set(tokenizer.added.values())
        pieces = {t: piece for t, piece in enumerate(tokenizer.piece_table) if t not in added}
        self._tokens = sorted(pieces, key=pieces.__getitem__)
        self._pieces = [pieces[token] for token in self._tokens]
        self._text = _SEPARATOR.join(self._pieces)
        self._starts = list(accumulate((len(piece) + 1 for piece in self._pieces), initial=0))

    def holding(self, word: bytes) -> Iterator[int]:
        text, place = self._text, -1
        while (place := text.find(word, place + 1)) >= 0:
            if _is_edge(text, place) and _is_edge(text, place + len(word)):
                yield self._tokens[bisect_right(self._starts, place) - 1]
        if (added := self.tokenizer.added.get(word.decode())) is not None:
            yield added

    def finishing(self, rest: bytes) -> list[int]:
        """Those that begin with the rest of a word, and end the word there."""
        places = range(*(bisect_left(self._pieces, edge) for edge in (rest, rest + _SEPARATOR)))
        return [self._tokens[n] for n in places if _is_edge(self._pieces[n], len(rest))]


class BadWords:
    """Those of one job, shared by its choices."""

    def __init__(self, words: Collection[str], index: PieceIndex) -> None:
        spelt = {(word.lstrip() or word).encode() for word in words}
        self.piece, self.longest = index.tokenizer.piece, max(map(len, spelt))
        size = index.tokenizer.vocabulary.size
        self._always = {t: BANNED for word in spelt for t in index.holding(word) if t < size}
        self._finishing = cache(index.finishing)
        self._rests = defaultdict[bytes, list[bytes]](list)
        for word in spelt:
            for cut in range(1, len(word)):
                self._rests[word[:cut]].append(word[cut:])

    def after(self, text: bytes) -> Mapping[int, float]:
        starts = (start for start in range(len(text)) if _is_edge(text, start))
        rests = (rest for start in starts for rest in self._rests.get(text[start:], ()))
        return self._always | {token: BANNED for rest in rests for token in self._finishing(rest)}


class BadWordsRule:
    def __init__(self, words: BadWords) -> None:
        self._words, self._tail = words, b""

    def accept(self, token: int) -> None:
        self._tail = (self._tail + self._words.piece(token))[-self._words.longest :]

    def offsets(self) -> Mapping[int, float]:
        return self._words.after(self._tail)


def _is_edge(text: bytes, place: int) -> bool:
    return not (0 < place < len(text) and text[place - 1 : place + 1].isalnum())
