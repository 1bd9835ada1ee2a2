from itertools import count, groupby
from random import Random
from types import SimpleNamespace

import pytest

from tests.support.driving import Driver
from tests.support.scripted import ByteTokenizer, ScriptedBackend, habitual_logits
from warmlm_engines.protocol import Sampling
from warmlm_engines.scheduler import scheduler

KINDS = [
    pytest.param({"rewinds": rewinds, "shares_copies": shares}, id=f"{rewinds=},{shares=}")
    for rewinds in (True, False)
    for shares in (True, False)
]
SYSTEM = "|" + "be brief. " * 20
# A request does not wait for a shared stretch shorter than this.
SLACK = 16
BLENDS = [(("a", 1.0),), (("a", 0.5),), (("b", 1.0),), (("a", 1.0), ("b", 1.0))]


def driver(parallel=4, checkpoint_bytes=2**30, draft_tokens=0, **traits):
    backend = ScriptedBackend(slots=parallel + 2, **traits)
    return Driver(backend, ByteTokenizer(), parallel, checkpoint_bytes, draft_tokens=draft_tokens)


def alone(text, *args, choice=0, **options):
    fresh = driver()
    return fresh.text(fresh.run(text, *args, **options), choice)


def test_a_new_request_joins_a_running_batch():
    d = driver()
    first = d.add("first", 20)
    d.step(3)
    second = d.add("other", 5)
    d.drain()
    assert len(d.backend.steps) == 20
    assert (d.text(first), d.text(second)) == (alone("first", 20), alone("other", 5))


def test_a_stream_gets_a_token_every_step_while_a_long_prompt_is_read():
    d = driver()
    stream = d.add("short", 50)
    d.step()
    long = d.add("x" * 1000)
    d.step(10)
    assert len(d.outputs[stream, 0]) == 11
    assert not d.outputs[long, 0]


def test_a_short_prompt_does_not_wait_out_a_long_one():
    d = driver()
    long, short = d.add("x" * 1000), d.add("y" * 40)
    d.step(2)
    assert d.outputs[short, 0]
    assert not d.outputs[long, 0]


def test_only_a_prompts_last_chunk_asks_for_a_pick():
    d = driver()
    d.run("x" * 200, 1)
    assert [bool(step[0].sampler) for step in d.backend.steps] == [False, False, False, True]


def test_no_more_than_parallel_run_and_the_rest_follow_in_order():
    d = driver(parallel=2)
    for text in "abcde":
        d.add(text, 3)
    d.drain()
    assert max(map(len, d.backend.steps)) == 2
    assert [job for job, _ in d.outputs] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("steps", [0, 2, 8], ids=["queued", "prefill", "decode"])
def test_cancelling_stops_the_work_and_a_retry_keeps_the_prefill(steps):
    d = driver()
    job = d.add("x" * 300, 100, choices=2)
    d.step(steps)
    d.scheduler.cancel(job)
    assert d.scheduler.idle
    assert d.finish(d.run("x" * 300)).cached_tokens == min(64 * steps, 299)


def test_a_cap_past_the_context_is_clamped():
    d = driver(kv_tokens=50)
    finish = d.finish(d.run("x" * 40, 1000))
    assert (finish.reason, finish.completion_tokens) == ("length", 10)


@pytest.mark.parametrize("kind", KINDS)
def test_the_youngest_is_paused_when_room_runs_out_and_resumes_unchanged(kind):
    d = driver(kv_tokens=200, **kind)
    seeded = Sampling(seed=1, frequency_penalty=0.5)
    old, young = d.add("old", 150, seeded), d.add("young", 150, seeded)
    while not (d.outputs[old, 0] and d.finish(old)):
        d.step()
    assert 90 < len(d.outputs[young, 0]) < 100
    d.drain()
    assert d.text(young) == alone("young", 150, seeded)


