"""The pool and the scheduler under random arrivals, cancellations, reloads, changes and deaths."""

import os
import shutil

import pytest

from tests.support.simulation.world import simulate

# For a long run, a range such as 0:1000. One seed is replayed with 17:18.
SEEDS = range(*map(int, os.environ.get("WARMLM_SEEDS", "0:4").split(":")))
EVENTS = 150


@pytest.mark.parametrize("seed", SEEDS)
def test_every_request_ends_with_its_own_answer_and_within_the_budget(seed, tmp_path):
    counts = simulate(seed, EVENTS, tmp_path)
    assert counts["answered"] > 10
    shutil.rmtree(tmp_path)
