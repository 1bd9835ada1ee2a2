from contextlib import nullcontext
from queue import SimpleQueue
from threading import Event
from types import SimpleNamespace

import pytest

from warmlm_engines.protocol import Accepted, Encode, Generation, Grammar, Job, Span, TokenIds
from warmlm_engines.worker.lanes import Lanes

HUGE = "z" * 10**6


def job(id, *prompts, grammar=None):
    prompts = tuple((Span(p),) if isinstance(p, str) else p for p in prompts)
    return Job(id, prompts, Generation(grammar=grammar), None)


@pytest.fixture
def stuck():
    """Lanes in which job 0 is taken in only once `go` is set."""
    own = SimpleNamespace(began=Event(), go=Event(), taken=[], verdicts=[], work=SimpleQueue())

    def take(job):
        own.taken.append(job.id)
        if not job.id:
            own.began.set()
            own.go.wait()
        return Accepted(job.id, 1), job.id

    pipe = SimpleNamespace(send=own.verdicts.append, reporting_failure=nullcontext)
    own.lanes = Lanes(pipe, take, own.work.put)
    return own


@pytest.mark.parametrize(
    "large",
    [
        job(0, HUGE),
        job(0, *["z" * 500] * 2000),
        job(0, TokenIds((1,) * 10**5)),
        job(0, "a", grammar=Grammar("start: /a/")),
        Encode(0, ((HUGE,),), truncate=True),
    ],
    ids=["text", "prompts", "ids", "grammar", "input"],
)
def test_small_jobs_pass_a_large_one_and_keep_their_order(stuck, large):
    for each in (large, *(job(id, "a" * id) for id in range(1, 20))):
        stuck.lanes.add(each)
    assert [stuck.work.get(timeout=60) for _ in range(19)] == [*range(1, 20)]
    stuck.go.set()
    assert stuck.work.get(timeout=60) == 0


def test_a_cancelled_job_is_not_handed_over_and_not_begun_if_it_was_waiting(stuck):
    for id in range(3):
        stuck.lanes.add(job(id, HUGE))
    assert stuck.began.wait(60)
    stuck.lanes.cancel(0)
    stuck.lanes.cancel(1)
    stuck.go.set()
    assert stuck.work.get(timeout=60) == 2
    assert (stuck.taken, stuck.verdicts) == ([0, 2], [Accepted(2, 1)])
