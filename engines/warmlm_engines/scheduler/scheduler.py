"""The step loop: decide who runs, run them together, hand out what they made."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from warmlm_engines.backend import Backend, Checkpoint, EncodingAhead, Run
from warmlm_engines.kvcache.common_prefix import common_length
from warmlm_engines.kvcache.offload import Offload
from warmlm_engines.kvcache.prefix_cache import CachedSequence, Match, PrefixCache
from warmlm_engines.protocol import DRAFT_TOKENS_PER_STEP, Output
from warmlm_engines.request import Request
from warmlm_engines.sampling import Pick
from warmlm_engines.scheduler.job_queue import JobQueue
from warmlm_engines.scheduler.lora_turns import LoraTurns
from warmlm_engines.scheduler.pace import Pace
from warmlm_engines.speculative.draft_model import ModelDrafter
from warmlm_engines.speculative.drafter import Drafter
from warmlm_engines.speculative.planner import DraftPlanner

# A shared prefix shorter than this is cheaper to compute again than to wait or checkpoint for.
_WORTH_SHARING = 16
# Cells set aside for each request's next tokens, so that none is admitted only to be paused.
_HEADROOM = 32
# A reply with more than this to feed, after a pause, is prefilled like a prompt.
_LONGEST_DECODE_RUN = 32


class Scheduler:
    """Serves the `parallel` requests that the queue admits.

    Such a request runs while it has a sequence in the cache;
    it has none while it waits for KV cells, or for another to compute a prefix that they share.
    """

    def __init__(
        self,
        backend: Backend,
        parallel: int,
        checkpoint_bytes: int,
        draft_tokens: int | None,
        offload: Offload | None,
        drafter: Drafter | None = None,
        exchange: Callable[[list[Output]], None] | None = None,
    ) -> None:
        """In the midst of a long step, `exchange` takes outputs, and may add and cancel jobs."""
        self._backend = backend
        self._traits = backend.traits
        self._encoder = backend if isinstance(backend, EncodingAhead) else None
        self._exchange, self._interludes = exchange, 0
        self.cache = PrefixCache(backend, checkpoint_bytes, offload)
        self._offload = offload
        self._drafts = DraftPlanner(draft_tokens, drafter) if draft_tokens != 0 else None
        self._draft_model = drafter if isinstance(drafter, ModelDrafter) else None
        self._queue = JobQueue(parallel)
        self._entries: dict[Request, CachedSequence] = {}
        self._turns = LoraTurns()
        self._pace = Pace()

    @property
    def idle(self) -> bool:
        return not self._queue.admitted

    def add(self, requests: Iterable[Request]) -> None:
        self._queue.add(requests)

    def cancel(self, job: int) -> None:
        """End a job wherever it is. What it computed stays in the cache for a retry."""
        self._queue.cancel(job)
        for request in [request for request in self._entries if request.job == job]:
            self._pause(request)

    def step(self) -> list[Output]:
        self._pace.begin_step()
        self._admit()
        while self._encode_tiles(runs := self._plan()):
            pass
        return self._run_step(runs, self._plan)

    def _encode_tiles(self, runs: dict[Request, Run]) -> bool:
        """Text gets steps of its own meanwhile. True if it did, which outdates the plan."""
        before = self._interludes
        for run in runs.values():
            if self._encoder and run.tile and not run.tile_offset and self._interludes == before:
                self._encoder.encode_ahead(run, self._interlude)
        return self._interludes != before

    def _interlude(self) -> None:
        if self._exchange and self._pace.is_due:
            self._interludes += 1
            self._admit()
            plan = partial(self._plan, tiles=False)
            self._exchange(self._run_step(plan(), plan))
            self._pace.begin_step()

    def _run_step(
        self, runs: dict[Request, Run], plan: Callable[[], dict[Request, Run]]
    ) -> list[Output]:
        was_due = self._pace.is_due
        while not self.cache.evict(sum(len(run.tokens) for run in runs.values())):
            self._pause(self._running()[-1])
            runs = plan()
        if self._replying and self._pace.is_due and not was_due:
            # Saving what was evicted has taken the prompts' time.
            return self._run_step(plan(), plan)
        if not runs:
            return []

        started = time.perf_counter()
        fed = sum(len(run.tokens) for run in runs.values())
        decoding = {request for request, run in runs.items() if request.has_picked and run.sampler}
        prefills = len(decoding) < len(runs)
        # Beside a prompt, a pass is busy enough.
        drafts = None if prefills else self._drafts
        fallbacks = self._add_drafts(drafts, runs, fed) if drafts else {}
        self._add_tokens_to_score(runs, fed)
        picks = self._backend.run(list(runs.values()))
        outputs = []
        for request, run in runs.items():
            if output := self._settle(request, run, picks.get(run.slot), fallbacks.get(request)):
                outputs.append(output)

        seconds, drafted = time.perf_counter() - started, sum(len(r.draft) for r in runs.values())
        self._turns.spend(seconds)
        if self._offload:
            self._offload.earn(seconds)
        if prefills:
            depth = max(run.start for r, run in runs.items() if r not in decoding)
            self._pace.observe(fed + drafted, depth, seconds)
        if drafts:
            drafts.observe(runs.values(), seconds)
        if self._draft_model and self._drafts:
            read = {request: len(entry.tokens) for request, entry in self._entries.items()}
            pays = partial(self._drafts.may_pay, self._draft_model, max(1, len(runs)))
            self._draft_model.follow(read, max(fed, self._pace.chunk), pays)
        return outputs

    def _add_drafts(
        self, drafts: DraftPlanner, runs: dict[Request, Run], fed: int
    ) -> dict[Request, Checkpoint]:
        """Returns what to go back to, where the backend cannot just drop a rejected draft."""
        drops, longest = self._traits.drops_drafts, self._traits.longest_dropped
        # Going back means feeding the run again, so it must be short.
        most = {
            r: r.tokens_left - 1 if drops or len(run.tokens) == 1 else 0 for r, run in runs.items()
        }
        if longest:
            if fed > len(runs):
                return {}
            most = dict.fromkeys(runs, min(longest - 1, *most.values()))
        chosen = drafts.choose(runs, most, self._traits.step_tokens - fed, evenly=bool(longest))
        if not chosen or not self.cache.evict(fed + sum(map(len, chosen.values()))):
            return {}
        for request, draft in chosen.items():
            runs[request].draft = draft
        return {} if drops else {r: self._backend.checkpoint(runs[r].slot) for r in chosen}

    def _add_tokens_to_score(self, runs: dict[Request, Run], fed: int) -> None:
        """Scoring counts as prefill, so there are no other drafts."""
        scored = [(run, r.scoring) for r, run in runs.items() if r.scoring and run.sampler]
        room = min(DRAFT_TOKENS_PER_STEP, self._traits.step_tokens - fed)
        if scored and room > 0 and self.cache.evict(fed + room):
            for run, scoring in scored:
                run.draft = scoring.draft(room)
                room -= len(run.draft)

    def _settle(
        self, request: Request, run: Run, pick: Pick | None, fallback: Checkpoint | None
    ) -> Output | None:
        """Give a request its picks, and record what its sequence now holds."""
        entry, end = self._entries[request], run.start + len(run.tokens)
        request.forward_passes += 1
        if pick and run.draft:
            end += (accepted := self._verify(request, run, pick))
            if accepted < len(run.draft) and not request.is_spoilt:
                end = run.start if fallback else end
                self._backend.truncate(run.slot, end, fallback)
        elif pick:
            request.accept(pick)
        self.cache.insert(entry, request.tokens[run.start : end])
        if end in request.forks:
            self.cache.checkpoint(entry)
        output = request.output() if pick else None
        if output and output.finish:
            self._queue.finish(request)
            self._pause(request)
        if request.is_spoilt:
            # With nothing of the request's to blame, the weights or the KV cache are damaged.
            if not request.lora_set and run.sampler and run.sampler.allowed is None:
                raise ArithmeticError(
                    "the model's logits are not numbers; its weights may be damaged"
                )
            self.cache.discard(entry)
        return output

    def _verify(self, request: Request, run: Run, pick: Pick) -> int:
        """Pick on while the picks are the draft's tokens. So they are what they would have been."""
        first, accepted = len(request.tokens), 0
        while True:
            goes_on = request.accept(pick)
            made = len(request.tokens) - first
            while accepted < min(made, len(run.draft)):
                if request.tokens[first + accepted] != run.draft[accepted]:
                    break
                accepted += 1
            if accepted < made or not goes_on:
                if request.has_picked and not request.is_spoilt:
                    request.drafted_tokens += len(run.draft)
                    request.accepted_tokens += accepted
                    if self._drafts:
                        self._drafts.learn(request, len(run.draft), accepted)
                return accepted
            pick = self._backend.pick_after(run, accepted)

    def _running(self) -> list[Request]:
        return [request for request in self._queue.admitted if request in self._entries]

    def _admit(self) -> None:
        for request in [r for r in self._entries if r not in self._queue.admitted]:
            self._pause(request)
        for request in self._queue.admitted:
            if request in self._entries:
                continue
            match = self.cache.match(request.tokens, request.lora_set)
            if self._waits_for_prefix(request, match):
                continue
            while self._claimed() + _claim(request, match.length) > self.cache.spare(match):
                last = self._running()[-1]
                if self._queue.rank(last) <= self._queue.rank(request):
                    # Nobody overtakes it, or a long prompt could wait for ever.
                    return
                self._pause(last)
            cells = (_claim(request, 0), self._claimed())
            if best := self.cache.recall(request.tokens, match, *cells, waits=not self._replying):
                self._entries[request] = self.cache.lock(best, request.settled)
                request.start(best.length, self._traits.vocabulary_size)
                # Prompts have parted here once without a checkpoint to use, and may do so again.
                _expect_fork(request, best.agreement, near=best.length)
            if self._replying and self._pace.is_due:
                return

    @property
    def _replying(self) -> bool:
        return any(request.has_picked for request in self._entries)

    def _claimed(self) -> int:
        return sum(_claim(request, len(entry.tokens)) for request, entry in self._entries.items())

    def _waits_for_prefix(self, request: Request, match: Match) -> bool:
        for leader, entry in self._entries.items():
            if leader.lora_set != request.lora_set:
                continue
            shared = min(common_length(leader.tokens, request.tokens), len(request.tokens) - 1)
            if shared > len(entry.tokens) and shared - match.length >= _WORTH_SHARING:
                _expect_fork(leader, shared, near=match.length)
                return True
        return False

    def _plan(self, *, tiles: bool = True) -> dict[Request, Run]:
        """Every reply gets its next tokens; prompts share the rest of the step, oldest first."""
        running = [r for r in self._running() if tiles or not self._run(r, 1).tile]
        any_decodes = any(request.has_picked for request in running)
        if running and not self._traits.mixes_adapters:
            lora_set = self._turns.choose([request.lora_set for request in running])
            running = [request for request in running if request.lora_set == lora_set]
        decoding = [r for r in running if r.has_picked and self._unfed(r) <= _LONGEST_DECODE_RUN]
        budget, runs = self._traits.step_tokens - len(decoding), {}
        for request in decoding:
            runs[request] = self._run(request, 1 + budget)
            budget -= len(runs[request].tokens) - 1
        prefilling = [request for request in running if request not in runs]
        if prefilling and (any_decodes or not tiles):
            depth = max(len(self._entries[request].tokens) for request in prefilling)
            budget = min(budget, self._pace.budget(depth))
        # The shortest prompt has half the step, so that it need not wait out a long one.
        shortest = min(prefilling, key=self._unfed, default=None)
        if shortest and shortest is not prefilling[0] and budget > 1:
            runs[shortest] = self._run(shortest, budget // 2)
            budget -= len(runs[shortest].tokens)
        for request in prefilling:
            if request not in runs and budget > 0:
                runs[request] = self._run(request, budget)
                budget -= len(runs[request].tokens)
        return runs

    def _unfed(self, request: Request) -> int:
        return len(request.tokens) - len(self._entries[request].tokens)

    def _run(self, request: Request, most: int) -> Run:
        entry = self._entries[request]
        start = len(entry.tokens)
        end = min(len(request.tokens), start + most)
        for first, tile in request.tiles.items():
            if first <= start < (last := first + tile.tokens):
                tokens = request.tokens[start : last if tile.is_whole else min(end, last)]
                return Run(
                    entry.slot, start, tokens, None, request.lora_set, (), tile, start - first
                )
            end = min(end, first) if start < first else end
        if not self._traits.rewinds:
            end = min([end, *(fork for fork in request.forks if fork > start)])
        sampler = request.sampler if end == len(request.tokens) else None
        return Run(entry.slot, start, request.tokens[start:end], sampler, request.lora_set)

    def _pause(self, request: Request) -> None:
        self.cache.unlock(self._entries.pop(request))


def _claim(request: Request, computed: int) -> int:
    """The cells that a request is about to need."""
    return len(request.tokens) - computed + min(_HEADROOM, request.tokens_left)


def _expect_fork(request: Request, length: int, *, near: int) -> None:
    """Plan a checkpoint at `length`, unless `near` or a planned one comes only just before it."""
    if not any(length - _WORTH_SHARING < fork <= length for fork in (near, *request.forks)):
        request.forks.add(length)
