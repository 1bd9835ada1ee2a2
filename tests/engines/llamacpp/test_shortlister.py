"""A pass ranks its own rows. On a CPU, the graph is the one that CUDA would run."""

from unittest.mock import patch

import numpy as np
import pytest

from tests.support.loading import load
from warmlm_engines.backend import Run
from warmlm_engines.llamacpp import passes
from warmlm_engines.llamacpp.library import Gpu
from warmlm_engines.llamacpp.shortlister import is_worth_listing
from warmlm_engines.protocol import Sampling
from warmlm_engines.sampling import Sampler
from warmlm_engines.sampling.picking import pick_rows
from warmlm_engines.sampling.shortlists import LENGTH


@pytest.mark.parametrize("name", ["llama", "gemma4", "qwen3_5"])
def test_a_pass_lists_the_best_logits_of_each_row(published, home, name):
    backend, listed = load("llamacpp", published("llamacpp", name), home), []

    def checked(rows, samplers, shortlists):
        if shortlists:
            assert np.array_equal(np.sort(shortlists.logits), np.sort(rows)[:, -LENGTH:])
            assert np.array_equal(np.take_along_axis(rows, shortlists.tokens, 1), shortlists.logits)
            listed.extend(samplers)
        return pick_rows(rows, samplers, shortlists)

    options = [Sampling(top_k=40), Sampling(), Sampling(temperature=0)]
    samplers = [Sampler(own, backend.traits.vocabulary_size) for own in options]
    backend.run([Run(slot, 0, [6, 7], None) for slot in range(3)])
    runs = [Run(slot, 2, [5 + slot, 9], sampler) for slot, sampler in enumerate(samplers)]
    with patch.object(passes, "pick_rows", checked):
        for _ in range(8):
            picks = backend.run(runs)
            for run in runs:
                run.sampler.accept(token := picks[run.slot].token)
                run.start, run.tokens = run.start + len(run.tokens), [token]
    assert listed == samplers[::2] * 8


@pytest.mark.parametrize(
    ("ids", "expected"), [("CUDA0 CUDA1", True), ("MTL0", False), ("CUDA0 Vulkan0", False)]
)
def test_only_cuda_makes_shortlists(ids, expected):
    gpus = [Gpu(0, id, "", 0, 0, False) for id in ids.split()]
    assert is_worth_listing(gpus, 32_000) == expected
