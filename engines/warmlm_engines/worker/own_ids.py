"""Whether a request's token ids are the model's own.

LangChain sends OpenAI's. Most of those are in any vocabulary, and a few of them can be just what
this tokenizer makes of some other text. Nothing tells such a request from an honest one, so a
suspect's ids are taken only on evidence for them, and anyone else's unless it is against them.
One client made all of a request's inputs, so the evidence is pooled.
"""

import unicodedata
from collections.abc import Sequence
from functools import cached_property

from warmlm_engines.encoding import Frame
from warmlm_engines.tokenizer import Tokenizer
from warmlm_engines.worker.usual_ids import OPENAI_USUAL, USUAL_TEXT

# Of cl100k_base: its size, its ids for single signs and letters, and those that fill most texts.
_OPENAI_SIZE, _OPENAI_SIGNS, _OPENAI_FIRST_MERGES = 100_277, 94, range(256, 1000)
# No text of so many different tokens is without one of those.
_ENOUGH_IDS = 32
_CHECKED_IDS = 128
# A window that was cut from a longer text may begin and end within a word.
_EDGE, _SHORTEST_WINDOW = 3, 16


class OwnIds:
    def __init__(self, tokenizer: Tokenizer, frame: Frame) -> None:
        self._tokenizer = tokenizer
        self._before, self._after = list(frame[0]), list(frame[-1])

    def bare(self, ids: Sequence[int]) -> list[int]:
        """Clients send ids with the frame or without."""
        ids, before, after = list(ids), self._before, self._after
        ids = ids[len(before) :] if ids[: len(before)] == before else ids
        return ids[: -len(after)] if after and ids[-len(after) :] == after else ids

    def are_own(self, inputs: Sequence[Sequence[int]], *, are_suspect: bool) -> bool:
        frame, bare = self._before + self._after, list(map(self.bare, inputs))
        framed = [len(b) + len(frame) == len(ids) for b, ids in zip(bare, inputs, strict=True)]
        is_unmistakable = max(frame, default=0) >= _OPENAI_SIGNS
        if is_unmistakable and all(framed):
            return True
        starts = [ids[:_CHECKED_IDS] for ids in bare]
        if not all(map(self._survives, starts)):
            return False
        # To OpenAI a lone BOS may be a quotation mark, with which many a query begins.
        if any(framed) and (is_unmistakable or (self._before and self._after)):
            return True
        return self._are_typical({token for ids in starts for token in ids}, are_suspect)

    def _are_typical(self, seen: set[int], are_suspect: bool) -> bool:
        """Under a Unigram tokenizer half of OpenAI's sentences survive, so that is not enough."""
        # OpenAI's ids are scattered over a multilingual vocabulary.
        if len(_scripts(b" ".join(map(self._tokenizer.piece, seen)))) > 2:
            return False
        if max(seen, default=0) >= _OPENAI_SIZE:
            return True
        ours, theirs = seen & self._usual - OPENAI_USUAL, seen & OPENAI_USUAL - self._usual
        if not are_suspect and (not theirs or len(ours) > len(theirs)):
            return True
        if len(seen) >= _ENOUGH_IDS and not theirs and seen.isdisjoint(_OPENAI_FIRST_MERGES):
            return True
        # A low id is frequent in OpenAI's texts whatever it means, so it tells less.
        weight = sum(1 if token >= _OPENAI_FIRST_MERGES.stop else 0.5 for token in ours)
        return weight >= 2 + len(theirs)

    def _survives(self, ids: list[int]) -> bool:
        """Whether the tokenizer makes these ids of the text that they spell."""
        pieces = list(map(self._tokenizer.piece, ids))
        joined = b"".join(pieces)
        # SentencePiece adds a first space by itself, and WordPiece marks where there is none.
        spellings = (joined, joined.removeprefix(b" "), b" ".join(pieces).replace(b" ##", b""))
        for spelling in spellings:
            again = self._tokenizer.encode(spelling.decode(errors="replace"))
            if again == ids or (len(ids) >= _SHORTEST_WINDOW and _holds(again, ids[_EDGE:-_EDGE])):
                return True
        return False

    @cached_property
    def _usual(self) -> frozenset[int]:
        return frozenset(self._tokenizer.encode(USUAL_TEXT))


def _holds(whole: list[int], part: list[int]) -> bool:
    return any(whole[start : start + len(part)] == part for start in range(len(whole)))


def _scripts(text: bytes) -> set[str]:
    letters = filter(str.isalpha, set(text.decode(errors="ignore")))
    names = (unicodedata.name(letter, "").partition(" ")[0] for letter in letters)
    return {"CJK" if name.startswith(("HIRAGANA", "KATAKANA")) else name for name in names}
