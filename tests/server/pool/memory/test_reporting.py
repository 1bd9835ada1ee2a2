"""A running server follows the sizes that were chosen, and reports what its device says."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.commands import command
from tests.support.server import Server, until


def test_admission_status_fit_and_the_log_follow_a_lowered_parallel(published, home):
    model = published("llamacpp", "qwen3_5")
    sizes = ("--context", 2048, "--memory-budget", "1MB", "--json")
    least = json.loads(command("fit", model, *sizes, home=home).stdout)["total_bytes"]
    report = json.loads(command("fit", model, "--memory-budget", least, "--json", home=home).stdout)
    assert (report["default_context"], report["default_parallel"]) == (2048, 1)

    with Server(model, "--memory-budget", least, "--queue", 0, home=home) as server:
        until(lambda: "ready in" in server.log)
        assert "context 2048, KV capacity 2048, 1 at once" in server.log
        status = server.status()
        assert (status["parallel"], status["batch_tokens"]) == (1, 128)
        assert status["device_bytes"] is None
        # Its one slot serves a conversation, another, and more choices than there are slots.
        first = server.say("the fox", temperature=0, max_tokens=8)
        assert len(server.create("a dog", n=3, max_tokens=4).choices) == 3
        assert server.say("the fox", temperature=0, max_tokens=8) == first

        (worker,) = server.workers()
        worker.suspend()
        with ThreadPoolExecutor() as threads:
            try:
                running = threads.submit(server.post, max_tokens=1)
                until(lambda: server.status()["running"])
                assert server.post(max_tokens=1).status_code == 429
            finally:
                worker.resume()
            assert running.result().status_code == 200


def test_a_gpus_memory_is_read_from_the_backend(start_scripted):
    with start_scripted("--device", "gpu") as server:
        until(lambda: server.status()["state"] == "ready")
        assert server.status()["device_bytes"] == 10**10
        usage = server.create("hello").usage
        status = server.status()
    assert status["device_bytes"] >= 10**10 + 10**6 * usage.prompt_tokens
    assert status["resident_bytes"] == status["device_bytes"]
    assert status["device_peak_bytes"] == 2 * 10**10
