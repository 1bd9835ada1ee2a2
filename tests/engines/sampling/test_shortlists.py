"""A pick from a shortlist is the one that a search of the whole row makes."""

from copy import deepcopy
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from warmlm_engines.protocol import Sampling
from warmlm_engines.sampling import NO_TOKEN, Sampler, picking
from warmlm_engines.sampling.picking import pick_rows
from warmlm_engines.sampling.shortlists import LENGTH, Shortlists, fits_shortlist

WIDTH = 5000
USUAL = Sampling(temperature=0.8, top_k=40, top_p=0.95, seed=1)
SHORT = [
    USUAL,
    Sampling(temperature=0),
    Sampling(temperature=0, repetition_penalty=1.3),
    replace(USUAL, top_k=2, top_p=1),
    replace(USUAL, top_k=LENGTH - 1, temperature=9, top_p=1),
    replace(USUAL, top_k=64, temperature=3, min_p=0.4),
    replace(USUAL, repetition_penalty=1.1, presence_penalty=1.5, frequency_penalty=0.2),
    replace(USUAL, repetition_penalty=2, penalty_window=5, top_logprobs=3),
    replace(USUAL, logit_bias=tuple((token, -2) for token in range(0, 300, 3))),
    replace(USUAL, typical_p=0.7, xtc_probability=0.5),
    replace(USUAL, top_n_sigma=1),
]


def shortlists_of(logits):
    tokens = logits.argpartition(-LENGTH, 1)[:, -LENGTH:].astype(np.int32)
    return Shortlists(tokens, np.take_along_axis(logits, tokens, 1))


def random_rows():
    return np.random.default_rng(0).normal(size=(3, WIDTH)).astype("f4")


@pytest.mark.parametrize("precision", ["f4", "f2"], ids=["distinct", "with ties"])
@pytest.mark.parametrize("options", SHORT)
def test_picks_are_those_of_a_search(options, precision):
    random, steps, searches = np.random.default_rng(0), 40, 0
    liking = random.normal(-8, 3, WIDTH)
    sampler = Sampler(options, WIDTH, liking.argsort()[-30::2].tolist(), {int(liking.argmax())})
    for step in range(steps):
        logits = (liking + random.normal(0, 1, (1, WIDTH))).astype(precision).astype("f4")
        sampler.restrict(random.random(WIDTH) < [0.9, 0.002][step % 2] if step > 30 else None)
        assert fits_shortlist(sampler)
        (searched,) = pick_rows(logits.copy(), [deepcopy(sampler)])
        with patch.object(picking, "_rank", wraps=picking._rank) as search:
            assert pick_rows(logits, [sampler], shortlists_of(logits)) == [searched]
        searches += search.called
        sampler.accept(searched.token)
    assert searches > 0
    if options == USUAL:
        assert searches < steps / 2


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_logits_that_are_no_numbers_give_no_token(fault):
    logits = random_rows()
    logits[0], logits[1, 7] = fault, fault
    picks = pick_rows(logits, [Sampler(USUAL, WIDTH) for _ in logits], shortlists_of(logits))
    assert [pick.token == NO_TOKEN for pick in picks] == [True, True, False]


def test_the_shortlist_of_another_row_is_not_used():
    logits = random_rows()
    samplers = [Sampler(Sampling(temperature=0), WIDTH) for _ in logits]
    picks = pick_rows(logits, samplers, shortlists_of(logits[::-1]))
    assert [pick.token for pick in picks] == logits.argmax(1).tolist()


@pytest.mark.parametrize(
    "change",
    [
        {"top_k": 0},
        {"top_k": LENGTH},
        {"logit_bias": ((3, -1), (4, 1))},
        {"presence_penalty": -1},
        {"frequency_penalty": -1},
        {"repetition_penalty": 0.9},
    ],
    ids=str,
)
def test_what_may_reach_beyond_a_shortlist_takes_the_whole_row(change):
    sampler = Sampler(replace(USUAL, **change), WIDTH)
    sampler.accept(9)
    assert not fits_shortlist(sampler)
