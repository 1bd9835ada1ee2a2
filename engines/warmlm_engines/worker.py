"""The process that serves one model, or runs one errand."""

import gc
import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from queue import Empty, SimpleQueue
from typing import NoReturn

from warmlm_engines.backend import Backend, EncodingEngine, Engine, Foreseeing, SpreadingEngine
from warmlm_engines.draft_model import ModelDrafter, check_vocabularies
from warmlm_engines.drafters import Drafter, HeadDrafter
from warmlm_engines.encoding import EncodingQueue, Framing, Item
from warmlm_engines.intake import Intake
from warmlm_engines.pipe import Pipe
from warmlm_engines.prefix_files import PrefixFiles
from warmlm_engines.profiling import profile
from warmlm_engines.protocol import (
    ENGINE_GROUP,
    Attach,
    Attached,
    Cancel,
    Close,
    Detach,
    Device,
    Encode,
    Errand,
    ExportAdapter,
    Exported,
    ExportModel,
    Job,
    Loaded,
    LoadError,
    ModelSpec,
    Opened,
    Probe,
    Profile,
    Step,
    Timings,
)
from warmlm_engines.request import Request
from warmlm_engines.scheduler import Scheduler
from warmlm_engines.spill import Spill
from warmlm_engines.weights import Adapter

# Tokenising a long unbroken run of characters recurses deeply in llama.cpp.
_INTAKE_STACK_BYTES = 512 * 2**20
# Saving a prefix holds up a request that arrives meanwhile, so it waits for a lull.
_LULL_SECONDS = 0.3


@dataclass(frozen=True, slots=True)
class _ReadAdapter:
    key: str
    contents: object


_Work = list[Request] | Cancel | _ReadAdapter | Detach | Close


class _Worker:
    """The main thread steps. Another tokenises jobs, and each adapter is read on its own."""

    def __init__(self, pipe: Pipe, spec: ModelSpec) -> None:
        self._pipe, self._spec = pipe, spec
        self._engine = _engine(spec.engine, spec.placement.rpc)
        self._inbox = SimpleQueue[_Work]()

    def serve(self) -> NoReturn:
        tokenizer = self._engine.tokenizer(self._spec)
        if isinstance(self._spec.draft, ModelSpec):
            check_vocabularies(tokenizer, self._engine.tokenizer(self._spec.draft))
        self._pipe.send(Opened(tokenizer.vocabulary))
        _start_intake(lambda: self._listen(Intake(tokenizer, self._spec.context)))
        backend = self._engine.load(self._spec)
        spec, spill = self._spec, self._spill(backend)
        scheduler = Scheduler(
            backend,
            spec.parallel,
            spec.checkpoint_bytes,
            spec.draft_tokens,
            spill,
            self._drafter(backend),
        )
        # Or else a full collection would now and then walk all that was imported, in mid-reply.
        gc.freeze()
        self._pipe.send(Loaded())

        while True:
            while scheduler.idle or not self._inbox.empty():
                self._take(self._next_work(scheduler), scheduler, backend)
            self._pipe.send(Step(tuple(scheduler.step())))

    def _drafter(self, backend: Backend) -> Drafter | None:
        if isinstance(draft := self._spec.draft, ModelSpec):
            width = backend.traits.vocabulary_size
            return ModelDrafter(self._engine.load(draft), draft.checkpoint_bytes, width)
        return HeadDrafter(backend) if draft and isinstance(backend, Foreseeing) else None

    def _spill(self, backend: Backend) -> Spill | None:
        spec, state_format = self._spec, backend.traits.state_format
        if not (state_format and (spec.spill_disk_bytes or spec.spill_memory_bytes)):
            return None
        files = PrefixFiles(spec, state_format) if spec.spill_disk_bytes else None
        return Spill(backend, files, spec.spill_memory_bytes)

    def _next_work(self, scheduler: Scheduler) -> _Work:
        while True:
            try:
                return self._inbox.get(timeout=_LULL_SECONDS)
            except Empty:
                if not scheduler.cache.save_one():
                    return self._inbox.get()

    def _take(self, work: _Work, scheduler: Scheduler, backend: Backend) -> None:
        match work:
            case Cancel(job):
                scheduler.cancel(job)
            case Close():
                scheduler.cache.save_all()
                os._exit(0)
            case Detach(key):
                backend.detach(key)
            case _ReadAdapter(key, contents):
                try:
                    backend.attach(key, contents)
                    self._pipe.send(Attached(key))
                except LoadError as error:
                    self._pipe.send(Attached(key, str(error)))
            case requests:
                scheduler.add(requests)

    def _listen(self, intake: Intake) -> None:
        with self._pipe.reporting_failure():
            while True:
                match self._pipe.receive():
                    case Job() as job:
                        verdict, requests = intake.take(job)
                        self._pipe.send(verdict)
                        self._inbox.put(requests)
                    case Attach(adapter):
                        threading.Thread(target=self._read_adapter, args=[adapter]).start()
                    case command:
                        self._inbox.put(command)

    def _read_adapter(self, adapter: Adapter) -> None:
        with self._pipe.reporting_failure():
            try:
                contents = self._engine.read_adapter(self._spec, adapter)
                self._inbox.put(_ReadAdapter(adapter.key, contents))
            except (LoadError, OSError) as error:
                self._pipe.send(Attached(adapter.key, str(error)))


