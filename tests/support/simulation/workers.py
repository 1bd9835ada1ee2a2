"""Worker processes as tasks, each with the real intake, scheduler, cache and saved prompts."""

import asyncio
import itertools
import pickle
import signal
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import psutil

from tests.support.scripted import ByteTokenizer, ScriptedBackend, habitual_logits
from tests.support.simulation.files import marked, version_in
from warmlm.pool.worker import process, watchdog
from warmlm_engines import protocol
from warmlm_engines.kvcache.offload import Offload
from warmlm_engines.kvcache.prefix_files import PrefixFiles
from warmlm_engines.scheduler.scheduler import Scheduler
from warmlm_engines.waiting import Activity
from warmlm_engines.worker.intake import Intake

# Beyond any that a system gives out.
_FIRST_PID = 2**30


class MappedBackend(ScriptedBackend):
    """It reads its weights in every step, as from a mapped file."""

    def __init__(self, file, spec, traits):
        super().__init__(habitual_logits, slots=spec.slots, kv_tokens=spec.kv_tokens, **traits)
        self._file, self._tensor = file, spec.weights.tensors["token_embd.weight"]
        self.adapters = {}

    def run(self, runs):
        if (weights := version_in(self._file, self._tensor)) is None:
            raise EOFError

        def own(run):
            adapters = [(self.adapters[key], scale) for key, scale in run.blend]
            tokens, draft = (marked(each, weights, adapters) for each in (run.tokens, run.draft))
            return replace(run, tokens=tokens, draft=draft)

        self.steps.clear()
        return super().run([*map(own, runs)])


class Process:
    """What asyncio and psutil show of one."""

    def __init__(self, system, pid):
        self.pid, self.returncode, self.spec = pid, None, None
        self.stdin, self.stdout = self, asyncio.StreamReader()
        # The sizes of the adapters that it has been told to hold.
        self.adapter_bytes = {}
        self._system, self._random = system, system.random
        self._commands, self._work = asyncio.Queue(), asyncio.Queue()
        self._ended, self._open = asyncio.Event(), ExitStack()
        self._fault, self._cpu_seconds, self._tasks = None, 0, []
        self._start(self._serve())

    def write(self, data):
        match command := pickle.loads(data[protocol.FRAME_HEADER.size :]):
            case protocol.ModelSpec():
                self.spec = command
            case protocol.Attach(adapter):
                self.adapter_bytes[adapter.key] = sum(d.a.size + d.b.size for d in adapter.deltas)
            case protocol.Detach(key):
                del self.adapter_bytes[key]
        self._system.on_order()
        self._commands.put_nowait(command)

    def is_closing(self):
        return self.returncode is not None

    async def wait(self):
        await self._ended.wait()
        return self.returncode

    def cpu_times(self):
        return self._cpu_seconds, 0

    def memory_info(self):
        return SimpleNamespace(rss=0)

    def status(self):
        return psutil.STATUS_STOPPED if self._fault == "stop" else psutil.STATUS_RUNNING

    def suffer(self, fault):
        """It may `die`, `stop`, `hang`, or in a load wait for a `lock` that is never let go."""
        if fault == "die":
            self.end(-signal.SIGABRT)
        else:
            self._fault = self._fault or fault

    def end(self, status):
        """Its memory comes back a little later."""

        def reap():
            if self._system.processes.pop(self.pid, None):
                self.returncode = status
                self._open.close()
                self.stdout.feed_eof()
                self._ended.set()

        for task in self._tasks:
            task.cancel()
        asyncio.get_running_loop().call_later(self._random.random() / 2, reap)

    def _start(self, work):
        def finished(task):
            if not task.cancelled() and task.exception():
                self._system.crashes.append(task.exception())
                self.end(1)

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(finished)

    def _send(self, event):
        self.stdout.feed_data(protocol.frame(event))

    async def _spend(self, seconds):
        await asyncio.sleep(seconds := seconds * self._random.random())
        if self._fault in ("stop", "hang"):
            await asyncio.Future()
        self._cpu_seconds += seconds

    async def _serve(self):
        if isinstance(spec := await self._commands.get(), protocol.Probe):
            self._send(protocol.Device("CPU"))
            return
        await self._spend(0.5)
        self._send(protocol.Opened(ByteTokenizer.vocabulary))
        self._start(self._listen(Intake(ByteTokenizer(), spec.context)))
        await self._spend(1)
        if self._fault == "lock":
            self._send(Activity("waiting for another process", is_blocked=True))
            await asyncio.Future()
        file = self._open.enter_context(spec.weights.path.open("rb"))
        backend = MappedBackend(file, spec, self._system.traits)
        await self._spend(2)
        offload = Offload(backend, PrefixFiles(spec, "script"), 0)
        scheduler = Scheduler(backend, spec.parallel, 2**20, spec.draft_tokens, offload)
        if changed := spec.files.changed():
            self._send(protocol.Failed(f"{changed} changed while it was read"))
            self.end(1)
            return
        self._send(protocol.Loaded())
        try:
            await self._step(scheduler, backend)
            self.end(0)
        except EOFError:
            self.end(-signal.SIGBUS)

    async def _step(self, scheduler, backend):
        while True:
            while scheduler.idle or not self._work.empty():
                while self._work.empty() and scheduler.cache.save_one():
                    await self._spend(0.3)
                work = await self._work.get()
                await self._spend(0)
                match work:
                    case protocol.Close():
                        scheduler.cache.save_all()
                        return
                    case protocol.Cancel(job):
                        scheduler.cancel(job)
                    case protocol.Detach(key):
                        del backend.adapters[key]
                    case (str(key), version):
                        backend.adapters[key] = version
                        self._send(protocol.Attached(key))
                    case requests:
                        scheduler.add(requests)
            outputs = tuple(scheduler.step())
            await self._spend(0.2)
            self._send(protocol.Step(outputs))

    async def _listen(self, intake):
        while True:
            command = await self._commands.get()
            await self._spend(0.02)
            match command:
                case protocol.Job():
                    verdict, requests = intake.take(command)
                    self._send(verdict)
                    self._work.put_nowait(requests)
                case protocol.Attach(adapter):
                    self._start(self._read(adapter))
                case protocol.Cancel() | protocol.Detach() | protocol.Close():
                    self._work.put_nowait(command)

    async def _read(self, adapter):
        await self._spend(1)
        with (tensor := adapter.deltas[0].a).file.open("rb") as file:
            version = version_in(file, tensor)
        if version is None:
            del self.adapter_bytes[adapter.key]
            self._send(protocol.Attached(adapter.key, "it is cut short"))
        else:
            self._work.put_nowait((adapter.key, version))


class System:
    def __init__(self, patch, random, on_order):
        self.random, self.on_order = random, on_order
        self.traits = {
            key: random.random() < 0.6 for key in ("rewinds", "mixes_adapters", "shares_copies")
        }
        self.processes, self.crashes = {}, []
        pids = itertools.count(_FIRST_PID)

        async def spawn(cls, name, **_):
            self.processes[pid] = Process(self, pid := next(pids))
            return cls(name, self.processes[pid])

        def find(pid):
            if pid not in self.processes:
                raise psutil.NoSuchProcess(pid)
            return self.processes[pid]

        patch.setattr(process.Worker, "spawn", classmethod(spawn))
        patch.setattr(process, "os", SimpleNamespace(kill=lambda pid, how: find(pid).end(-how)))
        for module in (process, watchdog):
            patch.setattr(module, "psutil", SimpleNamespace(**vars(psutil) | {"Process": find}))
