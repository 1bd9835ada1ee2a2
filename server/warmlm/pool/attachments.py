"""The adapters that are loaded in one worker."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from warmlm.errors import AdapterError, NoRoom, Outdated, WriteFailed
from warmlm.pool.adapters import MOST_ATTACHED, AdapterRegistry, Registered
from warmlm.pool.blocking import off_loop
from warmlm.pool.load_plan import LoadPlan
from warmlm.pool.memory.budget import Tenant
from warmlm.pool.waits import Waits
from warmlm.pool.worker.process import Worker
from warmlm.store.adapter import AdapterCard
from warmlm.units import size_text
from warmlm_engines.protocol import LoraSet
from warmlm_engines.waiting import Activity


@dataclass(slots=True)
class _Attachment:
    # What it has of the plan's reserve, and what it has claimed from the budget beyond that.
    reserved: int = 0
    claimed: int = 0
    is_asked_for: bool = False
    is_in_worker: bool = False
    task: asyncio.Task[None] | None = None

    @property
    def is_settled(self) -> bool:
        return self.task is not None and self.task.done()


class Attachments:
    """An adapter is attached at its first use. Of the idle, those used longest ago make way."""

    def __init__(
        self,
        worker: Worker,
        plan: LoadPlan,
        adapters: AdapterRegistry,
        tenant: Tenant,
        waits: Waits,
    ) -> None:
        self._worker, self._plan, self._adapters = worker, plan, adapters
        self._tenant, self._waits = tenant, waits
        # By key, in order of use, the most recent last.
        self._attached: dict[str, _Attachment] = {}
        self._users = Counter[str]()

    def has(self, adapter: Registered) -> bool:
        found = adapter.card and self._attached.get(adapter.card.adapter.key)
        return bool(found and found.is_in_worker)

    @asynccontextmanager
    async def lora_set(self, scales: Mapping[Registered, float]) -> AsyncIterator[LoraSet]:
        lora_set: dict[str, float] = {}
        try:
            for adapter, scale in scales.items():
                card = adapter.current() or await self._read(adapter)
                if (key := card.adapter.key) not in lora_set:
                    self._users[key] += 1
                lora_set[key] = lora_set.get(key, 0) + scale
                self.sweep()
                own = self._attached[key] = self._attached.pop(key, _Attachment())
                if own.task is None:
                    own.task = asyncio.create_task(self._attach(adapter, card, own))
                    own.task.add_done_callback(lambda _: self.sweep())
                await self._wait_for(adapter, own)
            yield tuple(sorted(lora_set.items()))
        finally:
            self._users -= Counter(lora_set.keys())
            self.sweep()

    def sweep(self) -> None:
        """Free those that failed, and the idle that were removed or replaced or are too many."""
        if not self._attached:
            return
        registered = {adapter.card.adapter.key for adapter in self._adapters if adapter.card}
        for key, own in list(self._attached.items()):
            if own.task and own.is_settled and (own.task.cancelled() or own.task.exception()):
                self._free(key)
        for key in sorted(self._idle(), key=registered.__contains__):
            if key not in registered or len(self._attached) > MOST_ATTACHED:
                self._free(key)

    def _idle(self) -> list[str]:
        return [k for k, own in self._attached.items() if own.is_settled and not self._users[k]]

    def _free(self, key: str) -> None:
        if (own := self._attached.pop(key)).is_in_worker:
            self._worker.detach(key)
        self._plan.budget.release(self._tenant, own.claimed)

    @property
    def _reserve_left(self) -> int:
        return self._plan.adapter_bytes - sum(own.reserved for own in self._attached.values())

    async def _read(self, adapter: Registered) -> AdapterCard:
        async with self._waits.during(Activity(f"reading adapter {adapter.name}")):
            return await off_loop(adapter.read)

    async def _wait_for(self, adapter: Registered, own: _Attachment) -> None:
        assert own.task
        if own.task.done():
            return own.task.result()
        async with self._waits.during(Activity(f"attaching adapter {adapter.name}")) as wait:
            # The waits for its room and for the weights have limits of their own.
            worker, is_working = self._worker, self._worker.effort()
            wait.is_working = lambda: is_working() or not (own.is_asked_for and worker.is_loaded)
            # Other requests may be waiting for it too.
            return await asyncio.shield(own.task)

    async def _attach(self, adapter: Registered, card: AdapterCard, own: _Attachment) -> None:
        fitted = adapter.fitted(card, self._plan.card.weights, self._plan.engine)
        await self._make_room(
            adapter, self._plan.engine.memory_model.adapter_bytes(card.adapter), own
        )
        own.is_asked_for = True
        answer = await self._worker.attach(fitted)
        own.is_in_worker = answer.fault is None
        if adapter.has_outdated(card):
            raise Outdated(f"adapter {adapter.name}: its files changed while they were read")
        if answer.fault:
            kind = WriteFailed if answer.blames_disk else AdapterError
            raise kind(f"adapter {adapter.name}: {answer.fault}")

    async def _make_room(self, adapter: Registered, size: int, own: _Attachment) -> None:
        """Idle adapters go before any other model does."""
        budget = self._plan.budget
        self.sweep()
        for key in self._idle():
            if size > self._reserve_left + budget.total - budget.used:
                self._free(key)
        own.reserved = min(size, self._reserve_left)
        if not (extra := size - own.reserved):
            return
        room = Activity(f"waiting for memory for adapter {adapter.name}", is_blocked=True)
        try:
            async with self._waits.during(room, can_stall=False):
                await budget.claim(self._tenant, extra, "soon")
        except NoRoom as error:
            raise NoRoom(f"adapter {adapter.name} needs {size_text(size)}, but {error}") from error
        own.claimed = extra
