"""Typical-p, top-n-sigma, XTC, DRY and windowed penalties, against llama.cpp's own samplers."""

import ctypes

import llama_cpp as llama
import mlx.core as mx
import numpy as np
import pytest

from tests.support import loading
from warmlm_engines.mlx.sampling import LazyPicks
from warmlm_engines.protocol import Sampling
from warmlm_engines.sampling import Sampler
from warmlm_engines.sampling.dry import Dry
from warmlm_engines.sampling.picking import pick_rows

LOGITS = np.random.default_rng(1).normal(0, 1.5, 300).astype(np.float32)
LOGITS[:4] = [6, 5.7, 5.5, 5]
# Even draws, so that the picks' shares are the distribution to one part in so many.
DRAWS = (np.arange(600) + 0.5) / 600


def through(chain, logits, history=()):
    """What llama.cpp's samplers leave of the logits."""
    entries = (llama.llama_token_data * len(logits))(*((n, x, 0) for n, x in enumerate(logits)))
    row = llama.llama_token_data_array(entries, len(logits), -1, False)
    for sampler in chain:
        for token in history:
            llama.llama_sampler_accept(sampler, token)
        llama.llama_sampler_apply(sampler, ctypes.byref(row))
        llama.llama_sampler_free(sampler)
    left = np.full(len(logits), -np.inf)
    for entry in row.data[: row.size]:
        left[entry.id] = entry.logit
    return left


def theirs(o, xtc):
    chain = [
        llama.llama_sampler_init_top_n_sigma(o.top_n_sigma),
        llama.llama_sampler_init_top_k(o.top_k),
        llama.llama_sampler_init_typical(o.typical_p, 0),
        llama.llama_sampler_init_top_p(o.top_p, 0),
        llama.llama_sampler_init_min_p(o.min_p, 0),
        llama.llama_sampler_init_xtc(xtc, o.xtc_threshold, 0, 0),
        llama.llama_sampler_init_temp(o.temperature),
    ]
    weights = np.exp(through(chain, LOGITS))
    return weights / weights.sum()


def on_host(options):
    sampler, picks = Sampler(options, len(LOGITS)), []
    for draw in DRAWS:
        sampler.draw = lambda draw=draw: draw
        picks += pick_rows(LOGITS[None].copy(), [sampler])
    return picks


def on_mlx(options):
    rows = mx.array(np.tile(LOGITS, (len(DRAWS), 1)))
    return LazyPicks(rows, [Sampler(options, len(LOGITS))] * len(DRAWS), DRAWS.tolist()).resolve()


@pytest.mark.parametrize("pick", [on_host, on_mlx])
@pytest.mark.parametrize(
    "given",
    [
        {"typical_p": 0.5},
        {"typical_p": 0.3, "temperature": 0},
        {"typical_p": 0.9, "top_k": 12, "top_p": 0.9, "min_p": 0.05, "temperature": 1.6},
        {"top_n_sigma": 1.5, "temperature": 2},
        {"xtc_probability": 1},
        {"xtc_probability": 1, "xtc_threshold": 0.6},
        {"xtc_probability": 1, "xtc_threshold": 0.05, "temperature": 0},
        {"xtc_probability": 0.4, "min_p": 0.1, "top_n_sigma": 2, "temperature": 0.7},
    ],
    ids=str,
)
def test_the_distribution_is_that_of_llama_cpp(pick, given):
    options = Sampling(**given)
    chance = options.xtc_probability
    wanted = chance * theirs(options, 1) + (1 - chance) * theirs(options, 0)
    shares = np.bincount([each.token for each in pick(options)], minlength=300) / len(DRAWS)
    assert not shares[wanted == 0].any()
    assert np.abs(shares - wanted).max() < 2.1 / len(DRAWS)


def test_rows_with_different_samplers_share_a_batch():
    given = [{"typical_p": 0.4}, {}, {"top_n_sigma": 1}, {"xtc_probability": 1}, {"top_k": 3}]
    samplers = [Sampler(Sampling(temperature=1.5, seed=n, **o), 300) for n, o in enumerate(given)]
    rows = np.tile(LOGITS, (len(given), 1))

    def on_device(rows, samplers):
        return LazyPicks(mx.array(rows), samplers, [each.draw() for each in samplers]).resolve()

    for pick in (pick_rows, on_device):
        assert pick(rows.copy(), samplers) == [pick(rows[:1].copy(), [s])[0] for s in samplers]


def adjusted(logits, sampler):
    """The host's picker overwrites logits with scores."""
    pick_rows(scores := logits[None].copy(), [sampler])
    return scores[0]


@pytest.mark.parametrize("window", [0, 5, 64])
def test_penalties_in_a_window_are_those_of_llama_cpp(window):
    history = np.random.default_rng(window).integers(0, 30, 90).tolist()
    penalties = {"repetition_penalty": 1.3, "frequency_penalty": 0.2, "presence_penalty": 0.5}
    sampler = Sampler(Sampling(0, penalty_window=window, **penalties), 300, history[:80])
    for token in history[80:]:
        sampler.accept(token)
    own = llama.llama_sampler_init_penalties(300, window, *penalties.values())
    assert adjusted(LOGITS, sampler) == pytest.approx(through([own], LOGITS, history), abs=1e-5)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"dry_allowed_length": 1, "dry_base": 1.2, "dry_penalty_last_n": 1000},
        {"dry_base": 1, "dry_penalty_last_n": 12, "dry_sequence_breakers": ("b",)},
    ],
    ids=str,
)
def test_dry_is_that_of_llama_cpp(given, published, home):
    tokenizer = loading.engine("llamacpp").tokenizer(
        loading.spec("llamacpp", published("llamacpp", "qwen3_5"), home)
    )
    o, size = Sampling(0, dry_multiplier=0.8, **given), tokenizer.vocabulary.size
    letters = [tokenizer.encode(letter)[0] for letter in "aaaaccb:"]
    history = np.random.default_rng(2).choice(letters, 120).tolist()
    breakers = (ctypes.c_char_p * 4)(*(text.encode() for text in o.dry_sequence_breakers))
    settings = o.dry_multiplier, o.dry_base, o.dry_allowed_length, o.dry_penalty_last_n
    sampler = Sampler(o, size, rules=[Dry(o, tokenizer.piece, history[:70])])
    logits, penalized = np.zeros(size, np.float32), 0
    for end in range(70, len(history)):
        count = len(o.dry_sequence_breakers)
        own = llama.llama_sampler_init_dry(tokenizer._vocab, *settings, breakers, count)
        wanted = through([own], logits, history[:end])
        assert np.allclose(adjusted(logits, sampler), wanted, rtol=1e-4)
        penalized += wanted.any()
        sampler.accept(history[end])
    assert penalized > 5