def test_a_long_prompt_waiting_for_room_is_not_overtaken():
    d = driver(kv_tokens=300)
    d.add("a" * 150, 30)
    long, short = d.add("b" * 200), d.add("c")
    d.step(30)
    assert not d.outputs[long, 0]
    assert not d.outputs[short, 0]
    d.drain()
    assert d.finish(long)


@pytest.mark.parametrize("kind", KINDS)
class TestPrefixReuse:
    def test_requests_that_arrive_together_compute_their_prefix_once(self, kind):
        d = driver(**kind)
        jobs = [d.add(f"{SYSTEM}|{question}|", 4) for question in "abcd"]
        d.drain()
        assert d.backend.fed < len(SYSTEM) + 4 * (6 + SLACK)
        assert [d.text(job) for job in jobs] == [alone(f"{SYSTEM}|{q}|", 4) for q in "abcd"]

    def test_so_do_those_that_part_in_the_middle_of_a_message(self, kind):
        d = driver(**kind)
        for question in "abcd":
            d.add(SYSTEM + question * 30, 1)
        d.drain()
        assert d.backend.fed < len(SYSTEM) + 4 * (30 + SLACK)

    def test_choices_share_their_prompt_but_not_their_draws(self, kind):
        d = driver(**kind)
        job = d.run(f"{SYSTEM}|q|", 8, Sampling(seed=1), choices=6)
        assert d.backend.fed < len(SYSTEM) + 6 * (10 + SLACK)
        assert len({d.text(job, choice) for choice in range(6)}) == 6

    def test_the_next_turn_reuses_all_before_the_generation_prompt(self, kind):
        d = driver(**kind)
        d.run(f"{SYSTEM}|question|think")
        following = d.run(f"{SYSTEM}|question|answer|more|think")
        assert d.finish(following).cached_tokens >= len(f"{SYSTEM}|question")

    def test_a_prompt_that_continues_a_reply_reuses_the_reply(self, kind):
        d = driver(**kind)
        reply = d.text(d.run("question", 20))
        assert d.finish(d.run(f"question{reply}more")).cached_tokens == len("question") + 19

    def test_conversations_that_take_turns_each_keep_their_own(self, kind):
        d = driver(**kind)
        histories = dict.fromkeys("ab", SYSTEM)
        for turn in range(8):
            for name, before in histories.items():
                histories[name] += f"|{name * 20}"
                cached = d.finish(d.run(histories[name] + "|think")).cached_tokens
                assert cached >= len(before) or (turn, name) == (0, "a")

    def test_the_idle_prefix_used_longest_ago_is_dropped_first(self, kind):
        d = driver(kv_tokens=700, **kind)
        for letter in "abac":
            d.run(letter * 300, 1)
        assert d.finish(d.run("a" * 300, 1)).cached_tokens == 299
        assert d.finish(d.run("b" * 300, 1)).cached_tokens < 100


def test_a_prefix_is_reused_only_with_the_same_adapters_and_scales():
    d = driver()
    first = [d.finish(d.run(SYSTEM, blend=blend)).cached_tokens for blend in [(), *BLENDS]]
    again = [d.finish(d.run(SYSTEM, blend=blend)).cached_tokens for blend in [(), *BLENDS]]
    assert (first, again) == ([0] * 5, [len(SYSTEM) - 1] * 5)


def test_adapters_that_cannot_mix_take_equal_turns_of_many_steps(monkeypatch):
    clock = SimpleNamespace(perf_counter=count(step=1 / 128).__next__)
    monkeypatch.setattr(scheduler, "time", clock)
    d = driver(parallel=8, mixes_adapters=False)
    for blend in [BLENDS[0]] * 4 + BLENDS:
        d.add("x", 200, blend=blend)
    d.step(128)
    turns = [(b, len(list(steps))) for b, steps in groupby(s[0].blend for s in d.backend.steps)]
    assert turns == [(blend, 16) for blend in BLENDS * 2]
    assert len(d.backend.steps[0]) == 5


