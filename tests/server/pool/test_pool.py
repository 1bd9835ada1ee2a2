"""Loading, evicting and reporting, through the real server with scripted models."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.numpy import load_file

from tests.support.commands import command
from tests.support.server import Server, scripted_plugin, until

# With this much KV capacity, each model's estimate is between 1 and 1.5 GB.
SIZES = "kv_tokens = 1000000\ncontext = 256\nengine = 'scripted'\n"
MODELS = {
    "a": "aliases = ['gpt-4', 'c++']",
    "b": "",
    "c": "",
    "brief": "preload = false\nidle_timeout = '0.2s'",
}


@pytest.fixture(scope="module")
def running(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    tables = []
    for name, own in MODELS.items():
        shutil.copytree(tiny("qwen2").folder, folder / name)
        tables.append(f"[models.{name}]\nsource = './{name}'\n{SIZES}{own}\n")
    tables.append(f"[models.huge]\nsource = './a'\n{SIZES.replace('1000000', '16000000')}")
    config = folder / "warmlm.toml"
    config.write_text("[server]\nmemory_budget = '3 gb'\n" + "".join(tables))
    with Server("--config", config, home=folder, PYTHONPATH=scripted_plugin(folder)) as server:
        until(lambda: "huge: it needs" in server.log)
        server.folder, server.at_start = folder, server.states()
        yield server


@pytest.fixture
def server(running):
    """With a and b resident, a being the one used longer ago."""
    for name in ("a", "b", "a", "b"):
        running.say("hi", model=name)
    return running


def ready(server):
    return [name for name, state in server.states().items() if state == "ready"]


def slowly(server, model):
    return server.create("#slow", model, stream=True, ignore_eos=True)


def test_the_start_loads_what_fits_and_evicts_nothing(running):
    expected = {"a": "ready", "b": "ready", "c": "unloaded", "brief": "unloaded", "huge": "failed"}
    assert running.at_start == expected


def test_the_model_used_longest_ago_has_ended_before_the_next_starts(server):
    server.say("hi", model="gpt-4")
    before, loads = server.workers(), server.status("c")["load_count"]
    with ThreadPoolExecutor() as threads:
        reply, most = threads.submit(server.say, "hi", model="c"), 0
        while not reply.done():
            most = max(most, len(server.workers()))
    assert (reply.result(), ready(server), most) == ("hi", ["a", "c"], 2)
    assert sum(worker.is_running() for worker in before) == 1
    assert server.status("c")["load_count"] == loads + 1


def test_a_request_waits_for_a_busy_models_room(server):
    with slowly(server, "a"), ThreadPoolExecutor() as threads:
        with slowly(server, "b"):
            reply = threads.submit(server.say, "hi", model="c")
            until(lambda: server.states()["c"] == "waiting")
            assert (server.status("c")["queued"], server.status("b")["running"]) == (1, 1)
            assert server.http.post("/admin/models/b/unload").status_code == 409
        assert reply.result() == "hi"
        assert ready(server) == ["a", "c"]


def test_a_client_that_gives_up_waiting_evicts_nobody(server):
    with slowly(server, "a"), slowly(server, "b"):
        with server.abandoned("c"):
            until(lambda: server.states()["c"] == "waiting")
        until(lambda: server.states()["c"] == "unloaded")
    until(lambda: not server.status("a")["running"] and not server.status("b")["running"])
    assert ready(server) == ["a", "b"]


def test_one_that_can_never_fit_is_refused_with_the_numbers(server):
    refusal = server.post(model="huge")
    assert refusal.status_code == 503 and refusal.headers["X-Should-Retry"] == "false"
    for number in ("KV for 16000000 tokens 4.10 GB", "the memory budget is 3.00 GB"):
        assert number in refusal.json()["error"]["message"]
    assert ready(server) == ["a", "b"]


def test_loading_one_model_does_not_stall_another(server):
    (hold := server.folder / "c" / "hold").touch()
    with ThreadPoolExecutor() as threads:
        loading = threads.submit(server.http.post, "/admin/models/c/load")
        until(lambda: server.status("c")["resident_bytes"])
        assert server.say("hi", model="b") == "hi"
        assert not loading.done()
        hold.unlink()
        assert loading.result().json()["state"] == "ready"


def test_an_idle_model_expires_but_not_while_it_is_busy(server):
    with slowly(server, "brief") as stream:
        assert len([chunk for chunk, _ in zip(stream, range(8), strict=False)]) == 8
        assert server.states()["brief"] == "ready"
    until(lambda: server.states()["brief"] == "unloaded")


def test_unloading_ends_the_process_and_frees_the_budget(server):
    held = server.status("a")["memory_bytes"]
    status = server.http.post("/admin/models/a/unload").json()
    assert (status["state"], status["memory_bytes"], len(server.workers())) == ("unloaded", 0, 1)
    assert server.http.get("/admin/models").json()["memory"]["system"]["used_bytes"] == held


def test_ps_reports_each_model(server):
    before = server.status("a")
    server.say("hi", model="c++")
    after = json.loads(command("ps", server.url, "--json", home=server.folder).stdout)["models"][0]
    assert after["cache_hits"] - before["cache_hits"] == after["replies"] - before["replies"] == 1
    weights = load_file(server.folder / "a" / "model.safetensors").values()
    assert after["estimate"]["weights"] == sum(tensor.nbytes for tensor in weights)
    # Keys and values, for two layers of two heads of 16 numbers, in 16 bits.
    assert after["estimate"]["kv"] == pytest.approx(1_000_000 * 2 * 2 * 2 * 16 * 2, rel=0.001)
    assert 1e9 < after["memory_bytes"] < 1.5e9
    row = command("ps", server.url, home=server.folder).stdout.splitlines()[1].split()
    assert row[:5] == ["a", "ready", "scripted", "script", "F32"]


def test_the_list_has_context_and_abilities_without_loading_anything(server):
    listed = {model.id: model for model in server.openai.models.list()}
    assert list(listed) == ["a", "gpt-4", "c++", "b", "c", "brief", "huge"]
    assert listed["brief"].context_length == 256
    assert listed["brief"].capabilities == [
        "chat",
        "tools",
        "structured_output",
        "reasoning",
        "completion",
    ]
    assert ready(server) == ["a", "b"]


def test_a_pinned_model_neither_expires_nor_makes_room(tiny, tmp_path):
    table = f"source = '{tiny('qwen2').folder}'\n{SIZES}batch_tokens = 512\n"
    (tmp_path / "c.toml").write_text(f"[models.a]\n{table}[models.kept]\n{table}pinned = true")
    flags = ["--config", "c.toml", "--memory-budget", "2GB", "--idle-timeout", "0.01"]
    with Server(*flags, home=tmp_path, PYTHONPATH=scripted_plugin(tmp_path)) as server:
        until(lambda: "a: it needs" in server.log)
        assert "is pinned by kept" in server.post(model="a").text
        assert ready(server) == ["kept"]
