"""A reply's events on their way to a reader, which is a thread or a task of any event loop."""

import asyncio
import threading
from collections import deque
from concurrent.futures import Future
from typing import Self

from warmlm.inference.events import ReplyEvent

# The last is None, or what went wrong. That one is never taken away.
_Arrival = ReplyEvent | BaseException | None


class Arrivals:
    def __init__(self) -> None:
        self._queue, self._lock = deque[_Arrival](), threading.Lock()
        self._bell: Future[None] | None = None

    def put(self, arrival: _Arrival) -> None:
        with self._lock:
            self._queue.append(arrival)
            bell, self._bell = self._bell, None
        if bell:
            bell.set_result(None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ReplyEvent:
        if bell := self._next_bell():
            bell.result()
        if (first := self._queue[0]) is None or isinstance(first, BaseException):
            raise first or StopIteration
        self._queue.popleft()
        return first

    async def wait(self) -> None:
        """Until `next` would not block."""
        if bell := self._next_bell():
            await asyncio.wrap_future(bell)

    def _next_bell(self) -> Future[None] | None:
        """None if there is no need to wait."""
        with self._lock:
            if not (self._queue or self._bell):
                self._bell = Future()
                # A reader that is cancelled then leaves it alone.
                self._bell.set_running_or_notify_cancel()
            return self._bell
