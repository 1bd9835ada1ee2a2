"""The step loop: decide who runs, run them together, hand out what they made."""

import time
from collections.abc import Iterable

from warmlm_engines.backend import Backend, Run
from warmlm_engines.prefix_cache import Entry, Match, PrefixCache, common_length
from warmlm_engines.protocol import Output
from warmlm_engines.request import Request
from warmlm_engines.turns import Turns

# A shared prefix shorter than this is cheaper to compute again than to wait or checkpoint for.
_WORTH_SHARING = 16
# Room set aside for each request's next tokens, so that none is admitted only to be paused.
_HEADROOM = 32
# While replies are flowing, a step reads as much prompt as takes about this long.
_STEP_SECONDS = 0.5
_SMALLEST_CHUNK = 32


class Scheduler:
    """Serves requests in order of arrival.

    The first `parallel` have a seat. A seated request runs while it has an entry in the cache; it
    has none while it waits for room, or for another request to compute a prefix that they share.
    """

    def __init__(self, backend: Backend, parallel: int, checkpoint_bytes: int) -> None:
        self._backend = backend
        self._traits = backend.traits
        self._parallel = parallel
        self._cache = PrefixCache(backend, checkpoint_bytes)
        self._requests: list[Request] = []
        self._entries: dict[Request, Entry] = {}
        self._turns = Turns()
        self._chunk = 4 * _SMALLEST_CHUNK

    @property
    def idle(self) -> bool:
        return not self._requests

    def add(self, requests: Iterable[Request]) -> None:
        self._requests.extend(requests)

    def cancel(self, job: int) -> None:
        """End a job wherever it is. What it computed stays in the cache for a retry."""
        for request in [request for request in self._requests if request.job == job]:
            self._remove(request)

    def step(self) -> list[Output]:
        self._admit()
        runs = self._plan()
        while not self._cache.evict(sum(len(run.tokens) for run in runs.values())):
            self._pause(self._running()[-1])
            runs = self._plan()

        started = time.perf_counter()
        picks = self._backend.run(list(runs.values()))
        self._pace(sum(len(run.tokens) for run in runs.values()), time.perf_counter() - started)

        outputs = []
        for request, run in runs.items():
            entry = self._entries[request]
            self._cache.insert(entry, run.tokens)
            request.forward_passes += 1
            if len(entry.tokens) in request.forks:
                self._cache.checkpoint(entry)
            if run.slot in picks:
                outputs.append(request.accept(picks[run.slot]))
                if outputs[-1].finish:
                    self._remove(request)
        return outputs

    def _running(self) -> list[Request]:
        return [request for request in self._requests[: self._parallel] if request in self._entries]

    def _admit(self) -> None:
        for request in self._requests[: self._parallel]:
            if request in self._entries:
                continue
            match = self._cache.match(request.tokens, request.blend)
            if self._waits_for_prefix(request, match):
                continue
            claimed = sum(_claim(r, len(entry.tokens)) for r, entry in self._entries.items())
            if claimed + _claim(request, match.length) > self._cache.spare(match):
                # Nobody overtakes it, or a long prompt could wait for ever.
                return
            self._entries[request] = self._cache.lock(match, request.settled)
            request.start(match.length, self._traits.vocabulary_size)
            # Prompts have parted here once without a checkpoint to use, and may do so again.
            _expect_fork(request, match.agreement, near=match.length)

    def _waits_for_prefix(self, request: Request, match: Match) -> bool:
        for leader, entry in self._entries.items():
            if leader.blend != request.blend:
                continue
            shared = min(common_length(leader.tokens, request.tokens), len(request.tokens) - 1)
            if shared > len(entry.tokens) and shared - match.length >= _WORTH_SHARING:
                _expect_fork(leader, shared, near=match.length)
                return True
        return False

    def _plan(self) -> dict[Request, Run]:
        """Every reply gets its next tokens; prompts share the rest of the step, oldest first."""
        running = self._running()
        anyone_listens = any(request.has_picked for request in running)
        if not self._traits.mixes_adapters:
            blend = self._turns.choose([request.blend for request in running])
            running = [request for request in running if request.blend == blend]
        flowing = [r for r in running if r.has_picked and self._unread(r) <= _SMALLEST_CHUNK]
        budget, runs = self._traits.step_tokens - len(flowing), {}
        for request in flowing:
            runs[request] = self._run(request, 1 + budget)
            budget -= len(runs[request].tokens) - 1
        if anyone_listens:
            budget = min(budget, self._chunk)
        reading = [request for request in running if request not in runs]
        # The shortest prompt has half the step, so that it need not wait out a long one.
        shortest = min(reading, key=self._unread, default=None)
        if shortest and shortest is not reading[0] and budget > 1:
            runs[shortest] = self._run(shortest, budget // 2)
            budget -= len(runs[shortest].tokens)
        for request in reading:
            if request not in runs and budget > 0:
                runs[request] = self._run(request, budget)
                budget -= len(runs[request].tokens)
        return runs

    def _unread(self, request: Request) -> int:
        return len(request.tokens) - len(self._entries[request].tokens)

    def _run(self, request: Request, most: int) -> Run:
        entry = self._entries[request]
        start = len(entry.tokens)
        end = min(len(request.tokens), start + most)
        if not self._traits.rewinds:
            end = min([end, *(fork for fork in request.forks if fork > start)])
        sampler = request.sampler if end == len(request.tokens) else None
        return Run(entry.slot, start, request.tokens[start:end], sampler, request.blend)

    def _pace(self, tokens: int, seconds: float) -> None:
        self._turns.spend(seconds)
        if tokens >= _SMALLEST_CHUNK:
            self._chunk = max(_SMALLEST_CHUNK, int(tokens * _STEP_SECONDS / seconds))

    def _pause(self, request: Request) -> None:
        self._cache.unlock(self._entries.pop(request))

    def _remove(self, request: Request) -> None:
        self._requests.remove(request)
        if request in self._entries:
            self._pause(request)


def _claim(request: Request, computed: int) -> int:
    """The room that a request is about to need."""
    return len(request.tokens) - computed + min(_HEADROOM, request.tokens_left)


def _expect_fork(request: Request, length: int, *, near: int) -> None:
    """Plan a checkpoint at `length`, unless `near` or a planned one comes only just before it."""
    if not any(length - _WORTH_SHARING < fork <= length for fork in (near, *request.forks)):
        request.forks.add(length)
