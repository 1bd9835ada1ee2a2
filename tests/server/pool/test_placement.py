"""Experts on disk, drafts, and RPC servers, through the real server."""

import json
import shutil
import socket
import subprocess
from contextlib import suppress

import llama_cpp
import psutil
import pytest

from scripts.random_mixture import write_mixture
from tests.support.calls import CITY
from tests.support.commands import command
from tests.support.layouts import write_gguf_with_head
from tests.support.server import Server, until
from tests.support.tiny_tokenizers import against_padding
from warmlm.errors import SettingsError
from warmlm.pool.engine_choice import choose_engine
from warmlm.settings import load_settings
from warmlm.store.card import read_card

HAS_RPC = llama_cpp.llama_supports_rpc()


@pytest.fixture(scope="module")
def mixture(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("mixture") / "mixture.gguf"
    return write_mixture(tiny("qwen2").folder, path, 128, layers=4, width=256, inner=512)


def serve(home, tmp_path, *flags, **models):
    def table(name, settings):
        lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in settings.items())
        return f"[models.{name}]\n{''.join(lines)}"

    (tmp_path / "pool.toml").write_text("".join(map(table, models, models.values())))
    return Server(
        "--config", tmp_path / "pool.toml", "--context", 512, "--no-preload", *flags, home=home
    )


def scores(server, model):
    body = {
        "model": model,
        "prompt": "the quick brown fox",
        "echo": True,
        "logprobs": 0,
        "max_tokens": 0,
    }
    return server.http.post("/v1/completions", json=body).json()["choices"][0]["logprobs"][
        "token_logprobs"
    ][1:]


def test_experts_on_disk_are_mapped_and_take_little_of_the_budget(mixture, home, tmp_path):
    models = {"disk": {"source": mixture, "experts": "disk"}, "whole": {"source": mixture}}
    with serve(home, tmp_path, **models) as server:
        mapped = scores(server, "disk")
        assert str(mixture) in [each.path for each in server.workers()[0].memory_maps()]
        assert mapped == pytest.approx(scores(server, "whole"), abs=0.2)
        disk, whole = (server.status(name)["estimate"]["weights"] for name in models)
    assert disk < whole / 6
    assert (
        json.loads(command("fit", mixture, "--experts", "disk", "--json", home=home).stdout)[
            "weights_bytes"
        ]
        == disk
    )


def test_a_mixture_that_does_not_fit_is_told_where_its_experts_can_go(mixture, home, tmp_path):
    flags = ("--memory-budget", "100MB", "--engine", "llamacpp")
    with serve(home, tmp_path, *flags, big={"source": mixture, "device": "cpu"}) as server:
        assert 'set experts = "disk"' in server.post().json()["error"]["message"]
    assert "try --experts" in command("fit", mixture, *flags, home=home).stdout
    if not llama_cpp.llama_supports_gpu_offload():
        assert 'try "disk"' in command("fit", mixture, "--experts", "host", home=home).stderr


@pytest.mark.parametrize(
    ("engine", "kv_cache"),
    [
        ("llamacpp", "q8"),
        ("mlx", "q8"),
        pytest.param("mlx", "turbo3.5", marks=pytest.mark.thorough),
    ],
)
def test_a_draft_model_quantised_kv_an_adapter_a_schema_and_the_cache_work_together(
    engine, kv_cache, tiny, published, lora, home, tmp_path
):
    path = published(engine, "gemma4")
    models = {
        "plain": {"source": path},
        "drafted": {"source": path, "draft": path, "draft_tokens": 3},
    }
    flags = ("--kv-cache", kv_cache, "--adapter", f"a={lora('gemma4').folder}")
    format = {"type": "json_object", "schema": CITY}
    options = {"response_format": format, "temperature": 0, "max_tokens": 16, "n": 2}
    options["logit_bias"] = against_padding(tiny("gemma4").folder)
    with serve(home, tmp_path, *flags, **models) as server:
        plain, drafted, again = (
            server.create("hi", f"{n}+a", **options) for n in (*models, "drafted")
        )
        sizes = [server.status(name)["estimate"]["weights"] for name in models]
    assert plain.choices[0].message.content.startswith('{"')
    assert plain.choices[0].message == drafted.choices[0].message
    assert drafted.timings["drafted_tokens"] > 0 < again.usage.prompt_tokens_details.cached_tokens
    assert sizes[1] == 2 * sizes[0]


