"""Reply events as OpenAI's `choices`, in chunks or whole, for both kinds of completion."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import ClassVar

from fastapi import Request, Response

from warmlm.api.http.errors import error_body
from warmlm.api.http.streaming import EventStream, event, while_connected
from warmlm.api.wire import reports
from warmlm.api.wire.base import json_response
from warmlm.api.wire.generation_fields import StreamOptions
from warmlm.inference.events import ChoiceDelta, ReplyEvent, Started, Summary, join_deltas
from warmlm.json_object import Json

_HEARTBEAT = b": heartbeat\n\n"


class Choices(ABC):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, model_name: str, count: int) -> None:
        self._count = count
        self._head = {
            "id": f"{self.id_prefix}-{uuid.uuid4().hex}",
            "object": self.chunk_object,
            "created": int(time.time()),
            "model": model_name,
        }

    @abstractmethod
    def start(self, started: Started) -> list[Json]:
        """The choices that open a stream."""

    @abstractmethod
    def pieces(self, delta: ChoiceDelta) -> list[Json]:
        """The choices of a delta's chunks. If it ends its choice, the last says so."""

    @abstractmethod
    def whole(self, delta: ChoiceDelta) -> Json: ...

    async def respond(
        self, request: Request, events: AsyncGenerator[ReplyEvent], stream: StreamOptions | None
    ) -> Response:
        if stream:
            chunks = _frames(self._chunks(events, stream))
            return EventStream(chunks, lambda: _HEARTBEAT, lambda e: event(error_body(e)[1]))
        return json_response(await while_connected(request.receive, self._collect(events)))

    async def _chunks(
        self, events: AsyncGenerator[ReplyEvent], stream: StreamOptions
    ) -> AsyncGenerator[list[Json]]:
        """The chunks of each event that makes any, and of the start even if it makes none."""
        # The last finish waits for the summary, to carry the timings if no usage chunk will.
        unfinished, last, conceded = self._count, {}, Json()
        async with aclosing(events):
            async for reply_event in events:
                match reply_event:
                    case ChoiceDelta() as delta:
                        chunks = [self._chunk(choice) for choice in self.pieces(delta)]
                        if conceded and chunks:
                            chunks[0], conceded = chunks[0] | conceded, {}
                        if delta.ending and not (unfinished := unfinished - 1):
                            last = chunks.pop()
                    case Started() as started:
                        conceded = reports.concessions(started)
                        chunks = [self._chunk(choice) | conceded for choice in self.start(started)]
                        conceded = {} if chunks else conceded
                    case Summary() as summary if stream.include_usage:
                        totals = reports.usage(summary) | reports.timings(summary)
                        chunks = [last, {**self._head, "choices": [], **totals}]
                    case Summary() as summary:
                        chunks = [last | reports.timings(summary)]
                if chunks or isinstance(reply_event, Started):
                    yield chunks

    async def _collect(self, events: AsyncGenerator[ReplyEvent]) -> Json:
        deltas: list[list[ChoiceDelta]] = [[] for _ in range(self._count)]
        rest: Json = {}
        async with aclosing(events):
            async for reply_event in events:
                match reply_event:
                    case ChoiceDelta() as delta:
                        deltas[delta.choice].append(delta)
                    case Started() as started:
                        self.start(started)
                        rest |= reports.concessions(started)
                    case Summary() as summary:
                        rest |= reports.usage(summary) | reports.timings(summary)
        choices = [self.whole(join_deltas(choice)) for choice in deltas]
        return {**self._head, "object": self.whole_object, "choices": choices, **rest}

    def _chunk(self, choice: Json) -> Json:
        return {**self._head, "choices": [choice]}


async def _frames(batches: AsyncGenerator[list[Json]]) -> AsyncGenerator[bytes]:
    async with aclosing(batches):
        async for chunks in batches:
            yield b"".join(map(event, chunks))
    yield b"data: [DONE]\n\n"
