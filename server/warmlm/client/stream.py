"""A reply as typed pieces, from its events."""

import json
import weakref
from asyncio import CancelledError
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from warmlm.client.arrivals import Arrivals
from warmlm.errors import WarmlmError
from warmlm.inference.events import ChoiceDelta, ReplyEvent, Started, Summary, join_deltas
from warmlm.json_object import Json
from warmlm_engines.protocol import Logprob


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    token: str
    logprob: float
    # A token need not be whole characters.
    bytes: bytes
    top_logprobs: tuple["TokenLogprob", ...] = ()


@dataclass(frozen=True, slots=True)
class Piece:
    text: str
    reasoning: str
    choice: int = 0
    logprobs: tuple[TokenLogprob, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: Literal["stop", "length", "tool_calls", "cancelled"] = "cancelled"
    # These are not known of a reply that was cancelled.
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    timings: Mapping[str, float] = field(default_factory=dict)
    # The keywords of a schema that were not enforced.
    relaxed: tuple[Mapping[str, str], ...] = ()
    # In tool results, for a model that cannot see.
    omitted_pictures: int = 0
    logprobs: tuple[TokenLogprob, ...] = ()
    # With `n`, those after this first one. Each has the token counts of all together.
    other_choices: tuple["Reply", ...] = ()

    @property
    def choices(self) -> tuple["Reply", ...]:
        return (replace(self, other_choices=()), *self.other_choices)

    @property
    def message(self) -> Json:
        """To add to the messages of the next turn."""
        calls = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.name, "arguments": json.dumps(c.arguments)},
            }
            for c in self.tool_calls
        ]
        more = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.text} | {k: v for k, v in more.items() if v}


class Stream:
    """Iterate over it for the pieces, with `for` or `async for`.

    Leaving a `with` block cancels what is left, as does an interruption while it is being read.
    """

    def __init__(
        self, events: Iterator[ReplyEvent], cancel: Callable[[], object], choices: int = 1
    ) -> None:
        self._events, self._cancel = events, weakref.finalize(self, cancel)
        self._failure: WarmlmError | None = None
        self._is_over = False
        self._deltas: list[list[ChoiceDelta]] = [[] for _ in range(choices)]
        self._shared, self._is_whole = Reply(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Piece:
        with self._reading():
            while not self._is_over:
                if piece := self._take(next(self._events, None)):
                    return piece
        raise StopIteration

    async def __anext__(self) -> Piece:
        with self._reading():
            while not self._is_over:
                if isinstance(self._events, Arrivals):
                    await self._events.wait()
                if piece := self._take(next(self._events, None)):
                    return piece
        raise StopAsyncIteration

    def cancel(self) -> None:
        """Stop the work. Any thread may call this."""
        self._is_over = True
        self._cancel()

    def result(self) -> Reply:
        """Wait for the end. After `cancel`, this is what had been read."""
        for _ in self:
            pass
        first, *others = map(self._reply, self._deltas)
        return replace(first, other_choices=tuple(others))

    async def aresult(self) -> Reply:
        async for _ in self:
            pass
        return self.result()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        if self._failure and not self._is_over:
            raise self._failure
        try:
            yield
        except WarmlmError as error:
            self._failure = error
            raise
        except (KeyboardInterrupt, CancelledError):
            self.cancel()
            raise

    def _take(self, event: ReplyEvent | None) -> Piece | None:
        match event:
            case None:
                self._is_over = True
            case Started():
                relaxed = tuple(map(asdict, event.relaxed))
                self._shared = Reply(relaxed=relaxed, omitted_pictures=event.omitted_pictures)
            case ChoiceDelta():
                self._deltas[event.choice].append(event)
                if event.content or event.reasoning or event.logprobs:
                    logprobs = _logprobs(event.logprobs)
                    return Piece(event.content, event.reasoning, event.choice, logprobs)
            case Summary():
                self._is_whole = True
                self._shared = replace(
                    self._shared,
                    prompt_tokens=event.prompt_tokens,
                    cached_tokens=event.cached_tokens,
                    completion_tokens=event.completion_tokens,
                    timings=event.timings,
                )
        return None

    def _reply(self, deltas: list[ChoiceDelta]) -> Reply:
        if not deltas:
            return self._shared
        whole = join_deltas(deltas)
        calls = (ToolCall(c.id or "", c.name or "", json.loads(c.arguments)) for c in whole.calls)
        return replace(
            self._shared,
            text=whole.content,
            reasoning=whole.reasoning,
            tool_calls=tuple(calls),
            finish_reason=(whole.finish_reason or "stop") if self._is_whole else "cancelled",
            logprobs=_logprobs(whole.logprobs),
        )


def _logprobs(entries: Iterable[Logprob]) -> tuple[TokenLogprob, ...]:
    return tuple(
        TokenLogprob(
            e.piece.decode(errors="backslashreplace"), e.logprob, e.piece, _logprobs(e.alternatives)
        )
        for e in entries
    )
