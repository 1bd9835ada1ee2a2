"""Telling a worker that has stopped answering from one that is only slow."""

from dataclasses import dataclass

import psutil

_STOPPED_SECONDS = 3
_MOTIONLESS_SECONDS = 15
# Of each second. A process that only polls uses less.
_WORKING_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Pulse:
    """A worker, as it is at one moment."""

    messages: int
    owes_work: bool
    cpu_seconds: float
    is_stopped: bool
    waits_for_disk: bool = False


class Effort:
    """For a load, which sends nothing as it goes: it computes, or else it reads into memory."""

    def __init__(self, pid: int) -> None:
        self._pid, self._cpu_seconds, self._resident = pid, 0.0, 0

    def has_grown(self) -> bool:
        try:
            process = psutil.Process(self._pid)
            cpu_seconds, resident = sum(process.cpu_times()[:2]), process.memory_info().rss
        except psutil.Error:
            return False
        grown = cpu_seconds - self._cpu_seconds > _WORKING_SECONDS or resident > self._resident
        self._cpu_seconds, self._resident = cpu_seconds, resident
        return grown


class Watchdog:
    """Given a pulse each second. It counts those, so a machine that was asleep kills nothing."""

    def __init__(self, patience: float, *, on_cpu: bool) -> None:
        # While a GPU works, its process may rightly use no time.
        self._patience, self._on_cpu = patience, on_cpu
        self._last: Pulse | None = None
        self._stopped = self._silent = self._motionless = 0

    def fault(self, pulse: Pulse) -> str | None:
        last, self._last = self._last or pulse, pulse
        is_silent = pulse.owes_work and pulse.messages == last.messages
        is_still = (
            self._on_cpu and pulse.cpu_seconds == last.cpu_seconds and not pulse.waits_for_disk
        )
        self._stopped = self._stopped + 1 if pulse.is_stopped else 0
        self._silent = self._silent + 1 if is_silent else 0
        self._motionless = self._motionless + 1 if is_silent and is_still else 0
        if self._stopped >= _STOPPED_SECONDS or self._motionless >= _MOTIONLESS_SECONDS:
            return "the worker stopped answering"
        if self._silent >= self._patience:
            return (
                f"the worker did not finish a step in {self._patience:g} s; if it is only slow, "
                "lower batch_tokens or raise stall_timeout"
            )
        return None
