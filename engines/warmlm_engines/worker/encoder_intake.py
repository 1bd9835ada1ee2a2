"""An encoder's inputs to tokens, with what the model wants around them."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import chain

from warmlm_engines.encoding import Frame, Item
from warmlm_engines.protocol import Accepted, Encode, LoadError, Refused, Span, TokenIds, Tokenize
from warmlm_engines.tokenizer import CHARACTERS_PER_TOKEN, Tokenizer
from warmlm_engines.worker.own_ids import OwnIds
from warmlm_engines.worker.tokenizing import tokenize

_TEMPLATE = re.compile(r"(?s)(.*?)( ?)\{query\}(\n*)(.*?)( ?)\{document\}(\n*)(.*)")


class EncoderIntake:
    """Its texts never become markers.

    `margins` are what stands right before and after each text, and is tokenised with it.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        frame: Frame,
        context: int,
        margins: Sequence[tuple[str, str]] = (),
    ) -> None:
        self._tokenizer, self._frame, self._context = tokenizer, frame, context
        self._margins, self._own = margins, OwnIds(tokenizer, frame)
        self._control = frozenset(tokenizer.added[text] for text in tokenizer.vocabulary.control)

    @classmethod
    def from_template(cls, tokenizer: Tokenizer, template: str, context: int) -> "EncoderIntake":
        """For a reranker. A space joins the word after it, and a line break the sign before it."""
        if not (parts := _TEMPLATE.fullmatch(template)):
            raise LoadError("its rerank template does not have {query} and then {document}")
        frame = [tokenizer.encode(part) for part in parts.group(1, 4, 7)]
        return cls(tokenizer, frame, context, [(parts[2], parts[3]), (parts[5], parts[6])])

    def take(self, job: Encode | Tokenize) -> tuple[Accepted | Refused, list[Item]]:
        if isinstance(job, Tokenize):
            return tokenize(job, self._tokenizer, self._frame), []
        lists = [given for given in job.inputs if isinstance(given, TokenIds) and given.ids]
        ids, are_suspect = [each.ids for each in lists], any(each.are_suspect for each in lists)
        if ids and not self._own.are_own(ids, are_suspect=are_suspect):
            return Refused(job.id, 0, foreign_ids=True), []
        items, encode = [], cache(self._encode)
        for place, given in enumerate(job.inputs):
            if isinstance(given, TokenIds):
                parts = [self._own.bare(given.ids)]
            else:
                margins = self._margins or [("", "")] * len(given)
                parts = [[*encode(t.join(m))] for t, m in zip(given, margins, strict=True)]
            item = Item(job, place, *self._framed(parts, truncate=job.truncate))
            if not 0 < len(item.tokens) <= self._context:
                return Refused(job.id, len(item.tokens), place=place), []
            items.append(item)
        return Accepted(job.id, sum(len(item.tokens) for item in items)), items

    def _encode(self, text: str) -> list[int]:
        """Of a very long text, only enough to overflow the context."""
        size = CHARACTERS_PER_TOKEN * self._context
        while len(tokens := self._as_text(text[:size])) < 2 * self._context:
            if size >= len(text):
                break
            size *= 2
        return tokens

    def _as_text(self, text: str) -> list[int]:
        """Outside a prompt, added tokens are ordinary text, such as ModernBERT's runs of spaces."""
        if self._margins:
            return self._tokenizer.encode_spans([Span(text, literal=True)])
        tokens = self._tokenizer.encode(text)
        return tokens if self._control.isdisjoint(tokens) else self._tokenizer.encode_plain(text)

    def _framed(self, parts: list[list[int]], *, truncate: bool) -> tuple[list[int], int]:
        if truncate:
            room = max(0, self._context - sum(map(len, self._frame)))
            # The longer of two gives way first.
            for rank, part in enumerate(sorted(parts, key=len)):
                del part[room // (len(parts) - rank) :]
                room -= len(part)
        pieces = [self._frame[0], *chain(*zip(parts, self._frame[1:], strict=True))]
        return list(chain(*pieces)), sum(map(len, pieces[:3]))
