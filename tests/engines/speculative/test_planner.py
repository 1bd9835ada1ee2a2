from array import array
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.driving import Driver
from tests.support.scripted import ByteTokenizer, ScriptedBackend, habitual_logits
from warmlm_engines.protocol import Grammar, Sampling, Thinking
from warmlm_engines.scheduler import scheduler
from warmlm_engines.speculative.draft_model import ModelDrafter
from warmlm_engines.speculative.lookup import Lookup

TEXT = "".join(Random(0).choices("abcdefghijklmnopqrstuvwxyz", k=600))
KINDS = [{}, {"rewinds": False}, {"rewinds": False, "drops_drafts": True}]


def copying(tokens, width):
    logits = np.zeros(width, np.float32)
    logits[ord(TEXT[len(tokens) % len(TEXT)])] = 50
    return logits


def test_a_draft_is_what_followed_last_time_and_goes_round_a_loop():
    tokens = array("i", list(b"abcdef abcxyz abc"))
    lookup = Lookup(tokens)
    assert bytes(lookup.draft(4, 0)[0]) == b"xyz "
    tokens.extend(b"!-=-=-")
    assert bytes(lookup.draft(5, 0)[0]) == b"=-=-="
    tokens.extend(b"?")
    assert lookup.draft(5, 0) == ([], [])


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"sampling": Sampling(temperature=0)},
        {"sampling": Sampling(1.5, seed=1)},
        {"sampling": Sampling(seed=2, top_k=5, frequency_penalty=0.2, repetition_penalty=1.1)},
        {"sampling": Sampling(seed=3), "stop": ("bbb", "ee")},
        {"sampling": Sampling(seed=4), "grammar": Grammar('start: (/[a-g]{5}/ "=>,")+')},
        {"sampling": Sampling(seed=5), "thinking": Thinking("<", ">", is_open=True, budget=60)},
        {"sampling": Sampling(seed=6), "choices": 3, "blend": (("a", 1.0),)},
    ],
    ids=["greedy", "hot", "penalties", "stop", "grammar", "thinking", "adapter"],
)
def test_a_reply_is_the_same_token_for_token_with_and_without_drafts(kind, options):
    def reply(depth):
        d = Driver(ScriptedBackend(habitual_logits, **kind), ByteTokenizer(), draft_tokens=depth)
        finish = d.finish(d.run("abc", 150, **options))
        return [request.tokens for request in d.requests[0]], finish

    (plain, slow), (drafted, fast) = reply(0), reply(6)
    assert drafted == plain
    assert fast.accepted_tokens > 0
    assert fast.forward_passes < slow.forward_passes


@pytest.fixture
def timed(monkeypatch):
    """A reply's finish and seconds, where a pass takes 1 and each further token `price`."""

    def run(logits, price, depth=None, small=None):
        backend, drafter = ScriptedBackend(logits), small and ModelDrafter(small, 500, 128)
        steps, now = backend.steps, SimpleNamespace(seconds=0, steps=0)

        def clock():
            for step in steps[now.steps :]:
                now.seconds += 1 + price * (sum(len(r.tokens) + len(r.draft) for r in step) - 1)
            now.steps = len(steps)
            return now.seconds

        monkeypatch.setattr(scheduler, "time", SimpleNamespace(perf_counter=clock))
        d = Driver(backend, ByteTokenizer(), draft_tokens=depth, drafter=drafter)
        job = d.add(TEXT, 500, Sampling(1.6, seed=0))
        while not d.outputs[job, 0]:
            d.step()
        started = clock()
        d.drain()
        return d.finish(job), clock() - started

    return run


def test_drafts_go_deep_where_they_are_right_and_cheap(timed):
    finish, seconds = timed(copying, price=0.05)
    assert finish.accepted_tokens > 400
    assert seconds < 500 / 5


@pytest.mark.parametrize(("logits", "price"), [(copying, 1.2), (habitual_logits, 0.8)])
def test_drafts_stop_where_they_do_not_pay(timed, logits, price):
    assert timed(logits, price, depth=7)[1] > 1.15 * 500
    assert timed(logits, price)[1] < 500 / 0.95


def test_a_draft_model_reads_along_only_while_it_may_pay(timed):
    def rare(tokens, width):
        logits = np.zeros(width, np.float32)
        logits[32 + hash(tuple(tokens[-9:])) % 90] = 50
        return logits

    finish, seconds = timed(rare, 0.05, small=ScriptedBackend(rare))
    assert finish.accepted_tokens > 400 and seconds < 500 / 5
    timed(rare, 1.5, small=(small := ScriptedBackend(rare)))
    assert sum(len(run.tokens) for step in small.steps for run in step) < len(TEXT) + 100
