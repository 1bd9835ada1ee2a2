"""The pick of `warmlm_engines.picking` as a lazy graph, so that logits stay on the device."""

from dataclasses import dataclass
from typing import cast

import mlx.core as mx
import numpy as np

from warmlm_engines.sampling import Pick, Sampler


@dataclass(frozen=True, slots=True)
class LazyPick:
    token: mx.array
    # If asked for: the token and then its alternatives, and the log-probability of each.
    report: tuple[mx.array, mx.array] | tuple[()] = ()

    def resolve(self) -> Pick:
        if not self.report:
            return Pick(cast(int, self.token.item()))
        tokens = cast(list[int], self.report[0].tolist())
        logprobs = cast(list[float], self.report[1].tolist())
        return Pick(tokens[0], logprobs[0], tuple(zip(tokens[1:], logprobs[1:], strict=True)))


def pick(logits: mx.array, sampler: Sampler, ahead: int = 0) -> LazyPick:
    """`ahead` is how many tokens the sampler has yet to accept before this one."""
    scores = logits = logits.astype(mx.float32)
    if sampler.repeated:
        tokens, penalty = (
            mx.array(np.array(sampler.repeated.tokens)),
            sampler.options.repetition_penalty,
        )
        scores = scores.at[tokens].multiply(mx.where(scores[tokens] > 0, 1 / penalty, penalty))
    if sampler.offsets:
        tokens = mx.array(np.array(sampler.offsets.tokens))
        scores = scores.at[tokens].add(mx.array(np.array(sampler.offsets.values)))
    if sampler.allowed is not None:
        scores = mx.where(mx.array(sampler.allowed.view(np.uint8)), scores, -mx.inf)
    token = scores.argmax() if sampler.greedy else _sample(scores, sampler, sampler.draw(ahead))

    count = sampler.options.top_logprobs
    if count is None:
        return LazyPick(token)
    tokens = mx.concatenate([token[None], _largest(logits, count)]) if count else token[None]
    return LazyPick(token, (tokens, logits[tokens] - mx.logsumexp(logits)))


def _sample(scores: mx.array, sampler: Sampler, draw: float) -> mx.array:
    options = sampler.options
    tokens = None
    if 0 < options.top_k < scores.size:
        tokens = _largest(scores, options.top_k)
    elif options.top_p < 1:
        tokens = mx.argsort(-scores)
    if tokens is not None:
        scores = scores[tokens]
    weights = mx.exp((scores - scores.max()) / options.temperature)

    if options.top_p < 1:
        before = mx.cumsum(weights, inclusive=False)
        weights = mx.where((before < options.top_p * weights.sum()) | (before == 0), weights, 0)
    if options.min_p:
        weights = mx.where(weights < options.min_p, 0, weights)

    # A GPU's running sum is not quite monotonic, so the weights have to vouch for the result.
    cumulative = mx.where(weights > 0, mx.cumsum(weights), 0)
    index = (cumulative >= draw * cumulative.max()).argmax()
    return index if tokens is None else tokens[index]


def _largest(scores: mx.array, count: int) -> mx.array:
    places = mx.argpartition(-scores, count - 1)[:count]
    return places[mx.argsort(-scores[places])]
