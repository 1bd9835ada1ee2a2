"""Choosing, registering and removing adapters, through the real server on both engines."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from tests.support.server import Server, until, warmlm
from warmlm.pool.adapters import MOST_ATTACHED

ENGINES = ["llamacpp", "mlx"]


@pytest.fixture(scope="module")
def server(published, lora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("specialists")
    for style in ("plain", "rslora"):
        shutil.copytree(lora("qwen3_5", style).folder, folder / "allowed" / style)
    tables = [
        f"[models.{engine}]\nsource = '{published(engine, 'qwen3_5')}'\ndefault_adapter = 'one'\n"
        "adapters = { one = 'allowed/plain', two = 'allowed/rslora' }\n"
        for engine in ENGINES
    ]
    (folder / "c.toml").write_text("[server]\nadapter_folders = ['allowed']\n" + "".join(tables))
    with Server("--config", folder / "c.toml", home=folder) as server:
        server.allowed = folder / "allowed"
        yield server


def mark(server, model, **options):
    """A number that tells one set of weights from another."""
    reply = server.create(
        "hi", model, max_tokens=1, temperature=0, logprobs=True, enable_thinking=False, **options
    )
    return pytest.approx(reply.choices[0].logprobs.content[0].logprob, abs=5e-3)


def same(a, b):
    return a.expected == b


def register(server, model, name, path):
    body = {"name": name, "path": str(path)}
    return server.http.post(f"/admin/models/{model}/adapters", json=body)


@pytest.mark.parametrize("model", ENGINES)
class TestOnEachEngine:
    def test_ollamas_apps_list_an_adapter_and_choose_it_by_that_name(self, server, model):
        name, options = f"{model}+two:latest", {"num_predict": 1, "temperature": 0}
        assert name in [each["name"] for each in server.http.get("/api/tags").json()["models"]]
        body = {"model": name, "prompt": "hi", "think": False, "logprobs": True, "stream": False}
        reply = server.http.post("/api/generate", json=body | {"options": options}).json()
        assert reply["logprobs"][0]["logprob"] == mark(server, model, adapter="two")
        assert reply["logprobs"][0]["logprob"] != mark(server, model)

    def test_every_way_of_naming_adapters_means_the_same(self, server, model):
        half = {"name": "two", "scale": 0.5}
        groups = [
            [(model, None), (model, "one"), (f"{model}+one", None), (f"{model}+one", ["one"])],
            [(model, []), (model, {"name": "one", "scale": 0})],
            [(f"{model}+two", None), (model, [half, half])],
            [(model, [half])],
            [(f"{model}+one+two", None), (model, ["two", "one"])],
        ]
        marks = [[mark(server, name, adapter=a) for name, a in group] for group in groups]
        for group in marks:
            assert all(same(group[0], each) for each in group)
            assert sum(same(group[0], other[0]) for other in marks) == 1
        assert server.status(model)["load_count"] == 1

    def test_concurrent_requests_each_get_their_own(self, server, model):
        def say(adapter):
            options = {"max_tokens": 6, "temperature": 0, "enable_thinking": False}
            return server.say("hello", model=model, adapter=adapter, **options)

        adapters = [[], "one", "two"] * 2
        alone = [*map(say, adapters)]
        with ThreadPoolExecutor(6) as threads:
            assert list(threads.map(say, adapters)) == alone
        assert len(set(alone)) == 3

    def test_one_is_registered_retrained_and_removed_while_serving(self, server, model):
        folder = shutil.copytree(server.allowed / "plain", server.allowed / f"new {model}")
        assert register(server, model, "new", folder.name).status_code == 200
        assert f"{model}+new" in [each.id for each in server.openai.models.list()]
        assert same(mark(server, f"{model}+new"), mark(server, f"{model}+one"))

        shutil.copytree(server.allowed / "rslora", folder, dirs_exist_ok=True)
        assert same(mark(server, f"{model}+new"), mark(server, f"{model}+two"))

        held = server.status(model)["memory_bytes"]
        options = {"stream": True, "max_tokens": 100, "ignore_eos": True}
        with server.create("hi", f"{model}+new", **options) as stream:
            assert server.http.delete(f"/admin/models/{model}/adapters/new").status_code == 200
            *_, last = stream
        assert (last.model, last.choices[0].finish_reason) == (f"{model}+new", "length")
        assert server.post(model=f"{model}+new").json()["error"]["code"] == "adapter_not_found"
        until(lambda: server.status(model)["memory_bytes"] < held)
        assert server.status(model)["load_count"] == 1

    def test_only_so_many_stay_attached_and_their_memory_comes_back(self, server, model):
        names, before = [f"n{n}" for n in range(MOST_ATTACHED + 1)], server.status(model)
        for name in names:
            folder = shutil.copytree(server.allowed / "plain", server.allowed / f"{name} {model}")
            register(server, model, name, folder)
            body = {"model": f"{model}+{name}", "prompt": [5], "max_tokens": 1}
            assert server.http.post("/v1/completions", json=body).status_code == 200
        full = server.status(model)
        assert [each["name"] for each in full["adapters"] if each["loaded"]] == names[1:]
        assert same(mark(server, f"{model}+n0"), mark(server, f"{model}+one"))
        for name in names:
            server.http.delete(f"/admin/models/{model}/adapters/{name}")
        assert server.status(model)["memory_bytes"] < full["memory_bytes"] > before["memory_bytes"]

    def test_one_that_fails_in_the_worker_fails_only_its_request(self, server, model):
        folder = shutil.copytree(server.allowed / "plain", server.allowed / f"nan {model}")
        file = folder / "adapter_model.safetensors"
        save_file({name: value * np.nan for name, value in load_file(file).items()}, file)
        register(server, model, "nan", folder)
        refusal = server.post(model=model, adapter="nan", stream=True)
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "adapter")
        assert "not all finite" in refusal.text
        assert server.post(model=model, max_tokens=1).status_code == 200


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process")
def test_a_disk_that_takes_no_copy_is_not_the_adapters_fault(server):
    register(
        server, "llamacpp", "big", shutil.copytree(server.allowed / "plain", server.allowed / "b")
    )
    limits = {worker: worker.rlimit(psutil.RLIMIT_FSIZE) for worker in server.workers()}
    for worker, (_, hard) in limits.items():
        worker.rlimit(psutil.RLIMIT_FSIZE, (1000, hard))
    refusal = server.post(model="llamacpp+big", max_tokens=1)
    for worker, limit in limits.items():
        worker.rlimit(psutil.RLIMIT_FSIZE, limit)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "write_failed")
    assert server.post(model="llamacpp+big", max_tokens=1).status_code == 200


def test_only_allowed_folders_can_be_registered_from(server, lora, echo):
    outside = lora("qwen3_5").folder
    (server.allowed / "link").symlink_to(outside)
    for path in (outside, "link", "../c.toml", "../absent"):
        assert register(server, "mlx", "x", path).status_code == 403
    (server.allowed / "loop").symlink_to("loop")
    for path in ("org/name", "loop"):
        assert register(server, "mlx", "x", path).json()["error"]["param"] == "path"
    assert register(server, "mlx", "a+b", "plain").json()["error"]["param"] == "name"
    assert "set adapter_folders" in register(echo, "default", "x", outside).text


def test_a_request_names_adapters_and_never_paths(server):
    assert server.post(model="mlx", adapter=str(server.allowed / "plain")).status_code == 404
    assert server.post(model="mlx+one", adapter="two").status_code == 400
    assert server.http.get("/v1/models/mlx+three").status_code == 404
    assert server.http.delete("/admin/models/mlx/adapters/one").status_code == 409


def test_one_for_another_base_is_refused_at_registration_and_at_the_start(server, lora, tiny):
    shutil.copytree(lora("llama").folder, server.allowed / "other")
    assert "made for another base" in register(server, "mlx", "x", "other").text
    flag = f"x={server.allowed / 'other'}"
    result = warmlm("serve", tiny("qwen3").folder, "--adapter", flag, home=server.allowed)
    assert result.returncode == 1
    assert "adapter x: it was made for another base" in result.stderr


def test_a_fused_model_answers_as_its_adapter_and_refuses_anything_else(server, published, home):
    flags = ["--adapter", f"one={server.allowed / 'plain'}", "--fuse"]
    with Server(published("llamacpp", "qwen3_5"), *flags, home=home) as fused:
        for name in ("default", "default+one"):
            assert same(mark(fused, name), mark(server, "llamacpp+one"))
        assert "is fused into this model" in fused.post(adapter=[]).text
