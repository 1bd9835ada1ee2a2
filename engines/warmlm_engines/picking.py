"""From logits on the host to tokens, exactly, and mostly in one pass over the vocabulary.

That pass takes the maximum of each group of tokens. The best groups hold the best tokens, which are
all that top-k needs. Without top-k the maxima bound what the other tokens can weigh, and those are
looked at only if the draw would fall differently at the two bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warmlm_engines.protocol import Sampling
from warmlm_engines.sampling import Floats, Pick, Sampler

Tokens = NDArray[np.intp]

_GROUP_SIZE = 32
# How many of the best tokens are tried first when there is no top-k.
_HEAD = 64
_BLOCK = 512


@dataclass(frozen=True, slots=True)
class Ranking:
    """For each row: its best tokens and their scores, best first, and its groups' maxima."""

    tokens: Tokens
    scores: Floats
    maxima: Floats


def rank(rows: Floats, count: int) -> Ranking:
    """A few large operations, so that several threads can each rank some rows."""
    height, width = rows.shape
    groups, lines = width // _GROUP_SIZE, np.arange(height)[:, None]
    if groups <= count:
        maxima, tokens = rows, np.broadcast_to(np.arange(width), rows.shape)
    else:
        # A group is every n-th token, so that its maximum is taken across whole vectors.
        grouped = groups * _GROUP_SIZE
        maxima = rows[:, :grouped].reshape(height, _GROUP_SIZE, groups).max(axis=1)
        best = maxima.argpartition(-count, axis=1)[:, -count:]
        tokens = (best[:, None] + np.arange(0, grouped, groups)[:, None]).reshape(height, -1)
        if grouped < width:
            rest = np.broadcast_to(np.arange(grouped, width), (height, width - grouped))
            tokens, maxima = np.hstack([tokens, rest]), np.hstack([maxima, rows[:, grouped:]])
        tokens = tokens[lines, rows[lines, tokens].argpartition(-count, axis=1)[:, -count:]]
    scores = rows[lines, tokens]
    order = (-scores).argsort(axis=1)[:, :count]
    return Ranking(tokens[lines, order], scores[lines, order], maxima)


class Picker:
    """Picks a token from each row of logits, which it overwrites."""

    def __init__(self, rows: Floats, samplers: Sequence[Sampler]) -> None:
        if np.isnan(rows[:, 0]).any():
            raise ArithmeticError("the model's logits are not numbers; its weights may be damaged")
        self._rows, self._samplers = rows, samplers
        self._logprobs = [_prepare(*pair) for pair in zip(rows, samplers, strict=True)]
        self._count = max(map(self._head, samplers))
        self._ranking: Ranking | None = None

    def rank(self) -> Ranking:
        """The slow part of picking, which may be done first on another thread."""
        self._ranking = self._ranking or rank(self._rows, self._count)
        return self._ranking

    def picks(self) -> list[Pick]:
        return [
            _report(self._token(n, s), s, self._logprobs[n]) for n, s in enumerate(self._samplers)
        ]

    def _head(self, sampler: Sampler) -> int:
        top_k = sampler.options.top_k
        return 1 if sampler.greedy else top_k if 0 < top_k < self._rows.shape[1] else _HEAD

    def _token(self, row: int, sampler: Sampler) -> int:
        ranking, options, count = self.rank(), sampler.options, self._head(sampler)
        tokens, scores = ranking.tokens[row, :count], ranking.scores[row, :count]
        if sampler.greedy:
            return int(tokens[0])
        head = _Head(_weights(scores, scores[0], options), options, sampler.draw())
        place = head.choose(0)
        if options.top_k != count and len(tokens) < self._rows.shape[1]:
            # No token outside the head scores above its group's maximum, or the head's last.
            bounds = _weights(np.minimum(ranking.maxima[row], scores[-1]), scores[0], options)
            if place != head.choose(_GROUP_SIZE * float(bounds.sum())):
                rest = _weights(self._rows[row], scores[0], options)
                rest[tokens] = 0
                return head.choose_among_all(tokens, rest)
        return int(tokens[place or 0])


