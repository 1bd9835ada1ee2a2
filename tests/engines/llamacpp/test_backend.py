"""When the next pass is started early. The contract suite shows that this changes no result."""

from contextlib import nullcontext
from dataclasses import replace

import llama_cpp
import numpy as np
import pytest

from tests.support.layouts import write_gguf_with_head
from tests.support.loading import as_on_a_gpu, engine, feed, spec
from warmlm_engines.backend import Run
from warmlm_engines.protocol import Sampling
from warmlm_engines.sampling import Sampler

STEPS = 6


def is_a_token_ahead(wanted, on_gpu=True, steps=STEPS, masked=False):
    with as_on_a_gpu() if on_gpu else nullcontext():
        backend = engine("llamacpp").load(wanted)
    sampler, token = Sampler(Sampling(temperature=0), backend.traits.vocabulary_size), 5
    sampler.restrict(np.arange(backend.traits.vocabulary_size) > 9 if masked else None)
    for start in range(steps):
        token = backend.run([Run(0, start, [token], sampler)])[0].token
    held = llama_cpp.llama_memory_seq_pos_max(backend._memory, 0) + 1
    return {steps: False, steps + 1: True}[held]


@pytest.mark.parametrize(
    ("name", "placement", "expected"),
    [
        ("llama", {}, True),
        ("gemma4", {}, True),
        ("llama", {"gpu_layers": 3}, True),
        ("llama", {"gpu_layers": 2}, False),
        ("llama", {"experts": "disk"}, False),
        # A recurrent state cannot be taken back.
        ("qwen3_5", {}, False),
    ],
)
def test_only_a_model_wholly_on_the_gpu_looks_ahead(published, home, name, placement, expected):
    wanted = spec("llamacpp", published("llamacpp", name), home)
    wanted = replace(wanted, placement=replace(wanted.placement, **placement))
    assert is_a_token_ahead(wanted) == expected


@pytest.mark.parametrize(("steps", "expected"), [(STEPS, False), (20, True)])
def test_under_a_grammar_it_looks_ahead_once_the_text_is_free(tiny, home, steps, expected):
    wanted = spec("llamacpp", tiny("llama").folder, home)
    assert is_a_token_ahead(wanted, steps=steps, masked=True) == expected


def test_a_lone_slot_gives_the_same_logits(published, home):
    """It has no pool to share, and so another path through attention."""
    pooled = spec("llamacpp", published("llamacpp", "gemma4"), home)
    seen = []
    for wanted in (pooled, replace(pooled, parallel=1, slots=1)):
        backend = engine("llamacpp").load(wanted)
        feed(backend, 0, 0, list(range(5, 45)))
        backend.clear(0)
        feed(backend, 0, 0, list(range(9, 59)))
        seen.append(feed(backend, 0, 50, [7]))
    assert seen[1] == pytest.approx(seen[0], abs=1e-3)


def test_a_cpu_does_not_look_ahead(tiny, home):
    wanted = spec("llamacpp", tiny("llama").folder, home)
    wanted = replace(wanted, placement=replace(wanted.placement, device="cpu"))
    assert not is_a_token_ahead(wanted, on_gpu=False)


def test_a_model_that_drafts_with_its_own_head_does_not_look_ahead(tiny, home, tmp_path):
    path = write_gguf_with_head(tiny("qwen3_5"), tmp_path / "head.gguf")
    assert not is_a_token_ahead(spec("llamacpp", path, home, draft="mtp"))
