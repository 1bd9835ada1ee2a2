"""A smaller model that drafts. It has a prefix cache of its own, and holds only settled tokens."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from warmlm_engines.backend import Backend, Run
from warmlm_engines.kvcache.prefix_cache import CachedSequence, PrefixCache
from warmlm_engines.protocol import LoadError, Sampling
from warmlm_engines.request import Request
from warmlm_engines.sampling import NO_TOKEN, Sampler
from warmlm_engines.speculative.drafter import CostlyDrafter
from warmlm_engines.tokenizer import Tokenizer

# It may fall this far behind a reply, and still catch up in its first pass of a draft.
_LAG = 16


def check_vocabularies(own: Tokenizer, other: Tokenizer) -> None:
    """Models of one family differ in their padding, and in markers that only one of them has."""
    spared = {*own.added.values(), *other.added.values()}
    for token in range(max(own.vocabulary.size, other.vocabulary.size)):
        ours, theirs = (t.piece(token) if token < t.vocabulary.size else b"" for t in (own, other))
        if ours != theirs and token not in spared:
            raise LoadError(
                f"the draft model has another vocabulary: "
                f"its token {token} is {theirs!r}, not {ours!r}"
            )


class ModelDrafter(CostlyDrafter):
    def __init__(self, backend: Backend, checkpoint_bytes: int, target_width: int) -> None:
        super().__init__()
        self._backend, self._traits = backend, backend.traits
        self._cache = PrefixCache(backend, checkpoint_bytes, None)
        self._entries: dict[Request, CachedSequence] = {}
        width = self._traits.vocabulary_size
        self._onward, self._last = (
            Sampler(Sampling(temperature=0), width, banned=range(target_width, width))
            for _ in range(2)
        )
        # Under a mask, no backend starts a pass after the last.
        self._last.restrict(np.ones(width, np.bool_))

    def follow(
        self, fed: Mapping[Request, int], budget: int, pays: Callable[[Sequence[float]], bool]
    ) -> None:
        """Keep up, given how much of each running request the model has been fed.

        That has a cost, so a request is left alone unless its acceptance probabilities may pay.
        """
        for request in [request for request in self._entries if request not in fed]:
            self._cache.unlock(self._entries.pop(request))
        budget, runs = min(budget, self._traits.step_tokens), {}
        for request, length in fed.items():
            entry = self._entry(request) if pays(self.probabilities(request, _LAG)) else None
            if entry and budget and length - len(entry.tokens) > _LAG // 2:
                start = len(entry.tokens)
                forks = [] if self._traits.rewinds else [f for f in request.forks if f > start]
                end = min(length, len(request.tokens) - 1, start + budget, *forks)
                runs[request], budget = self._run(request, end, None), budget - (end - start)
        self._feed(runs)

    def acceptance(self, request: Request, run: Run, most: int, least: float) -> Sequence[float]:
        entry, probabilities = (
            self._entries.get(request),
            super().acceptance(request, run, most, least),
        )
        is_near = entry is not None and len(request.tokens) - len(entry.tokens) <= _LAG
        return probabilities if is_near else []

    def draft(
        self, depths: Mapping[Request, int], runs: Mapping[Request, Run]
    ) -> dict[Request, Sequence[int]]:
        chosen = dict(list(depths.items())[: max(1, self._traits.step_tokens // _LAG)])
        firsts = {r: self._run(r, len(r.tokens), self._sampler(1, n)) for r, n in chosen.items()}
        picks = self._feed(firsts, spare=sum(chosen.values()))
        drafts = {request: [picks[request]] for request in picks}
        deep = [request for request in drafts if chosen[request] > 1]
        slots = {request: self._entries[request].slot for request in deep}
        saved = (
            {} if self._traits.rewinds else {r: self._backend.checkpoint(slots[r]) for r in deep}
        )
        for depth in range(1, max(chosen.values())):
            going = [request for request in deep if len(drafts[request]) == depth < chosen[request]]
            steps = [
                Run(
                    slots[r],
                    len(r.tokens) + depth - 1,
                    drafts[r][-1:],
                    self._sampler(depth + 1, chosen[r]),
                )
                for r in going
            ]
            picked = self._backend.run(steps) if steps else {}
            for request in going:
                if (token := picked[slots[request]].token) != NO_TOKEN:
                    drafts[request].append(token)
        for request in deep:
            self._backend.truncate(slots[request], len(request.tokens), saved.get(request))
        return dict(drafts)

    def _sampler(self, depth: int, deepest: int) -> Sampler:
        return self._last if depth == deepest else self._onward

    def _entry(self, request: Request) -> CachedSequence | None:
        if request not in self._entries:
            match = self._cache.match(request.tokens, ())
            if self._cache.spare(match) >= len(request.tokens) - match.length:
                self._entries[request] = self._cache.lock(match, request.settled)
        return self._entries.get(request)

    def _run(self, request: Request, end: int, sampler: Sampler | None) -> Run:
        entry, width = self._entries[request], self._traits.vocabulary_size
        # It sees no pictures.
        tokens = [t if 0 <= t < width else 0 for t in request.tokens[len(entry.tokens) : end]]
        return Run(entry.slot, len(entry.tokens), tokens, sampler)

    def _feed(self, runs: Mapping[Request, Run], spare: int = 0) -> dict[Request, int]:
        """Without room, nothing is fed, and the youngest request gives its share up."""
        runs = {request: run for request, run in runs.items() if run.tokens}
        if not runs:
            return {}
        if not self._cache.evict(spare + sum(len(run.tokens) for run in runs.values())):
            self._cache.unlock(self._entries.popitem()[1])
            return {}
        picks = self._backend.run(list(runs.values()))
        for request, run in runs.items():
            end = run.start + len(run.tokens)
            self._cache.insert(self._entries[request], request.tokens[run.start : end])
            if end in request.forks:
                self._cache.checkpoint(self._entries[request])
        tokens = {request: picks[run.slot].token for request, run in runs.items() if run.sampler}
        return {request: token for request, token in tokens.items() if token != NO_TOKEN}
