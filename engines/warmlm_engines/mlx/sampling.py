"""The picks of `warmlm_engines.picking` as a lazy graph, so that logits stay on the device."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import cast

import mlx.core as mx
import numpy as np

from warmlm_engines.sampling import NO_TOKEN, Pick, Sampler

# Temperature, top-k, top-p and min-p. None is greedy, and a sampler picks in llama.cpp's order.
_Filters = tuple[float, int, float, float] | Sampler | None
_LEAST_TOP_P = 1e-9
_GROUP_SIZE = 64
# With fewer groups than this for each token that is wanted, too few of them would be passed over.
_GROUPS_PER_TOKEN = 4


class LazyPicks:
    """A pick from each row. The device starts on them at once, and the host waits only once."""

    def __init__(
        self, logits: mx.array, samplers: Sequence[Sampler], draws: Sequence[float]
    ) -> None:
        logits = logits.astype(mx.float32)
        scores = _scores(logits, samplers)
        alike = defaultdict[_Filters, list[int]](list)
        for row, sampler in enumerate(samplers):
            options = sampler.options
            filters = (options.temperature, options.top_k, options.top_p, options.min_p)
            alike[sampler if sampler.filters_first else None if sampler.greedy else filters].append(
                row
            )
        if len(alike) == 1:
            self.tokens = _sample(scores, next(iter(alike)), draws)
        else:
            parts = [
                _sample(scores[mx.array(r)], f, [draws[n] for n in r]) for f, r in alike.items()
            ]
            order = np.argsort([row for rows in alike.values() for row in rows])
            self.tokens = mx.concatenate(parts)[mx.array(order)]
        # In one array, so that the host waits once.
        are_numbers = scores.max(-1).abs() < mx.inf
        self._checked = mx.where(are_numbers, self.tokens.view(mx.int32), NO_TOKEN)
        self._reports = {
            row: _report(logits[row], self.tokens[row : row + 1], sampler.options.top_logprobs)
            for row, sampler in enumerate(samplers)
            if sampler.options.top_logprobs is not None
        }
        mx.async_eval(self.tokens, self._checked, list(self._reports.values()))

    def resolve(self) -> list[Pick]:
        picks = [Pick(token) for token in cast(list[int], self._checked.tolist())]
        for row, report in self._reports.items():
            tokens = cast(list[int], report[0].tolist())
            logprobs = cast(list[float], report[1].tolist())
            picks[row] = Pick(
                picks[row].token, logprobs[0], tuple(zip(tokens[1:], logprobs[1:], strict=True))
            )
        return picks


def _scores(logits: mx.array, samplers: Sequence[Sampler]) -> mx.array:
    scores = logits
    if any(sampler.repeated for sampler in samplers):
        places = _places([sampler.repeated.tokens.tobytes() for sampler in samplers])
        penalties = mx.array([sampler.options.repetition_penalty for sampler in samplers])[
            places[0]
        ]
        scores = scores.at[places].multiply(mx.where(scores[places] > 0, 1 / penalties, penalties))
    if any(sampler.offsets for sampler in samplers):
        own = [(s.offsets.tokens.tobytes(), s.offsets.values.tobytes()) for s in samplers]
        places, offsets = _on_device(tuple(own))
        scores = scores.at[places].add(offsets)
    sigmas = [[sampler.sigmas] for sampler in samplers] if any(s.sigmas for s in samplers) else []
    # The spread is that of all tokens. The few that a grammar allows would say little.
    spread = _deviation(scores) if sigmas else None
    if any(sampler.allowed is not None for sampler in samplers):
        allowed = np.ones(logits.shape, np.uint8)
        for row, sampler in enumerate(samplers):
            if sampler.allowed is not None:
                allowed[row] = sampler.allowed
        scores = mx.where(mx.array(allowed), scores, -mx.inf)
    if spread is not None:
        reach = mx.where(mx.array(sigmas) > 0, mx.array(sigmas) * spread, mx.inf)
        scores = mx.where(scores < scores.max(-1, keepdims=True) - reach, -mx.inf, scores)
    return scores


def _deviation(scores: mx.array) -> mx.array:
    """Of each row's tokens that are not banned."""
    counts = (is_open := scores > -mx.inf).sum(-1, keepdims=True)
    mean = mx.where(is_open, scores, 0).sum(-1, keepdims=True) / counts
    return mx.sqrt(mx.where(is_open, scores - mean, 0).square().sum(-1, keepdims=True) / counts)


@lru_cache(1)
def _on_device(rows: tuple[tuple[bytes, bytes], ...]) -> tuple[tuple[mx.array, mx.array], mx.array]:
    """Each row's tokens and offsets. Bans and biases are the same at every step."""
    tokens, offsets = zip(*rows, strict=True)
    return _places(tokens), mx.array(np.frombuffer(b"".join(offsets), np.float32))