def test_a_head_drafts_and_changes_no_reply_and_a_foreign_draft_is_refused(
    tiny, published, home, tmp_path
):
    path = write_gguf_with_head(tiny("qwen3_5"), tmp_path / "head.gguf")
    models = {
        "plain": {"source": path, "draft_tokens": 0},
        "head": {"source": path, "draft": "mtp", "draft_tokens": 2},
        "foreign": {"source": path, "draft": published("llamacpp", "gemma4")},
    }
    with serve(home, tmp_path, **models) as server:
        plain, head = (
            server.create("hi", n, temperature=0, max_tokens=20) for n in ("plain", "head")
        )
        assert "another vocabulary" in server.post(model="foreign").text
    assert (
        plain.choices[0].message == head.choices[0].message and head.timings["drafted_tokens"] > 0
    )


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"experts": "disk"}, "not a mixture"),
        ({"experts": "disk", "mmap": False}, "need mmap"),
        ({"draft": "mtp"}, "multi-token-prediction head"),
        ({"draft": "org/name", "draft_tokens": 0}, "turns drafts off"),
        ({"quantize": "fp8"}, "need the engine mlx"),
        ({"kv_cache": "turbo2.5"}, "needs the engine mlx"),
        ({"kv_cache": {"keys": "q8", "group_size": 32}}, "on MLX"),
        ({"kv_cache": "q8, q4", "flash_attention": False}, "need flash_attention"),
        ({"rpc": ["a:1"], "engine": "mlx"}, "rpc is a setting of llamacpp"),
        ({"engine": "remote", "threads": 2}, "threads is not a setting of a remote model"),
        ({"remote_model": "a"}, "for the engine remote"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(tiny, settings, reason):
    with pytest.raises(SettingsError, match=reason):
        (model,) = load_settings(None, ["x"], every_model=settings).models.values()
        choose_engine(read_card(tiny("qwen2").folder), model, apple_silicon=False)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def test_rpc_says_what_is_missing(mixture, home):
    said = command("fit", mixture, "--rpc", f"127.0.0.1:{free_port()}", home=home).stderr
    assert ("no RPC server answers" if HAS_RPC else "-DGGML_RPC=on") in said


@pytest.mark.skipif(not (HAS_RPC and shutil.which("ggml-rpc-server")), reason="llama.cpp lacks RPC")
def test_two_rpc_servers_share_a_model_and_give_the_same_answers(smollm, mixture, home, tmp_path):
    def is_up(port):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    ports = [free_port(), free_port()]
    commands = (
        ["ggml-rpc-server", "--host", "127.0.0.1", "--port", str(p), "--threads", "1"]
        for p in ports
    )
    peers = [psutil.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    rpc = {"rpc": [f"127.0.0.1:{port}" for port in ports]}
    models = {"spread": {"source": smollm, **rpc}, "local": {"source": smollm}}
    models |= {"host": {"source": mixture, "experts": "host", **rpc}, "whole": {"source": mixture}}
    try:
        until(lambda: all(map(is_up, ports)))
        with serve(home, tmp_path, **models) as server:
            assert scores(server, "host") == pytest.approx(scores(server, "whole"), abs=0.2)
            assert sum(peer.memory_info().rss for peer in peers) < mixture.stat().st_size / 2
            server.http.post("/admin/models/host/unload")

            ask = {"temperature": 0, "max_tokens": 8, "n": 2}
            spread, local = (
                server.create("What is the capital of France?", n, **ask)
                for n in ("spread", "local")
            )
            assert spread.choices == local.choices and "Paris" in local.choices[0].message.content
            assert all(peer.memory_info().rss > 50 * 10**6 for peer in peers)
            peers[0].kill()
            assert server.post(model="spread").status_code == 503
    finally:
        for peer in peers:
            with suppress(psutil.Error):
                peer.kill()
