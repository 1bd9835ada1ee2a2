"""The server's end of one worker process."""

import asyncio
import itertools
import logging
import os
import pickle
import signal
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import psutil

from warmlm.errors import ModelRefused, ModelUnavailable, WarmlmError
from warmlm.inference.model import JobEvent
from warmlm.pool.worker.watchdog import Effort, Pulse, Watchdog
from warmlm_engines.protocol import (
    FRAME_HEADER,
    Accepted,
    Attach,
    Attached,
    Cancel,
    Close,
    Command,
    Detach,
    Encode,
    Event,
    ExpectGrammars,
    Failed,
    Job,
    Loaded,
    MemoryUse,
    ModelSpec,
    OneOff,
    Output,
    Refused,
    Step,
    Tokenize,
    frame,
)
from warmlm_engines.waiting import Activity
from warmlm_engines.weights import Adapter

Answer = TypeVar("Answer")

_CLOSING_SECONDS = 10
_DYING_SECONDS = 60
# How many of a job's events may wait for a reader that has stopped.
_LONGEST_BACKLOG = 16_384

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Inbox:
    # The verdict, and the end of each choice or input.
    awaited: int
    events: asyncio.Queue[JobEvent | WarmlmError] = field(default_factory=asyncio.Queue)


class Worker:
    """Call `ask`, then `listen` for as long as it lives, then `stop`."""

    def __init__(self, name: str, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._name = name
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._ids = itertools.count()
        self._messages, self.is_loaded = 0, False
        # Those that it has yet to finish.
        self._jobs: dict[int, _Inbox] = {}
        self._attaching: dict[str, asyncio.Future[Attached]] = {}
        self._reason: str | None = None
        self.memory_use: MemoryUse | None = None
        self.on_activity: Callable[[Activity], None] = lambda _: None

    @classmethod
    async def spawn(cls, name: str, *, shares_cores: bool) -> Self:
        # glibc then asks for huge pages for large allocations, such as weights.
        tuning = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        if shares_cores:
            # OpenMP threads that spin for long hold the cores that another model is waiting for.
            tuning["GOMP_SPINCOUNT"] = "1000"
        # -P keeps the current folder off the import path. In a session of its own, the worker is
        # spared the terminal's Ctrl-C and ends when its pipe does.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "warmlm_engines.worker"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
            env=tuning | os.environ,
        )
        return cls(name, process)

    @property
    def resident_bytes(self) -> int:
        try:
            return psutil.Process(self._process.pid).memory_info().rss
        except psutil.Error:
            return 0

    async def ask(self, order: ModelSpec | OneOff, kind: type[Answer]) -> Answer:
        self._send(order)
        answer = await self.listen()
        assert isinstance(answer, kind)
        return answer

    async def listen(self) -> Event:
        """Route events to their jobs until one is about the worker itself. Raises when it ends."""
        while True:
            match event := await self._receive():
                case Step(outputs):
                    for output in outputs:
                        self._deliver(output)
                case Accepted() | Refused():
                    self._deliver(event)
                case Attached(key):
                    self._attaching.pop(key).set_result(event)
                case Activity():
                    self.on_activity(event)
                case MemoryUse():
                    self.memory_use = event
                case Failed(reason, is_permanent):
                    raise (ModelRefused if is_permanent else ModelUnavailable)(reason)
                case _:
                    self.is_loaded |= isinstance(event, Loaded)
                    return event

    async def run(self, job: Job | Encode | Tokenize) -> AsyncGenerator[JobEvent]:
        """A job's verdict, then its outputs. Closing the generator early cancels the job."""
        if self._reason:
            raise ModelUnavailable(f"{self._name}: {self._reason}")
        job = replace(job, id=next(self._ids))
        inbox = self._jobs[job.id] = _Inbox(1 + job.parts)
        self._send(job)
        try:
            while inbox.awaited or not inbox.events.empty():
                if isinstance(event := await inbox.events.get(), WarmlmError):
                    raise event
                yield event
        finally:
            self._cancel(job.id)

    async def watch(self, watchdog: Watchdog) -> None:
        """If it stops answering, make `listen` say so."""
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            while not (fault := watchdog.fault(self._pulse(process))):
                await asyncio.sleep(1)
            self._output.set_exception(ModelUnavailable(fault))

    def effort(self) -> Callable[[], bool]:
        """Tells whether it has worked since the last time."""
        return Effort(self._process.pid).has_grown

    async def attach(self, adapter: Adapter) -> Attached:
        if not self._reason:
            answer = self._attaching[adapter.key] = asyncio.Future()
            self._send(Attach(adapter))
            attached = await asyncio.shield(answer)
        if self._reason:
            raise ModelUnavailable(f"{self._name}: {self._reason}")
        return attached

    def expect_grammars(self, markers: frozenset[str]) -> None:
        self._send(ExpectGrammars(markers))

    def detach(self, key: str) -> None:
        self._send(Detach(key))

    async def stop(self, reason: str, *, gently: bool = False) -> None:
        """Fail every job, and end the process; gently, after it has saved its prefixes."""
        self._reason = reason
        while self._jobs:
            self._jobs.popitem()[1].events.put_nowait(ModelUnavailable(f"{self._name}: {reason}"))
        while self._attaching:
            key, answer = self._attaching.popitem()
            answer.set_result(Attached(key, reason))
        if gently:
            self._send(Close())
            with suppress(TimeoutError, ConnectionError, ModelUnavailable):
                await asyncio.wait_for(self._output.read(), _CLOSING_SECONDS)
        # asyncio's own kill may reap the process before its watcher does, which then complains.
        with suppress(ProcessLookupError):
            if self._process.returncode is None:
                os.kill(self._process.pid, signal.SIGKILL)
        try:
            await asyncio.wait_for(self._process.wait(), _DYING_SECONDS)
        except TimeoutError:
            # It is caught in a driver or a file system. Whoever waits for its room would be too.
            _log.error(
                "%s: process %d does not end, and is given up", self._name, self._process.pid
            )

    def _send(self, command: Command) -> None:
        if not self._input.is_closing():
            self._input.write(frame(command))

    async def _receive(self) -> Event:
        try:
            (size,) = FRAME_HEADER.unpack(await self._output.readexactly(FRAME_HEADER.size))
            event: Event = pickle.loads(await self._output.readexactly(size))
        except (asyncio.IncompleteReadError, ConnectionError):
            status = await self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            return Failed(f"the worker died ({cause})")
        self._messages += 1
        return event

    def _deliver(self, event: JobEvent) -> None:
        # A cancelled job's last events may still be on their way.
        if (inbox := self._jobs.get(event.job)) is None:
            return
        if inbox.events.qsize() >= _LONGEST_BACKLOG:
            inbox.events.put_nowait(ModelUnavailable("The reply was not read, and so was ended."))
            self._cancel(event.job)
            return
        inbox.events.put_nowait(event)
        if isinstance(event, Refused):
            inbox.awaited = 0
        elif not isinstance(event, Output) or event.finish:
            inbox.awaited -= 1
        if not inbox.awaited:
            del self._jobs[event.job]

    def _cancel(self, job: int) -> None:
        if self._jobs.pop(job, None):
            self._send(Cancel(job))

    def _pulse(self, process: psutil.Process) -> Pulse:
        owes_work = self.is_loaded and bool(self._jobs or self._attaching)
        cpu_seconds, status = sum(process.cpu_times()[:2]), process.status()
        is_stopped, on_disk = status == psutil.STATUS_STOPPED, status == psutil.STATUS_DISK_SLEEP
        return Pulse(self._messages, owes_work, cpu_seconds, is_stopped, on_disk)


async def run_one_off(command: OneOff, kind: type[Answer]) -> Answer:
    worker = await Worker.spawn("a one-off command", shares_cores=False)
    try:
        return await worker.ask(command, kind)
    finally:
        await worker.stop("it is done")
