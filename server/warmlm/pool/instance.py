"""One loaded copy of a model: from its claim on the budget until its worker has ended."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime, timedelta
from typing import Literal

from warmlm.errors import (
    EngineToCome,
    ModelRefused,
    ModelUnavailable,
    NoRoom,
    NotOffered,
    Outdated,
    SettingsError,
    WarmlmError,
)
from warmlm.pool.blocking import off_loop
from warmlm.pool.engine_choice import described_engines
from warmlm.pool.file_watch import until_steady, was_overwritten, watch_files
from warmlm.pool.installing import install_engine
from warmlm.pool.load_plan import LoadPlan
from warmlm.pool.running import Running, Upkeep, open_model
from warmlm.pool.status import State
from warmlm.pool.waits import Wait
from warmlm.pool.worker.process import Worker
from warmlm.pool.worker.watchdog import Watchdog
from warmlm.units import size_text
from warmlm_engines.kept import remove_abandoned
from warmlm_engines.protocol import Loaded
from warmlm_engines.stamps import Stamps
from warmlm_engines.waiting import Activity

_LONGEST_TIMEOUT = 1e9

_log = logging.getLogger(__name__)


class Instance:
    def __init__(self, upkeep: Upkeep, *, download: bool, unsteady: Stamps | None) -> None:
        """`unsteady` are files that were changing, and may be only half written."""
        self.name, self.pinned = upkeep.planner.name, upkeep.planner.settings.pinned
        self.state: State = "loading"
        self.leaving = self.was_ready = False
        self.last_used = time.monotonic()
        # A request's own idle timeout; less than 0 is none.
        self.keep_alive: float | None = None
        self.plan: LoadPlan | None = None
        self.opened: Running | None = None
        # Why its projector failed to load.
        self.picture_fault: str | None = None
        self.reason = "the server is stopping"
        # Whether its files have changed, and whether that has harmed what its worker holds.
        self.is_outdated = self.is_spoilt = False
        self._wait: Wait | None = None
        self._watchers: list[asyncio.Task[None]] = []
        self._upkeep, self._planner, self._tally = upkeep, upkeep.planner, upkeep.tally
        self._failure: type[ModelUnavailable] = ModelUnavailable
        self._holders = 0
        self._expiry: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()
        self._life = asyncio.create_task(self._live(download, unsteady))
        # A task of its own, so that no cancellation can cut the clearing up short.
        self.ended = asyncio.create_task(self._leave())
        self._worker: Worker | None = None

    @property
    def busy(self) -> bool:
        """A load that is stuck keeps nobody from its room."""
        return self._holders > 0 and not (self._wait and self._wait.is_stuck)

    @property
    def is_blocked(self) -> bool:
        """Whether it is waiting for memory, or for another process."""
        return self._wait is not None and self._wait.activity.is_blocked

    @property
    def expires_at(self) -> datetime | None:
        """While it is busy, as if its requests ended now."""
        if self.state != "ready" or (seconds := 0 if self.leaving else self._idle_timeout) is None:
            return None
        idle = 0 if self.busy else time.monotonic() - self.last_used
        return datetime.now(UTC) + timedelta(seconds=seconds - idle)

    @property
    def _named_reason(self) -> str:
        is_named = self.reason.startswith(f"{self.name} ")
        return self.reason if is_named else f"{self.name}: {self.reason}"

    @property
    def _idle_timeout(self) -> float | None:
        if self.keep_alive is None or self.pinned:
            return None if self.pinned else self._planner.settings.idle_timeout
        return self.keep_alive if 0 <= self.keep_alive <= _LONGEST_TIMEOUT else None

    @contextmanager
    def held(self) -> Iterator[None]:
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            self.last_used = time.monotonic()
            if not self._holders:
                self._rest()

    async def reach(self, stage: Literal["open", "ready"]) -> Running:
        while not (self.opened and (stage == "open" or self.state == "ready")):
            if self.state in ("unloaded", "failed"):
                raise self._failure(self._named_reason)
            await self._changed.wait()
        return self.opened

    def retire(self, reason: str) -> None:
        if not self.leaving:
            _log.info("%s: unloading %s", self.name, reason)
            during = f", while {self._wait.activity.what}" if self._wait else ""
            self.leaving, self.reason = True, f"it was unloaded {reason}{during}"
        if not self.busy:
            self.stop()

    def check_files(self) -> None:
        """Requests that have begun may finish on a file that was replaced, as it is still open."""
        if self._life.done() or not (self.plan and (file := self.plan.spec.files.changed())):
            return
        self.is_outdated = True
        self.retire(f"as {file} has changed")
        if self.state != "ready" or was_overwritten(self.plan.spec):
            self.is_spoilt, self.reason = True, f"{file} changed while it was in use"
            self.stop()

    def reconsider(self) -> None:
        """Its settings have changed."""
        self.pinned = self._planner.settings.pinned
        if self.state == "ready" and not self.busy:
            self._rest()

    def stop(self) -> None:
        """End it now, failing its requests."""
        self.leaving = True
        self._life.cancel()

    def _rest(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        if self.leaving or self.is_blocked:
            self.stop()
        elif (seconds := self._idle_timeout) == 0 and self.state == "ready":
            self.retire("as its request asked")
        elif seconds is not None:
            left = self.last_used + seconds - time.monotonic()
            self._expiry = asyncio.get_running_loop().call_later(left, self._expire, seconds)
        if self.plan:
            self.plan.budget.settle()

    def _expire(self, seconds: float) -> None:
        if self.state == "ready" and not self.busy:
            self.retire(f"after {seconds:g} idle seconds")

    async def _live(self, download: bool, unsteady: Stamps | None) -> None:
        try:
            self.plan = await self._prepare(download, unsteady)
            if await self._claim(self.plan):
                await self._attend(self.plan)
        except Exception as error:
            self.check_files()
            if self.is_spoilt:
                return
            if isinstance(error, Outdated):
                self.is_outdated, self.reason = True, str(error)
                return
            self.reason = self._planner.explain(str(error))
            self._failure = _failure_for(error)
            _log.error("%s", self._named_reason, exc_info=not isinstance(error, WarmlmError))
            self._tally.failures += 1
            if self._worker and self._failure is not ModelRefused:
                self._upkeep.backoff.died()
            self._become("failed")
        finally:
            self.leaving = True

    @asynccontextmanager
    async def _during(self, activity: Activity, *, can_stall: bool = True) -> AsyncIterator[Wait]:
        async with self._upkeep.waits.during(activity, can_stall=can_stall) as self._wait:
            try:
                yield self._wait
            finally:
                self._wait = None

    async def _prepare(self, download: bool, unsteady: Stamps | None) -> LoadPlan:
        try:
            return await self._plan_from_files(download, unsteady)
        except EngineToCome as lack:
            engine = described_engines()[lack.engine]
        async with self._during(Activity(f"installing {engine.title}"), can_stall=False):
            await install_engine(engine)
        return await self._plan_from_files(download, None)

    async def _plan_from_files(self, download: bool, unsteady: Stamps | None) -> LoadPlan:
        async with self._during(Activity("reading its files")):
            if unsteady:
                await until_steady(unsteady)
            read = await self._planner.fetch(download=download)
        async with self._during(Activity("asking for its device"), can_stall=False):
            return await self._planner.plan_for(read)

    async def _claim(self, plan: LoadPlan) -> bool:
        """A model that nobody is waiting for evicts no other."""
        self._become("waiting")
        room = Activity(f"waiting for {size_text(plan.size)} of memory", is_blocked=True)
        try:
            async with self._during(room, can_stall=False):
                await plan.budget.claim(self, plan.size, "busy" if self.busy else "free")
        except NoRoom as error:
            self.reason = f"{plan.describe_need()}, but {error}"
            if plan.size > plan.budget.attainable(self.name):
                raise NoRoom(f"{self.reason}; {plan.advice}") from error
            _log.info("%s: loads on first use: %s", self.name, self.reason)
            return False
        self._become("loading")
        return True

    async def _attend(self, plan: LoadPlan) -> None:
        started, spec = time.perf_counter(), plan.spec
        worker = self._worker = await Worker.spawn(self.name, shares_cores=not self._planner.alone)
        watchdog = Watchdog(
            self._planner.settings.stall_timeout, on_cpu=not plan.device.memory_bytes
        )
        self._watchers.append(asyncio.create_task(worker.watch(watchdog)))
        self._watchers.append(asyncio.create_task(watch_files(spec.files, self.check_files)))
        async with self._during(Activity("loading")) as wait:
            wait.is_working, wait.on_stuck = worker.effort(), plan.budget.settle
            worker.on_activity = wait.note
            opened = self.opened = await open_model(
                worker, plan, self._upkeep, self, self._blindness
            )
            self._become("loading")
            loaded = await worker.listen()
        assert isinstance(loaded, Loaded)
        self.picture_fault = loaded.picture_fault
        self._tally.load_count += 1
        self._tally.load_seconds = round(time.perf_counter() - started, 3)
        self.last_used = time.monotonic()
        self.was_ready = True
        self._become("ready")
        _log.info(
            "%s: ready in %.1f s (%s on %s, context %d, KV capacity %d, %d at once, %s)%s",
            *(self.name, self._tally.load_seconds, spec.engine, plan.device.name),
            *(spec.context, spec.kv_tokens, spec.parallel, size_text(plan.size)),
            opened.abilities.about_tools,
        )
        if not self.busy:
            self._rest()
        await worker.listen()

    async def _blindness(self) -> str | None:
        assert self.plan
        if self.plan.blindness is None:
            await self.reach("ready")
        return self.plan.blindness or self.picture_fault

    async def _leave(self) -> None:
        await asyncio.wait([self._life])
        is_sound = self.state == "ready" and not self.is_spoilt
        # In this order, so that a client's prompt retry starts a new worker.
        self._become("failed" if self.state == "failed" else "unloaded")
        for watcher in self._watchers:
            watcher.cancel()
        if self._expiry:
            self._expiry.cancel()
        if self._worker:
            await self._worker.stop(self.reason, gently=is_sound)
        if plan := self.plan:
            plan.budget.release(self)
            if self._worker and not self._worker.is_loaded:
                await off_loop(lambda: remove_abandoned(plan.spec.home / "converted"))

    def _become(self, state: State) -> None:
        self.state = state
        if state in ("unloaded", "failed"):
            self.opened = None
        self._changed.set()
        self._changed = asyncio.Event()


def _failure_for(error: Exception) -> type[ModelUnavailable]:
    """Clients retry what is merely unavailable."""
    if isinstance(error, ModelRefused | SettingsError | NotOffered):
        return ModelRefused
    return NoRoom if isinstance(error, NoRoom) else ModelUnavailable