def _places(rows: Sequence[bytes]) -> tuple[mx.array, mx.array]:
    numbers = np.arange(len(rows), dtype=np.int32).repeat([len(row) // 4 for row in rows])
    return mx.array(numbers), mx.array(np.frombuffer(b"".join(rows), np.int32))


def _sample(scores: mx.array, filters: _Filters, draws: Sequence[float]) -> mx.array:
    if filters is None:
        return scores.argmax(-1)
    if isinstance(filters, Sampler):
        return _sample_untempered(scores, filters, draws)
    temperature, top_k, top_p, min_p = filters
    tokens = None
    if 0 < top_k < scores.shape[-1]:
        tokens = _largest(scores, top_k)
    elif top_p < 1:
        tokens = mx.argsort(-scores)
    if tokens is not None:
        scores = mx.take_along_axis(scores, tokens, -1)
    best = scores.max(-1, keepdims=True) if tokens is None else scores[:, :1]
    weights = mx.exp((scores - best) / temperature)

    if top_p < 1:
        before = mx.cumsum(weights, -1, inclusive=False)
        # The best token weighs 1, and stays whatever top-p is.
        enough = max(top_p, _LEAST_TOP_P) * weights.sum(-1, keepdims=True)
        weights = mx.where(before < enough, weights, 0)
    if min_p:
        weights = mx.where(weights < min_p, 0, weights)
    return _drawn(weights, tokens, draws)


def _sample_untempered(scores: mx.array, sampler: Sampler, draws: Sequence[float]) -> mx.array:
    """As `warmlm_engines.sampling.untempered` does."""
    options, tosses, tokens = sampler.options, list(map(sampler.toss_for_xtc, draws)), None
    if 0 < options.top_k < scores.shape[-1]:
        scores = mx.take_along_axis(scores, tokens := _largest(scores, options.top_k), -1)
    if options.typical_p < 1:
        shares = mx.softmax(scores, -1)
        expected = mx.where(shares > 0, shares * scores, 0).sum(-1, keepdims=True)
        scores = _nearest(scores, (scores - expected).abs(), options.typical_p)
    if options.top_p < 1:
        scores = _nearest(scores, -scores, options.top_p)
    if options.min_p:
        least = scores.max(-1, keepdims=True) + math.log(options.min_p)
        scores = mx.where(scores < least, -mx.inf, scores)
    if any(excludes for excludes, _ in tosses):
        is_top = (mx.softmax(scores, -1) >= options.xtc_threshold) & (scores > -mx.inf)
        is_top &= mx.array([[excludes] for excludes, _ in tosses])
        kept = mx.where(is_top, scores, mx.inf).min(-1, keepdims=True)
        scores = mx.where(scores > kept, -mx.inf, scores)
    scores -= scores.max(-1, keepdims=True)
    if sampler.greedy:
        return _drawn((scores == 0).astype(mx.float32), tokens, [_LEAST_TOP_P] * len(draws))
    return _drawn(mx.exp(scores / options.temperature), tokens, [draw for _, draw in tosses])


def _nearest(scores: mx.array, distances: mx.array, share: float) -> mx.array:
    """Keep the tokens of least distance, as many as make up a share of the probability."""
    order = mx.argsort(distances)
    before = mx.cumsum(mx.take_along_axis(mx.softmax(scores, -1), order, -1), -1, inclusive=False)
    kept = mx.where(
        before < max(share, _LEAST_TOP_P), mx.take_along_axis(distances, order, -1), -mx.inf
    )
    return mx.where(distances > kept.max(-1, keepdims=True), -mx.inf, scores)


def _drawn(weights: mx.array, tokens: mx.array | None, draws: Sequence[float]) -> mx.array:
    # A GPU's running sum is not quite monotonic, so the weights have to vouch for the result.
    cumulative = mx.where(weights > 0, mx.cumsum(weights, -1), 0)
    targets = mx.array([[draw] for draw in draws]) * cumulative.max(-1, keepdims=True)
    places = (cumulative >= targets).argmax(-1, keepdims=True)
    return (places if tokens is None else mx.take_along_axis(tokens, places, -1)).squeeze(-1)


def _largest(scores: mx.array, count: int) -> mx.array:
    """The best first. A GPU partitions by sorting, so only the best groups are looked into."""
    size = math.gcd(scores.shape[-1], _GROUP_SIZE)
    if size > 1 and scores.shape[-1] > _GROUPS_PER_TOKEN * size * count:
        groups = scores.reshape(*scores.shape[:-1], -1, size)
        best = mx.argpartition(-groups.max(-1), count - 1)[..., :count, None]
        tokens = (best * size + mx.arange(size, dtype=mx.uint32)).flatten(-2)
        places = _largest(mx.take_along_axis(scores, tokens, -1), count)
        return mx.take_along_axis(tokens, places, -1)
    negated = -scores
    if scores.shape[-1] <= _GROUP_SIZE * count:
        return mx.argsort(negated)[..., :count]
    places = mx.argpartition(negated, count - 1)[..., :count]
    return mx.take_along_axis(places, mx.argsort(mx.take_along_axis(negated, places, -1)), -1)


def _report(logits: mx.array, token: mx.array, count: int) -> tuple[mx.array, mx.array]:
    """The token and then its alternatives, and the log-probability of each."""
    tokens = mx.concatenate([token, _largest(logits, count)]) if count else token
    return tokens, logits[tokens] - mx.logsumexp(logits)
