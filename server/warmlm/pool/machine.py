"""Each engine's device, and the budget of the memory that it uses."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from warmlm.errors import ModelUnavailable
from warmlm.pool.memory.budget import Budget
from warmlm.pool.worker.process import run_one_off
from warmlm.settings import ModelSettings
from warmlm_engines.protocol import Device, Probe

_SYSTEM_RESERVE, _GPU_RESERVE = 2 * 10**9, 500 * 10**6
_PROBE_SECONDS = 120
# How long a probe that has failed is not made again, except to load a model.
_FAILURE_SECONDS = 600
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Machine:
    def __init__(self, budget: int | None) -> None:
        self._chosen = budget
        self._devices: dict[Probe, Device] = {}
        self._failures: dict[Probe, tuple[str, float]] = {}
        self._probing = defaultdict[Probe, asyncio.Lock](asyncio.Lock)
        self.budgets = {"system": Budget(budget or default_budget(system_memory()))}

    async def device(self, engine: str, settings: ModelSettings) -> tuple[Device, Budget]:
        """Only a worker may import an engine, so one is started to ask, the first time."""
        async with self._probing[probe := Probe(engine, settings.device, settings.rpc)]:
            if probe not in self._devices:
                self._devices[probe] = await self._ask(probe)
        device = self._devices[probe]
        if device.dedicated:
            own = Budget(self._chosen or gpu_budget(device.memory_bytes or 0))
            return device, self.budgets.setdefault(device.id, own)
        system = self.budgets["system"]
        if device.memory_bytes and not self._chosen:
            system.total = min(system.total, device.memory_bytes)
        return device, system

    def forget_failures(self) -> None:
        self._failures.clear()

    async def _ask(self, probe: Probe) -> Device:
        reason, until = self._failures.get(probe, ("", 0))
        if time.monotonic() >= until:
            try:
                return await asyncio.wait_for(run_one_off(probe, Device), _PROBE_SECONDS)
            except TimeoutError:
                reason = f"the devices of {probe.engine} do not answer"
            except ModelUnavailable as error:
                reason = str(error)
            self._failures[probe] = (reason, time.monotonic() + _FAILURE_SECONDS)
        raise ModelUnavailable(reason)


def default_budget(memory: int) -> int:
    """The rest is for the system and other programs: a quarter, or 2 GB of a small machine."""
    return max(memory // 2, memory - max(_SYSTEM_RESERVE, memory // 4))


def gpu_budget(free: int) -> int:
    return max(0, free - _GPU_RESERVE)


def system_memory() -> int:
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)