class _Head:
    """The best tokens' weights, in order. The first is 1, which makes min-p a plain threshold."""

    def __init__(self, weights: Floats, options: Sampling, draw: float) -> None:
        self._options, self._draw = options, draw
        self._cumulative = weights.cumsum(dtype=np.float64)
        self._mass = float(self._cumulative[-1])
        self._heavy = (
            int(np.count_nonzero(weights >= options.min_p)) if options.min_p else len(weights)
        )

    def choose(self, rest: float) -> int | None:
        """The pick's place if the other tokens weigh `rest`, or None if that is not enough to know.

        The place never falls as `rest` grows.
        """
        kept = self._kept(rest)
        if kept < len(self._cumulative):
            return int(self._cumulative.searchsorted(self._draw * self._cumulative[kept]))
        filtered = self._options.top_p < 1 or self._options.min_p
        place = int(self._cumulative.searchsorted(self._draw * (self._mass + rest)))
        return None if (rest and filtered) or place == len(self._cumulative) else place

    def choose_among_all(self, tokens: Tokens, rest: Floats) -> int:
        """`rest` has every token's weight, but 0 for the head's."""
        options, others = self._options, float(rest.sum())
        if (place := self.choose(others)) is not None:
            return int(tokens[place])
        lightest = options.min_p
        if options.top_p < 1:
            # All tokens lighter than this weigh less together than what is cut, so need no sorting.
            floor = (1 - options.top_p) * (self._mass + others) / len(rest)
            ordered = np.sort(rest[rest >= floor])[::-1]
            wanted = options.top_p * (self._mass + others) - self._mass
            lightest = max(lightest, ordered[_reach(ordered, wanted)] if len(ordered) else floor)
        if lightest:
            rest *= rest >= lightest
            others = float(rest.sum())
        target = self._draw * (self._mass + others)
        if target <= self._mass:
            return int(tokens[self._cumulative.searchsorted(target)])
        return _reach(rest, target - self._mass)

    def _kept(self, rest: float) -> int:
        """The last place that the filters keep. Past the end if they may keep other tokens."""
        size = len(self._cumulative)
        last = self._heavy - 1 if self._heavy < size else size
        if self._options.top_p < 1:
            return min(
                last, int(self._cumulative.searchsorted(self._options.top_p * (self._mass + rest)))
            )
        return last


def _weights(scores: Floats, best: np.float32, options: Sampling) -> Floats:
    weights = scores - best
    weights *= 1 / options.temperature
    np.exp(weights, out=weights)
    return weights


def _reach(weights: Floats, target: float) -> int:
    """Where the running sum reaches `target`. Blocks first, since a running sum is slow."""
    blocks = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)).cumsum(dtype=np.float64)
    block = int(blocks.searchsorted(min(target, blocks[-1])))
    inside = weights[block * _BLOCK : (block + 1) * _BLOCK].cumsum(dtype=np.float64)
    target -= blocks[block - 1] if block else 0
    return block * _BLOCK + int(inside.searchsorted(min(target, inside[-1])))


def _prepare(logits: Floats, sampler: Sampler) -> Floats | None:
    """Turn logits into scores in place. Returns the model's log-probabilities, if wanted."""
    logprobs = None
    if sampler.options.top_logprobs is not None:
        logprobs = logits - logits.max()
        logprobs -= np.log(np.exp(logprobs).sum())
    if sampler.repeated:
        tokens, penalty = np.array(sampler.repeated.tokens), sampler.options.repetition_penalty
        logits[tokens] *= np.where(logits[tokens] > 0, 1 / penalty, penalty)
    if sampler.offsets:
        logits[np.array(sampler.offsets.tokens)] += sampler.offsets.values
    if sampler.allowed is not None:
        np.putmask(logits, ~sampler.allowed, -np.inf)
    return logprobs


def _report(token: int, sampler: Sampler, logprobs: Floats | None) -> Pick:
    if logprobs is None:
        return Pick(token)
    count = sampler.options.top_logprobs
    best = rank(logprobs[None], count).tokens[0].tolist() if count else []
    return Pick(token, float(logprobs[token]), tuple((i, float(logprobs[i])) for i in best))
