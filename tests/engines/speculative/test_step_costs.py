"""The planner against every fixed depth, on machines whose steps take made-up, noisy times."""

from itertools import product
from random import Random
from statistics import mean

import pytest

from warmlm_engines.backend import Run
from warmlm_engines.speculative import planner
from warmlm_engines.speculative.drafter import CostlyDrafter

# A step's time, by the tokens drafted for each run.
MACHINES = {
    "bound by memory": lambda depth: 1 + 0.17 * depth,
    "bound by arithmetic": lambda depth: 1 + 0.95 * depth,
    "just not worth it": lambda depth: 1 + 0.7 * depth,
    "a block drafter": lambda depth: 1 + 0.45 * (depth > 0) + 0.01 * depth,
    "tiles of four": lambda depth: 0.55 + 0.45 * (depth // 4 + 1) + 0.05 * depth,
    "dear to start": lambda depth: 1 + 0.8 * (depth > 0) + 0.08 * depth,
}
# How often a token is right if those before it were, by its place.
DRAFTERS = {
    "useless": lambda place: 0.05,
    "fair": lambda place: 0.65,
    "good": lambda place: 0.88,
    "fading": lambda place: 0.85 - 0.05 * place,
}


class Reply:
    pass


class Guessing(CostlyDrafter):
    def draft(self, depths, runs):
        return {request: [0] * depth for request, depth in depths.items()}


def speed(step_time, rate, depth):
    """Expected tokens over time."""
    tokens = probability = 1
    for place in range(depth):
        probability *= rate(place)
        tokens += probability
    return tokens / step_time(depth)


def adaptive(monkeypatch, step_time, rate, streams, evenly, steps=600, delay=lambda *_: 0):
    """Its speed over the last 600 steps. Delays mislead it, but are not counted."""
    # The drafter that costs nothing finds nothing here.
    monkeypatch.setattr(planner.SpellingDrafter, "acceptance", lambda *_: [])
    drafts, random = planner.DraftPlanner(None, Guessing()), Random(streams)
    tokens = seconds = 0
    for step in range(steps):
        if step == steps - 600:
            tokens = seconds = 0
        if step % 100 == 0:
            replies, context = [Reply() for _ in range(streams)], random.choice([50, 8000])
        runs = {reply: Run(0, context, [0], None) for reply in replies}
        for reply, draft in drafts.choose(runs, dict.fromkeys(runs, 99), 99, evenly=evenly).items():
            runs[reply].draft = draft
            right = (p for p in range(len(draft)) if random.random() >= rate(p))
            drafts.learn(reply, len(draft), next(right, len(draft)))
        depths = [len(run.draft) for run in runs.values()]
        assert len(set(depths)) == 1 or not evenly
        taken = step_time(sum(depths) / streams)
        noise = random.lognormvariate(0, 0.06) * (3 if random.random() < 0.02 else 1)
        seen = taken * noise + delay(step, sum(depths))
        drafts.observe(runs.values(), seen * (1 + context / 4000))
        tokens += sum(speed(lambda _: 1, rate, depth) for depth in depths) / streams
        seconds += taken
    return tokens / seconds


@pytest.mark.parametrize("machine", MACHINES)
def test_the_depth_is_about_as_good_as_the_best_fixed_one(monkeypatch, machine):
    step_time, shares, batches = MACHINES[machine], [], [(1, False), (2, True), (4, False)]
    for rate, (streams, evenly) in product(DRAFTERS.values(), batches):
        best = max(speed(step_time, rate, depth) for depth in range(min(15, 32 // streams) + 1))
        shares.append(adaptive(monkeypatch, step_time, rate, streams, evenly) / best)
    assert mean(shares) >= 0.95 and min(shares) >= 0.9


def compiling():
    seconds = dict.fromkeys(range(16), 30)
    return lambda step, drafted: seconds.pop(drafted, 0)


DELAYS = {
    "each size is compiled at its first use": compiling,
    "busy at the start": lambda: lambda step, drafted: 8 * (2 <= step < 7),
    "busy later": lambda: lambda step, drafted: 8 * (150 <= step < 180),
}


@pytest.mark.parametrize("delay", DELAYS)
def test_a_few_slow_steps_do_not_put_it_off_for_good(monkeypatch, delay):
    rate = DRAFTERS["good"]
    for name in ("bound by memory", "a block drafter", "tiles of four"):
        best = max(speed(MACHINES[name], rate, depth) for depth in range(16))
        got = adaptive(monkeypatch, MACHINES[name], rate, 1, False, 2400, DELAYS[delay]())
        assert got >= 0.85 * best, name
