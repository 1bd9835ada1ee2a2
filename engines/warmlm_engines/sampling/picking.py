"""From logits on the host to tokens, exactly, and mostly in one pass over the vocabulary.

That pass takes the maximum of each group of tokens. The best groups hold the best tokens, which are
all that top-k needs. Without top-k the maxima bound what the other tokens can weigh, and those are
looked at only if the draw would fall differently at the two bounds.

A GPU waits for all this, so numpy is called seldom and for many rows at once, and short lists stay
in Python, where they are faster.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from warmlm_engines.protocol import Sampling
from warmlm_engines.sampling import NO_TOKEN, Floats, Pick, Sampler
from warmlm_engines.sampling.shortlists import Ranked, Shortlists
from warmlm_engines.sampling.untempered import pick_untempered

_GROUP_SIZE = 32
# How many of the best tokens are tried first when there is no top-k.
_HEAD = 64
# A larger top-k is applied as a mask, since ranking so many is slow.
_LONGEST_HEAD = 256
_BLOCK = 512


def pick_rows(
    rows: Floats, samplers: Sequence[Sampler], shortlists: Shortlists | None = None
) -> list[Pick]:
    """A token from each row of logits, which are overwritten.

    `shortlists` change no pick, but every sampler must then be one that `fits_shortlist`.
    """
    candidates = shortlists.over(rows) if shortlists else None
    logprobs = list(map(_prepare, rows, samplers))
    counts = [_head_size(sampler, rows.shape[1]) for sampler in samplers]
    if candidates:
        # Each token is then a group of its own.
        listed, maxima = enumerate(candidates.rank(rows, counts)), rows
        rankings = [ranked or _rank(rows[n : n + 1], counts[n])[0][0] for n, ranked in listed]
    else:
        rankings, maxima = _rank(rows, max(counts))
    picks = []
    for row, (sampler, count, ranked) in enumerate(zip(samplers, counts, rankings, strict=True)):
        best, token = ranked[0]
        # NaN counts as the largest for numpy, but is in no order for Python.
        if not math.isfinite(best) or math.isnan(sum(score for score, _ in ranked)):
            picks.append(Pick(NO_TOKEN))
            continue
        if sampler.filters_first:
            token = pick_untempered(rows[row], sampler)
        elif not sampler.greedy:
            head = _Head(ranked[:count], sampler)
            is_all = count in (sampler.options.top_k, rows.shape[1])
            token = head.choose_alone() if is_all else head.choose_among(rows[row], maxima[row])
        picks.append(_report(token, sampler, logprobs[row]))
    return picks


def _head_size(sampler: Sampler, width: int) -> int:
    top_k = sampler.options.top_k
    return 1 if sampler.greedy else min(top_k if 0 < top_k <= _LONGEST_HEAD else _HEAD, width)


def _rank(rows: Floats, count: int) -> tuple[list[Ranked], Floats]:
    """Each row's best tokens, and its groups' maxima."""
    height, width = rows.shape
    groups, starts = width // _GROUP_SIZE, np.arange(0, rows.size, width)[:, None]
    if groups <= count:
        maxima, places = rows, starts + np.arange(width)
    else:
        # A group is every n-th token, so that its maximum is taken across whole vectors.
        grouped = groups * _GROUP_SIZE
        maxima = np.maximum.reduce(rows[:, :grouped].reshape(height, _GROUP_SIZE, groups), 1)
        best = maxima.argpartition(-count, 1)[:, -count:] + starts
        places = (best[:, None] + np.arange(0, grouped, groups)[:, None]).reshape(height, -1)
        if grouped < width:
            places = np.concatenate([places, starts + np.arange(grouped, width)], 1)
            maxima = np.concatenate([maxima, rows[:, grouped:]], 1)
    scores = rows.take(places)
    kept = scores.argpartition(-count, 1)[:, -count:]
    kept += np.arange(0, scores.size, scores.shape[1])[:, None]
    pairs = map(zip, scores.take(kept).tolist(), (places.take(kept) - starts).tolist())
    return [sorted(row, reverse=True) for row in pairs], maxima


class _Head:
    """The best tokens. The first weighs 1, which makes min-p a plain threshold."""

    def __init__(self, ranked: Ranked, sampler: Sampler) -> None:
        self._ranked, self._options, self._draw = ranked, sampler.options, sampler.draw()
        best, temperature = ranked[0][0], sampler.options.temperature
        self._weights = [math.exp((score - best) / temperature) for score, _ in ranked]
        self._cumulative = list(accumulate(self._weights))
        self._mass = self._cumulative[-1]

    def choose_alone(self) -> int:
        return self._ranked[self._place(0) or 0][1]

    def choose_among(self, scores: Floats, maxima: Floats) -> int:
        options, (best, _), (last, _) = self._options, self._ranked[0], self._ranked[-1]
        # No other token scores above its group's maximum, or the head's last.
        most = _GROUP_SIZE * float(_weigh(np.minimum(maxima, last), best, options).sum())
        if (place := self._place(most)) is not None and place == self._place(0):
            return self._ranked[place][1]

        rest = _weigh(scores, best, options)
        rest[[token for _, token in self._ranked]] = 0
        blocks = _running_blocks(rest)
        if (place := self._place(blocks[-1])) is not None:
            return self._ranked[place][1]
        if lightest := max(options.min_p, self._nucleus_edge(rest, self._mass + blocks[-1])):
            rest *= rest >= lightest
            blocks = _running_blocks(rest)
        target = self._draw * (self._mass + blocks[-1])
        if target <= self._mass:
            return self._ranked[bisect_left(self._cumulative, target)][1]
        return _reach(rest, blocks, target - self._mass)

    def _place(self, rest: float) -> int | None:
        """The pick's place if the other tokens weigh `rest`, or None if it depends on which do.

        The place never falls as `rest` grows.
        """
        cumulative, top_p, min_p = self._cumulative, self._options.top_p, self._options.min_p
        last = size = len(cumulative)
        if self._weights[-1] < min_p:
            last = sum(weight >= min_p for weight in self._weights) - 1
        if top_p < 1:
            last = min(last, bisect_left(cumulative, top_p * (self._mass + rest)))
        if last < size:
            return bisect_left(cumulative, self._draw * cumulative[last])
        place = bisect_left(cumulative, self._draw * (self._mass + rest))
        return None if place == size or (rest and (top_p < 1 or min_p)) else place

    def _nucleus_edge(self, rest: Floats, total: float) -> float:
        """The weight of the lightest token that top-p keeps, if that lies beyond the head."""
        top_p = self._options.top_p
        # All tokens lighter than this weigh less together than what is cut, so need no sorting.
        floor = (1 - top_p) * total / len(rest)
        if top_p == 1 or not len(ordered := np.sort(rest.compress(rest >= floor))[::-1]):
            return floor
        return float(ordered[_reach(ordered, _running_blocks(ordered), top_p * total - self._mass)])


def _weigh(scores: Floats, best: float, options: Sampling) -> Floats:
    """In place."""
    scores -= best
    scores *= 1 / options.temperature
    np.exp(scores, out=scores)
    return scores


def _running_blocks(weights: Floats) -> list[float]:
    """A running sum by blocks, since one by tokens is slow."""
    return list(accumulate(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)).tolist()))


def _reach(weights: Floats, blocks: list[float], target: float) -> int:
    """Where the running sum reaches `target`."""
    block = bisect_left(blocks, min(target, blocks[-1]))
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
        np.add.at(logits, sampler.offsets.tokens, sampler.offsets.values)
    # The spread is that of all tokens. The few that a grammar allows would say little.
    reach = sampler.sigmas * logits[logits > -np.inf].std() if sampler.sigmas else None
    if sampler.allowed is not None:
        np.putmask(logits, ~sampler.allowed, -np.inf)
    if reach is not None:
        np.putmask(logits, logits < logits.max() - reach, -np.inf)
    if not sampler.greedy and _LONGEST_HEAD < (top_k := sampler.options.top_k) < len(logits):
        np.putmask(logits, logits < np.partition(logits, -top_k)[-top_k], -np.inf)
    return logprobs


def _report(token: int, sampler: Sampler, logprobs: Floats | None) -> Pick:
    if logprobs is None:
        return Pick(token)
    count = sampler.options.top_logprobs
    best = _rank(logprobs[None], count)[0][0] if count else []
    return Pick(token, float(logprobs[token]), tuple((other, logprob) for logprob, other in best))
