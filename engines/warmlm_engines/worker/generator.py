"""The worker of a model that generates text."""

import gc
import os
import threading
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import NoReturn

from warmlm_engines.backend import Backend, Foreseeing
from warmlm_engines.kvcache.offload import Offload
from warmlm_engines.kvcache.prefix_files import PrefixFiles
from warmlm_engines.pictures import PictureError
from warmlm_engines.protocol import (
    Attach,
    Attached,
    Cancel,
    Close,
    Detach,
    ExpectGrammars,
    Job,
    Loaded,
    LoadError,
    ModelSpec,
    Opened,
    Output,
    Recipe,
    Step,
    Tokenize,
    WriteError,
)
from warmlm_engines.request import Request
from warmlm_engines.scheduler.scheduler import Scheduler
from warmlm_engines.speculative.draft_model import ModelDrafter, check_vocabularies
from warmlm_engines.speculative.drafter import Drafter
from warmlm_engines.speculative.follower import FollowerDrafter
from warmlm_engines.waiting import check_wanted
from warmlm_engines.weights import Adapter, Follower
from warmlm_engines.worker.allocator import return_freed_memory
from warmlm_engines.worker.intake import Intake
from warmlm_engines.worker.lanes import Lanes
from warmlm_engines.worker.memory_report import MemoryReport
from warmlm_engines.worker.pipe import Pipe
from warmlm_engines.worker.sight import Sight
from warmlm_engines.worker.startup import start_engine

# Saving a prefix holds up a request that arrives meanwhile, so it waits for a lull.
_LULL_SECONDS = 0.3


@dataclass(frozen=True, slots=True)
class _ReadAdapter:
    key: str
    contents: object


_Work = list[Request] | Cancel | _ReadAdapter | Detach | Close


class GeneratorWorker:
    """The main thread steps. Others tokenise jobs, and each adapter is read on its own."""

    def __init__(self, pipe: Pipe, spec: ModelSpec) -> None:
        self._pipe, self._spec = pipe, spec
        self._engine = start_engine(spec.engine, spec.placement.rpc)
        self._inbox = SimpleQueue[_Work]()

    def serve(self) -> NoReturn:
        tokenizer = self._engine.tokenizer(self._spec)
        if other := self._draft_with_tokenizer():
            check_vocabularies(tokenizer, self._engine.tokenizer(other))
        if self._spec.turn_end:
            tokenizer.learn_end(self._spec.turn_end)
        self._pipe.send(Opened(tokenizer.vocabulary))
        intake, loaded = Intake(tokenizer, self._spec.context), Loaded()
        threading.Thread(target=self._listen, args=[intake]).start()
        backend = self._engine.load(self._spec)
        try:
            if self._spec.recipe.projector:
                intake.sight = Sight(backend, self._spec, tokenizer)
        except PictureError as error:
            loaded = Loaded(str(error))
        spec, offload = self._spec, self._offload(backend)

        def exchange(outputs: list[Output]) -> None:
            self._pipe.send(Step(tuple(outputs)))
            while not self._inbox.empty():
                self._take(self._inbox.get(), scheduler, backend)

        scheduler = Scheduler(
            backend,
            spec.parallel,
            spec.checkpoint_bytes,
            spec.draft_tokens,
            offload,
            self._drafter(backend),
            exchange,
        )
        # Last, so that it covers the stamps under which prompts and pictures will be saved.
        check_wanted()
        # Or else a full collection would now and then walk all that was imported, in mid-reply.
        gc.freeze()
        (report := MemoryReport(self._pipe, backend)).update()
        self._pipe.send(loaded)

        while True:
            while scheduler.idle or not self._inbox.empty():
                self._take(self._next_work(scheduler), scheduler, backend)
                report.update(busy=not scheduler.idle)
            outputs = tuple(scheduler.step())
            report.update(busy=not scheduler.idle)
            self._pipe.send(Step(outputs))

    def _draft_with_tokenizer(self) -> ModelSpec | None:
        """A follower in GGUF has a copy of the one that it was made for."""
        if isinstance(draft := self._spec.draft, Follower):
            kind = draft.weights.metadata.get("tokenizer.ggml.model", "none")
            own = replace(self._spec, recipe=Recipe(draft.weights), draft=None)
            return None if kind in ("none", "no_vocab") else own
        return draft if isinstance(draft, ModelSpec) else None

    def _drafter(self, backend: Backend) -> Drafter | None:
        if isinstance(draft := self._spec.draft, ModelSpec):
            width = backend.traits.vocabulary_size
            return ModelDrafter(self._engine.load(draft), draft.checkpoint_bytes, width)
        if not (draft and isinstance(backend, Foreseeing)):
            return None
        return FollowerDrafter(backend, draft.longest if isinstance(draft, Follower) else None)

    def _offload(self, backend: Backend) -> Offload | None:
        spec, state_format = self._spec, backend.traits.state_format
        if not (state_format and (spec.spill_disk_bytes or spec.spill_memory_bytes)):
            return None
        files = PrefixFiles(spec, state_format) if spec.spill_disk_bytes else None
        return Offload(backend, files, spec.spill_memory_bytes)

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
                return_freed_memory()
            case _ReadAdapter(key, contents):
                try:
                    backend.attach(key, contents)
                    return_freed_memory()
                    self._pipe.send(Attached(key))
                except LoadError as error:
                    self._pipe.send(Attached(key, str(error)))
            case requests:
                scheduler.add(requests)

    def _listen(self, intake: Intake) -> None:
        lanes = Lanes(self._pipe, intake.take, self._inbox.put)
        with self._pipe.reporting_failure():
            while True:
                match self._pipe.receive():
                    case ExpectGrammars(markers):
                        intake.compiler.prepare(markers)
                    case Job() | Tokenize() as job:
                        lanes.add(job)
                    case Cancel(id) as cancel:
                        lanes.cancel(id)
                        self._inbox.put(cancel)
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
                self._pipe.send(Attached(adapter.key, str(error), isinstance(error, WriteError)))
