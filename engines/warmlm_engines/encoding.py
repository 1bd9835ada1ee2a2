"""Embeddings and relevance scores: inputs to tokens, and tokens to passes."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Protocol

import numpy as np

from warmlm_engines.protocol import Accepted, Encode, ModelSpec, Refused, TokenIds, Vector
from warmlm_engines.sampling import Floats
from warmlm_engines.tokenizer import CHARACTERS_PER_TOKEN, Tokenizer

# The tokens that stand before, between and after an input's texts.
Frame = Sequence[Sequence[int]]


@dataclass(frozen=True, slots=True)
class Item:
    job: Encode
    place: int
    tokens: Sequence[int]
    # Where a pair's second text begins.
    second: int


class Encoder(Protocol):
    def encode(self, items: Sequence[Item]) -> Floats:
        """One pass, and a row for each item: its pooled vector, or its relevance."""


class Framing:
    """The intake of an encoder. Its texts are never searched for markers."""

    def __init__(self, tokenizer: Tokenizer, frame: Frame, context: int) -> None:
        self._tokenizer, self._frame, self._context = tokenizer, frame, context

    def take(self, job: Encode) -> tuple[Accepted | Refused, list[Item]]:
        items, encode = [], cache(self._encode)
        for place, given in enumerate(job.inputs):
            parts = [self._bare(given)] if isinstance(given, TokenIds) else [*map(encode, given)]
            item = Item(job, place, *self._framed([[*p] for p in parts], truncate=job.truncate))
            if not 0 < len(item.tokens) <= self._context:
                return Refused(job.id, len(item.tokens), place=place), []
            items.append(item)
        return Accepted(job.id, sum(len(item.tokens) for item in items)), items

    def _encode(self, text: str) -> list[int]:
        """Of a very long text, only enough to overflow the context."""
        size = CHARACTERS_PER_TOKEN * self._context
        while len(tokens := self._tokenizer.encode_plain(text[:size])) < 2 * self._context:
            if size >= len(text):
                break
            size *= 2
        return tokens

    def _bare(self, given: TokenIds) -> list[int]:
        """Clients send ids with the frame or without."""
        ids, before, after = list(given.ids), list(self._frame[0]), list(self._frame[-1])
        ids = ids[len(before) :] if ids[: len(before)] == before else ids
        return ids[: -len(after)] if after and ids[-len(after) :] == after else ids

    def _framed(self, parts: list[list[int]], *, truncate: bool) -> tuple[list[int], int]:
        if truncate:
            room = max(0, self._context - sum(map(len, self._frame)))
            # The longer of two gives way first.
            for rank, part in enumerate(sorted(parts, key=len)):
                del part[room // (len(parts) - rank) :]
                room -= len(part)
        pieces = [self._frame[0], *chain(*zip(parts, self._frame[1:], strict=True))]
        return list(chain(*pieces)), sum(map(len, pieces[:3]))


class EncodingQueue:
    """Jobs fill each pass in turn, so that a query does not wait for a whole corpus."""

    def __init__(self, encoder: Encoder, spec: ModelSpec) -> None:
        self._encoder, self._spec = encoder, spec
        self._jobs = deque[deque[Item]]()

    @property
    def idle(self) -> bool:
        return not self._jobs

    def add(self, items: Sequence[Item]) -> None:
        if items:
            self._jobs.append(deque(items))

    def cancel(self, job: int) -> None:
        self._jobs = deque(items for items in self._jobs if items[0].job.id != job)

    def step(self) -> list[Vector]:
        batch, room = list[Item](), self._spec.step_tokens
        while self._jobs and len(batch) < self._spec.slots:
            items = self._jobs[0]
            if (room := room - len(items[0].tokens)) < 0 and batch:
                break
            batch.append(items.popleft())
            self._jobs.rotate(-1)
            if not items:
                self._jobs.pop()
        return list(map(self._vector, batch, self._encoder.encode(batch)))

    def _vector(self, item: Item, row: Floats) -> Vector:
        if self._spec.recipe.pooling != "rank":
            row = row[: item.job.dimensions]
            row = row / (np.linalg.norm(row) or 1)
        return Vector(item.job.id, item.place, row.astype("<f4").tobytes())
