"""A request whose model's files changed under it is tried again, if nobody can tell."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from warmlm.errors import Outdated
from warmlm.inference.events import ReplyEvent, Started

Result = TypeVar("Result")

_RETRIES = 2


async def retried(work: Callable[[], Awaitable[Result]]) -> Result:
    for _ in range(_RETRIES):
        with suppress(Outdated):
            return await work()
    return await work()


async def retried_reply(
    start: Callable[[], AsyncGenerator[ReplyEvent]],
) -> AsyncGenerator[ReplyEvent]:
    has_started = has_spoken = False
    for left in range(_RETRIES, -1, -1):
        try:
            async with aclosing(start()) as events:
                async for event in events:
                    has_spoken = not isinstance(event, Started)
                    if has_spoken or not has_started:
                        has_started = True
                        yield event
            return
        except Outdated:
            if has_spoken or not left:
                raise
