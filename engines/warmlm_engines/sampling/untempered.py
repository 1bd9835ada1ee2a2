"""A pick in llama.cpp's order, which typical-p and XTC are made for.

That is top-k, typical-p, top-p, min-p and XTC, and only then the temperature.
"""

import numpy as np
from numpy.typing import NDArray

from warmlm_engines.sampling import Floats, Sampler

_Shares = NDArray[np.float64]


def pick_untempered(scores: Floats, sampler: Sampler) -> int:
    options, (excludes, draw) = sampler.options, sampler.toss_for_xtc(sampler.draw())
    tokens = np.flatnonzero(scores > -np.inf)
    if 0 < options.top_k < len(tokens):
        tokens = tokens[scores[tokens].argpartition(-options.top_k)[-options.top_k :]]
    if options.typical_p < 1:
        shares, own = _softmax(scores[tokens]), scores[tokens]
        # A token's surprise lies as far from the entropy as its score does from the expected one.
        order = np.abs(own - (shares * own).sum()).argsort()
        tokens = tokens[order[: _enough(shares[order], options.typical_p)]]
    if options.top_p < 1:
        tokens = tokens[(-scores[tokens]).argsort()]
        tokens = tokens[: _enough(_softmax(scores[tokens]), options.top_p)]
    if options.min_p:
        shares = _softmax(scores[tokens])
        tokens = tokens[shares >= options.min_p * shares.max()]
    if excludes:
        shares = _softmax(scores[tokens])
        tokens = tokens[shares <= shares.min(where=shares >= options.xtc_threshold, initial=1)]
    if sampler.greedy:
        return int(tokens[scores[tokens].argmax()])
    cumulative = _softmax(scores[tokens], options.temperature).cumsum()
    return int(tokens[cumulative.searchsorted(draw * cumulative[-1])])


def _softmax(scores: Floats, temperature: float = 1) -> _Shares:
    weights: _Shares = np.exp((scores - scores.max()) / temperature, dtype=np.float64)
    weights /= weights.sum()
    return weights


def _enough(shares: _Shares, share: float) -> int:
    return int(shares.cumsum().searchsorted(share)) + 1