def test_a_fork_that_had_no_checkpoint_gets_one():
    d = driver(rewinds=False)
    cached = [d.finish(d.run(SYSTEM + letter * 30)).cached_tokens for letter in "abc"]
    assert cached == [0, 0, len(SYSTEM)]


def test_checkpoints_past_their_memory_are_dropped_oldest_first():
    for memory, expected in ((300, len(SYSTEM)), (100, 0)):
        d = driver(rewinds=False, checkpoint_bytes=memory)
        d.run(f"{SYSTEM}|{'a' * 20}|")
        assert d.finish(d.run(f"{SYSTEM}|{'b' * 20}|")).cached_tokens == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_under_random_load_every_request_ends_once_with_the_reply_it_would_get_alone(kind, seed):
    random = Random(seed)
    room = random.choice([260, 400, 2000])
    kind = kind | {"mixes_adapters": seed % 2 == 0, "draft_tokens": (0, 5, None)[seed % 3]}
    kind |= {"drops_drafts": kind["rewinds"] or seed % 4 < 2, "logits": habitual_logits}
    d = driver(random.randint(1, 5), random.choice([0, 500]), kv_tokens=room, **kind)
    prompts, asked, cancelled = ["|"], {}, set()
    for _ in range(18):
        stem = random.choice(prompts)[: random.choice([random.randint(1, 120), 120])]
        prompts.append(stem + "".join(random.choices("abcdefgh|", k=random.randint(0, 50))))
        ask = (prompts[-1], random.randint(1, 80), Sampling(seed=seed))
        options = {"choices": random.choice([1, 1, 3]), "ignore_eos": random.random() < 0.5}
        if random.random() < 0.2:
            ask, options["echo"] = (*ask[:2], Sampling(seed=seed, top_logprobs=1)), True
        options["blend"] = random.choice([(), (), *BLENDS[:2]])
        asked[d.add(*ask, **options)] = (ask, options)
        if random.random() < 0.25:
            cancelled.add(job := random.choice(list(asked)))
            d.scheduler.cancel(job)
        for _ in range(random.choice([0, 0, 1, 5, 40])):
            d.step(not d.scheduler.idle)
    d.drain()

    for job, (ask, options) in asked.items():
        fresh = driver(logits=habitual_logits)
        reference = fresh.run(*ask, **options)
        for choice in range(options["choices"]):
            finishes = sum(bool(output.finish) for output in d.outputs[job, choice])
            assert finishes == 1 or (job in cancelled and finishes == 0)
            own, lone = d.outputs[job, choice], fresh.outputs[reference, choice]
            scores = [[p for output in each for p in output.logprobs] for each in (own, lone)]
            assert scores[0] == scores[1] or not finishes
            expected = fresh.text(reference, choice)
            assert d.text(job, choice) == (
                expected if finishes else expected[: len(d.text(job, choice))]
            )
    # No room has leaked: one request can still take all of it.
    assert d.finish(d.run("z" * (room - 1))).reason == "length"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("room", [4096, 330], ids=["places", "cells"])
def test_a_job_with_many_choices_gives_way_at_once_and_its_replies_do_not_change(kind, room):
    d, ask = driver(parallel=3, kv_tokens=room, **kind), ("abc", 100, Sampling(seed=1))
    large = d.add(*ask, choices=7)
    d.step(90)
    small = d.add("x" * 60, 4)
    d.step(12)
    assert d.finish(small)
    d.drain()
    fresh = driver(parallel=7)
    reference = fresh.run(*ask, choices=7)
    assert all(d.text(large, n) == fresh.text(reference, n) for n in range(7))


def test_with_one_place_jobs_take_turns_by_the_choice():
    d = driver(parallel=1)
    for text in "ab":
        d.add(text, 2, choices=3)
    d.drain()
    assert list(d.outputs) == [(job, choice) for choice in range(3) for job in range(2)]
