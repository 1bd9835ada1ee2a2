"""Jobs are taken in on several threads, so that none waits behind a much larger one."""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

from warmlm_engines.protocol import Accepted, Encode, Job, Refused, Span, TokenIds, Tokenize
from warmlm_engines.stacks import start_deep_thread
from warmlm_engines.worker.pipe import Pipe

Order = TypeVar("Order", bound=Job | Encode | Tokenize)
Work = TypeVar("Work")

# In characters. All that is smaller shares a lane, and so keeps its order.
_SMALL = 16_384


class Lanes(Generic[Order, Work]):
    """A lane has jobs of one size, within a factor of four, with rules to compile or none."""

    def __init__(
        self,
        pipe: Pipe,
        take: Callable[[Order], tuple[Accepted | Refused, Work]],
        hand_over: Callable[[Work], None],
    ) -> None:
        self._pipe, self._take, self._hand_over = pipe, take, hand_over
        self._lanes: dict[Hashable, SimpleQueue[int]] = {}
        self._jobs: dict[int, Order] = {}
        self._lock = threading.Lock()

    def add(self, job: Order) -> None:
        if (kind := _kind(job)) not in self._lanes:
            self._lanes[kind] = SimpleQueue()
            start_deep_thread(partial(self._serve, self._lanes[kind]))
        self._jobs[job.id] = job
        self._lanes[kind].put(job.id)

    def cancel(self, job: int) -> None:
        """After this, the job has either been handed over or never will be."""
        with self._lock:
            self._jobs.pop(job, None)

    def _serve(self, lane: SimpleQueue[int]) -> None:
        with self._pipe.reporting_failure():
            while True:
                self._take_in(lane.get())

    def _take_in(self, id: int) -> None:
        if (job := self._jobs.get(id)) is None:
            return
        verdict, work = self._take(job)
        with self._lock:
            if self._jobs.pop(id, None):
                self._pipe.send(verdict)
                self._hand_over(work)


def _kind(job: Job | Encode | Tokenize) -> Hashable:
    rules: tuple[str | None, ...] = ()
    if isinstance(job, Job):
        grammar, words = job.generation.grammar, job.generation.bad_words
        rules = (*words, grammar.lark, grammar.given) if grammar else tuple(words)
        size = _size((job.prompts, job.generation.prediction, rules))
    else:
        size = _size(job.given if isinstance(job, Tokenize) else job.inputs)
    return ((size // _SMALL).bit_length() + 1) // 2, bool(rules)


def _size(given: object) -> int:
    match given:
        case str(text) | Span(text):
            return len(text)
        case TokenIds(ids):
            return len(ids)
    return sum(map(_size, given)) if isinstance(given, tuple) else 0
