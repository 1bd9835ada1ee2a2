"""Workers that die or stop, and clients that stop reading."""

import asyncio
import json
import socket
from dataclasses import replace
from itertools import takewhile

import openai
import pytest

from tests.support.server import Server, until
from warmlm.api.http import streaming
from warmlm.pool.worker.watchdog import Pulse, Watchdog


@pytest.fixture(scope="module")
def server(start_scripted, tiny):
    with start_scripted(tiny("qwen2").folder, "--stall-timeout", 5, "--parallel", 2) as server:
        until(lambda: set(server.states().values()) == {"ready"})
        server.other = str(tiny("qwen2").folder)
        yield server


def worker_of(server):
    """The default model's, which is the newest once it has been loaded again."""
    server.http.post("/admin/models/default/unload")
    assert server.say("up") == "up"
    return max(server.workers(), key=lambda worker: worker.create_time())


@pytest.mark.parametrize(
    ("fault", "script", "cause"),
    [
        ("kill", "#slow", "died"),
        ("suspend", "#slow", "stopped answering"),
        (None, "a#hang", "raise stall_timeout"),
    ],
)
def test_its_requests_fail_the_other_model_carries_on_and_it_restarts(server, fault, script, cause):
    worker = worker_of(server)
    stream = server.create(script, stream=True, ignore_eos=True)
    if fault:
        getattr(worker, fault)()
    assert server.say("still", model=server.other) == "still"
    with pytest.raises(openai.APIError, match=cause):
        list(stream)
    health = server.http.get("/health").json()
    assert (health["status"], [*health["models"].values()]) == ("degraded", ["failed", "ready"])
    assert server.say("again") == "again"
    assert server.http.get("/health").json()["status"] == "ok"
    until(lambda: not worker.is_running())


def test_one_that_keeps_dying_is_left_to_rest_until_it_has_replied(server):
    for _ in range(3):
        assert "died" in server.post("#abort").text
    loads, resting = server.status()["load_count"], server.post("a")
    assert resting.status_code == 503 and "failed 3 times running" in resting.text
    assert resting.headers["retry-after"] in ("1", "2") and server.status()["load_count"] == loads
    until(lambda: server.post("a").status_code == 200)
    assert server.post("#abort").status_code == 503 and server.post("a").status_code == 200


def test_a_load_that_makes_no_progress_is_given_up(server):
    server.http.post("/admin/models/default/unload")
    (hold := server.folder / "hold").touch()
    refusal = server.post()
    hold.unlink()
    assert refusal.status_code == 503
    assert "no progress for 5 s (stall_timeout) in loading" in refusal.text


def faults(pulses, *, on_cpu=True):
    watch = Watchdog(300, on_cpu=on_cpu)
    return [second for second, pulse in enumerate(pulses, 1) if watch.fault(pulse)][:1]


def test_a_slow_worker_is_told_from_a_deadlocked_one():
    still = Pulse(messages=1, owes_work=True, cpu_seconds=1, is_stopped=False)
    assert faults([still] * 400) == [15]
    assert faults([still] * 400, on_cpu=False) == [300]
    assert faults(replace(still, cpu_seconds=n) for n in range(400)) == [300]
    assert faults(replace(still, messages=n // 9) for n in range(400)) == []
    assert faults([replace(still, owes_work=False)] * 400) == []


def test_a_client_that_stops_reading_loses_its_reply_and_blocks_nobody(tiny, home):
    body = {"prompt": ["a"] * 16, "n": 128, "max_tokens": 40, "ignore_eos": True, "stream": True}
    data = json.dumps(body | {"logit_bias": {"70": 100}}).encode()
    head = b"POST /v1/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % len(data)
    flags = ("--parallel", 32, "--context", 64, "--draft-tokens", 0, "--threads", 1)
    with Server(tiny("qwen2").folder, *flags, home=home) as server, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect((server.http.base_url.host, server.http.base_url.port))
        stalled.sendall(head + data)
        until(lambda: server.status()["generated_tokens"])
        assert server.post(max_tokens=1).status_code == 200
        (worker,) = server.workers()
        until(lambda: worker.cpu_percent(0.5) == 0)
        lines = takewhile(lambda line: b"was not read" not in line, stalled.makefile("rb"))
        assert 16_384 <= sum(line.startswith(b"data: ") for line in lines) < 2048 * 40


def test_a_stream_that_nobody_takes_ends_its_work(monkeypatch):
    monkeypatch.setattr(streaming, "UNREAD_SECONDS", 0.01)
    ended = []

    async def events():
        try:
            while True:
                yield b"data"
        finally:
            ended.append(True)

    async def send(message):
        if message["type"] == "http.response.body":
            await asyncio.Event().wait()

    async def serve():
        """The loop's own end would close the generator too, so this looks before it."""
        stream = streaming.EventStream(events(), bytes, bytes)
        await stream({"type": "http", "method": "POST"}, asyncio.Event().wait, send)
        assert ended

    asyncio.run(asyncio.wait_for(serve(), 60))
