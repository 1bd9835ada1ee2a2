"""An event loop on a thread of its own, so that a program without one can use the pool."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import aclosing
from contextvars import Context
from typing import Any, TypeVar

import uvloop

from warmlm.client.arrivals import Arrivals
from warmlm.client.stream import Stream
from warmlm.errors import ModelUnavailable
from warmlm.inference.events import ReplyEvent

Result = TypeVar("Result")


class EventLoop:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._loop = uvloop.new_event_loop()
        self._closing = threading.Lock()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        future = self._start(work)
        try:
            return future.result()
        finally:
            # After Ctrl-C.
            future.cancel()

    async def arun(self, work: Coroutine[Any, Any, Result]) -> Result:
        """From another event loop. Cancelling this cancels the work."""
        return await asyncio.wrap_future(self._start(work))

    def stream(self, events: AsyncGenerator[ReplyEvent], choices: int) -> Stream:
        """It starts at once, and does not wait for its reader."""
        arrivals = Arrivals()

        async def pump() -> None:
            async with aclosing(events):
                async for event in events:
                    arrivals.put(event)

        future = self._start(pump())
        future.add_done_callback(
            lambda _: arrivals.put(None if future.cancelled() else future.exception())
        )
        return Stream(arrivals, future.cancel, choices)

    def close(self, clear_up: Callable[[], Coroutine[Any, Any, None]]) -> None:
        with self._closing:
            if not self._loop.is_closed():
                self.run(clear_up())
                self.run(_end_other_tasks())
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
                self._loop.close()

    def _start(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        if self._loop.is_closed():
            work.close()
            raise ModelUnavailable("the pool is closed")
        return self._context.copy().run(asyncio.run_coroutine_threadsafe, work, self._loop)


async def _end_other_tasks() -> None:
    """Those that are failing for lack of their model get a moment to say so."""
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in (await asyncio.wait(tasks, timeout=1))[1]:
            task.cancel()
        await asyncio.wait(tasks)
