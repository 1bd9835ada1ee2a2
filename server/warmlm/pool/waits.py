"""What a model is waiting for. Each wait is shown and logged, and ends if nothing progresses."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from warmlm.errors import ModelUnavailable
from warmlm.pool.status import STUCK_SECONDS, WaitStatus
from warmlm.store.progress import CANCELLATION, Cancellation
from warmlm_engines.waiting import OBSERVER, Activity, Observer

# Work that is over sooner is not worth a line of the log.
_QUIET_SECONDS = 5

_log = logging.getLogger(__name__)


class Wait:
    """It counts its seconds as they pass, so a machine that was asleep gives nothing up."""

    def __init__(self, name: str, activity: Activity) -> None:
        self.activity, self.seconds, self.stalled_seconds = activity, 0, 0
        # Asked each second, for work that cannot report its own progress.
        self.is_working: Callable[[], bool] = lambda: False
        self.on_stuck: Callable[[], None] = lambda: None
        self._name, self._last, self._logged = name, activity, ""

    @property
    def is_stuck(self) -> bool:
        return self.stalled_seconds >= STUCK_SECONDS

    def note(self, activity: Activity) -> None:
        """From any thread."""
        self.activity = activity

    def count_second(self, *, can_stall: bool) -> None:
        last, now = self._last, self.activity
        moves = now != last or not can_stall or (self.is_working() and not now.is_blocked)
        self._last, self.seconds = now, self.seconds + 1
        self.stalled_seconds = 0 if moves else self.stalled_seconds + 1
        if (now.is_blocked or self.seconds >= _QUIET_SECONDS) and now.what != self._logged:
            self._logged = now.what
            _log.info("%s: %s", self._name, now.what)
        if self.stalled_seconds == STUCK_SECONDS:
            _log.warning("%s: no progress for %d s in %s", self._name, STUCK_SECONDS, now.what)
            self.on_stuck()


class Waits:
    def __init__(self, name: str, patience: float) -> None:
        self._name, self._patience = name, patience
        self._open: list[Wait] = []

    def statuses(self) -> tuple[WaitStatus, ...]:
        """Of several requests that wait for the same, the one that began first."""
        firsts = {wait.activity.what: wait for wait in reversed(self._open)}
        return tuple(WaitStatus(what, w.seconds, w.stalled_seconds) for what, w in firsts.items())

    @asynccontextmanager
    async def during(self, activity: Activity, *, can_stall: bool = True) -> AsyncIterator[Wait]:
        """Threads that start within it report to it, and are cancelled when it ends.

        What cannot stall waits only for things that have limits of their own.
        """
        wait, cancellation = Wait(self._name, activity), Cancellation()
        loop, limit = asyncio.get_running_loop(), asyncio.timeout(None)
        timer: asyncio.TimerHandle

        def tick() -> None:
            nonlocal timer
            wait.count_second(can_stall=can_stall)
            if wait.stalled_seconds >= self._patience:
                limit.reschedule(loop.time())
            else:
                timer = loop.call_later(1, tick)

        timer = loop.call_later(1, tick)
        cancelling = CANCELLATION.set(cancellation)
        observing = OBSERVER.set(Observer(wait.note, cancellation.check))
        self._open.append(wait)
        try:
            async with limit:
                yield wait
        except TimeoutError as error:
            if not limit.expired():
                raise
            raise ModelUnavailable(
                f"there was no progress for {self._patience:g} s (stall_timeout) in "
                f"{wait.activity.what}"
            ) from error
        finally:
            timer.cancel()
            self._open.remove(wait)
            cancellation.cancel()
            OBSERVER.reset(observing)
            CANCELLATION.reset(cancelling)
