"""A model's instances, one after another."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from warmlm.errors import BackingOff, Conflict, ModelUnavailable, Outdated, UnknownModel
from warmlm.pool.instance import Instance
from warmlm.pool.load_planner import LoadPlanner
from warmlm.pool.running import Upkeep
from warmlm.pool.status import Tally
from warmlm.pool.waits import Waits
from warmlm.pool.worker.backoff import Backoff


class Succession:
    def __init__(self, planner: LoadPlanner, tally: Callable[[], Tally]) -> None:
        self.backoff, self.waits = Backoff(), Waits(planner.name, planner.settings.stall_timeout)
        self._planner, self._tally = planner, tally
        # The last is the present one. Others are still finishing their requests, or ending.
        self.instances: list[Instance] = []
        self._closed = False
        self._retired: str | None = None
        self._unloaded_on_request: Instance | None = None

    @property
    def last(self) -> Instance | None:
        return self.instances[-1] if self.instances else None

    def present(self) -> Instance:
        """One that takes requests, on the files as they are now."""
        if self._closed:
            raise ModelUnavailable(f"{self._planner.name}: the server is stopping")
        if last := self.last:
            last.check_files()
            if not last.leaving:
                return last
        upkeep = Upkeep(self._planner, self._tally(), self.backoff, self.waits)
        unsteady = last.plan.spec.files if last and last.is_outdated and last.plan else None
        # A model that has left the pool may have been deleted.
        new = Instance(upkeep, download=not self._retired, unsteady=unsteady)
        new.ended.add_done_callback(lambda _: self._bring_back(new))
        self.instances = [*(each for each in self.instances if not each.ended.done()), new]
        return new

    def check_rested(self) -> None:
        if self.last and self.last.state == "failed" and (seconds := self.backoff.seconds_left):
            raise BackingOff(
                f"{self._planner.name} has failed {self.backoff.deaths} times running, and rests "
                f"for {seconds} s: {self.last.reason}",
                seconds,
            )

    @contextmanager
    def held(self, keep_alive: float | None) -> Iterator[Instance]:
        """Raises `Outdated` if the files changed in a way that has spoilt the work."""
        with (instance := self.present()).held():
            if keep_alive is not None:
                instance.keep_alive = keep_alive
            if self._retired:
                instance.retire(self._retired)
            try:
                yield instance
            except ModelUnavailable as error:
                if self._retired and not instance.was_ready and not self._planner.is_on_disk():
                    gone = f"{instance.name} was deleted before this request could begin."
                    raise UnknownModel(gone) from error
                if instance.is_outdated:
                    raise Outdated(str(error)) from error
                raise
            instance.check_files()
            if instance.is_spoilt:
                raise Outdated(f"{instance.name}: {instance.reason}")

    def retire(self, reason: str, *, for_good: bool = False) -> None:
        self._retired = reason if for_good else self._retired
        for instance in self.instances:
            instance.retire(reason)

    async def unload(self, *, drain: bool) -> None:
        if not drain and any(each.busy and each.state == "ready" for each in self.instances):
            name = self._planner.name
            raise Conflict(f"{name} is busy; unload it when its requests have ended.")
        self._unloaded_on_request = self.last
        self.retire("on request")
        if not (drain and any(instance.busy for instance in self.instances)):
            await self._stop()

    async def close(self) -> None:
        self._closed = True
        await self._stop()

    async def ended(self) -> None:
        if self.instances:
            await asyncio.wait([instance.ended for instance in self.instances])

    async def _stop(self) -> None:
        for instance in self.instances:
            instance.stop()
        await self.ended()

    def _bring_back(self, old: Instance) -> None:
        """A model that is kept warm is loaded from its new files without waiting for a request."""
        is_wanted = not (self._closed or self._retired or old is self._unloaded_on_request)
        is_warm = self._planner.settings.preload or self._planner.settings.pinned
        if old.is_outdated and old is self.last and is_wanted and is_warm:
            self.present()
