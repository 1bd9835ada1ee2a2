"""The worker of a model that embeds or ranks."""

import os
import re
import threading
from queue import SimpleQueue
from typing import NoReturn

from warmlm_engines.backend import EncodingEngine
from warmlm_engines.encoder_layout import RERANK_TEMPLATE
from warmlm_engines.encoding import Item
from warmlm_engines.protocol import (
    Cancel,
    Close,
    Encode,
    Loaded,
    ModelSpec,
    Opened,
    Step,
    Tokenize,
    Unsupported,
)
from warmlm_engines.scheduler.encoder_queue import EncoderQueue
from warmlm_engines.tokenizer import Tokenizer
from warmlm_engines.waiting import check_wanted
from warmlm_engines.weights import Weights, conversion_stem
from warmlm_engines.worker.encoder_intake import EncoderIntake
from warmlm_engines.worker.lanes import Lanes
from warmlm_engines.worker.memory_report import MemoryReport
from warmlm_engines.worker.pipe import Pipe
from warmlm_engines.worker.startup import start_engine


def open_intake(engine: EncodingEngine, tokenizer: Tokenizer, spec: ModelSpec) -> EncoderIntake:
    if spec.recipe.pooling == "rank" and (template := spec.weights.metadata.get(RERANK_TEMPLATE)):
        return EncoderIntake.from_template(tokenizer, template, spec.context)
    frame = engine.frame(spec, tokenizer)
    if spec.recipe.pooling == "last" and not frame[-1] and _is_qwens(spec.weights):
        # Its vector is that of this token, which not every build says to add.
        frame = [frame[0], tokenizer.encode("<|endoftext|>")]
    return EncoderIntake(tokenizer, frame, spec.context)


def _is_qwens(weights: Weights) -> bool:
    names = f"{weights.metadata.get('general.name')} {conversion_stem(weights.path)}"
    return bool(re.search(r"(?i)qwen3[- _]embedding", names))


class EncoderWorker:
    def __init__(self, pipe: Pipe, spec: ModelSpec) -> None:
        self._pipe, self._spec = pipe, spec
        self._inbox = SimpleQueue[list[Item] | Cancel | Close]()

    def serve(self) -> NoReturn:
        engine, spec = start_engine(self._spec.engine, self._spec.placement.rpc), self._spec
        if not isinstance(engine, EncodingEngine):
            raise Unsupported(
                f"the engine {spec.engine} runs no models for embeddings or reranking"
            )
        tokenizer = engine.tokenizer(spec)
        intake = open_intake(engine, tokenizer, spec)
        self._pipe.send(Opened(tokenizer.vocabulary))
        threading.Thread(target=self._listen, args=[intake]).start()
        queue = EncoderQueue(encoder := engine.load_encoder(spec), spec)
        (report := MemoryReport(self._pipe, encoder)).update()
        check_wanted()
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
            report.update(busy=not queue.idle)

    def _listen(self, intake: EncoderIntake) -> None:
        lanes = Lanes(self._pipe, intake.take, self._inbox.put)
        with self._pipe.reporting_failure():
            while True:
                match self._pipe.receive():
                    case Encode() | Tokenize() as job:
                        lanes.add(job)
                    case Cancel(id) as cancel:
                        lanes.cancel(id)
                        self._inbox.put(cancel)
                    case command:
                        self._inbox.put(command)