class _EncodingWorker:
    def __init__(self, pipe: Pipe, spec: ModelSpec) -> None:
        self._pipe, self._spec = pipe, spec
        self._inbox = SimpleQueue[list[Item] | Cancel | Close]()

    def serve(self) -> NoReturn:
        engine, spec = _engine(self._spec.engine, self._spec.placement.rpc), self._spec
        assert isinstance(engine, EncodingEngine)
        tokenizer = engine.tokenizer(spec)
        framing = Framing(tokenizer, engine.frame(spec, tokenizer), spec.context)
        self._pipe.send(Opened(tokenizer.vocabulary))
        _start_intake(lambda: self._listen(framing))
        queue = EncodingQueue(engine.load_encoder(spec), spec)
        self._pipe.send(Loaded())

        while True:
            while queue.idle or not self._inbox.empty():
                match self._inbox.get():
                    case Cancel(job):
                        queue.cancel(job)
                    case Close():
                        os._exit(0)
                    case items:
                        queue.add(items)
            self._pipe.send(Step(tuple(queue.step())))

    def _listen(self, framing: Framing) -> None:
        with self._pipe.reporting_failure():
            while True:
                if isinstance(work := self._pipe.receive(), Encode):
                    verdict, work = framing.take(work)
                    self._pipe.send(verdict)
                self._inbox.put(work)


def _start_intake(listen: Callable[[], None]) -> None:
    threading.stack_size(_INTAKE_STACK_BYTES)
    threading.Thread(target=listen).start()
    threading.stack_size(0)


def _engine(name: str, servers: Sequence[str] = ()) -> Engine:
    engine: Engine = entry_points(group=ENGINE_GROUP)[name].load()()
    if servers:
        assert isinstance(engine, SpreadingEngine)
        engine.connect(servers)
    return engine


def _run(errand: Errand) -> Device | Timings | Exported:
    match errand:
        case Probe(engine, device, servers):
            return _engine(engine, servers).device(device)
        case Profile(spec):
            return profile(_engine(spec.engine, spec.placement.rpc), errand)
        case ExportModel(engine):
            _engine(engine).export(errand)
        case ExportAdapter():
            from warmlm_engines.adapter_export import export_adapter

            export_adapter(errand)
    return Exported()


def main() -> NoReturn:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("warmlm_engines").setLevel(logging.INFO)
    pipe = Pipe()
    with pipe.reporting_failure():
        order = pipe.receive()
        if isinstance(order, ModelSpec):
            (_EncodingWorker if order.recipe.pooling else _Worker)(pipe, order).serve()
        # Nothing more will come, but this ends the process if the pipe closes.
        threading.Thread(target=pipe.receive).start()
        pipe.send(_run(order))
    os._exit(0)


if __name__ == "__main__":
    main()
