import signal
import socket

import psutil
import pytest

from tests.support.server import Server, bare_machine, until, warmlm


def test_flags_beat_variables_which_beat_the_file(published, tmp_path):
    config = tmp_path / "warmlm.toml"
    source = published("llamacpp", "gemma4")
    config.write_text(
        f'[models.a]\nsource = "{source}"\ncontext = 100\nkv_tokens = 700\nparallel = 1'
    )
    variables = {"WARMLM_CONFIG": config, "WARMLM_CONTEXT": 200, "WARMLM_PARALLEL": 2}
    with Server("--parallel", 3, home=tmp_path, **variables) as server:
        until(lambda: "ready" in server.log)
        assert "context 200, KV capacity 700, 3 at once" in server.log


def test_a_model_that_cannot_load_is_refused_and_the_others_serve(tiny, tmp_path):
    good, bad = str(tiny("qwen2").folder), str(tiny("gemma4").folder)
    with Server(bad, good, "--set", f"{bad}.engine=llamacpp", home=tmp_path) as server:
        assert server.post(model=good, max_tokens=1).status_code == 200
        refusal = server.post(model=bad, stream=True)
        assert refusal.status_code == 400
        assert "use a GGUF build" in refusal.text
        assert server.states() == {bad: "failed", good: "ready"}


def test_with_no_model_left_the_server_exits(start_scripted):
    with start_scripted(files=["hold", "broken"]) as server:
        (server.folder / "hold").unlink()
        assert server.process.wait(60) == 1
        assert "the weights are broken" in server.log


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_server(start_scripted, how):
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with start_scripted() as server, server.create("#slow", stream=True, ignore_eos=True):
        (worker,) = server.workers()
        server.process.send_signal(how)
        server.process.wait(30)
        until(lambda: gone(worker), 30)
        assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--engine", "vllm"], "no engine 'vllm'"),
        (["absent.gguf"], "no file or folder"),
        (["org/name", "--engine", "vllm"], "no engine 'vllm'; use auto, llamacpp, mlx"),
        (["--config", "absent.toml"], "cannot read absent.toml"),
        (["org/name", "--adapter", "./absent"], "needs a name"),
        (["org/name", "--adapter", "sql=./absent"], "adapter sql: there is no file or folder"),
        (["org/name", "--default-adapter", "sql"], "this model has no adapters"),
        (["org/name", "--fuse"], "fuse needs exactly one adapter"),
        (["org/name", "--memory-budget", "12"], 'write a size such as "12GB"'),
        (["org/name"], "Address already in use"),
    ],
)
def test_an_expected_failure_is_one_line(tmp_path, arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        variables = bare_machine(tmp_path) | {"HF_HUB_OFFLINE": 1}
        result = warmlm("serve", *arguments, "--port", port, home=tmp_path, **variables)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(("cap", "survives"), [("1GB", True), ("0", False)])
def test_a_long_prompt_survives_a_swap_and_a_restart_unless_that_is_off(
    published, tmp_path, cap, survives
):
    def cached(server, letter):
        usage = server.create(letter * 400, max_tokens=1).usage
        return usage.prompt_tokens_details.cached_tokens > 256

    arguments = [published("llamacpp", "qwen3_5"), "--prefix-cache-disk", cap]
    with Server(*arguments, home=tmp_path) as server:
        assert not cached(server, "q")
        server.http.post("/admin/models/default/unload")
        assert cached(server, "q") == survives
        assert not cached(server, "z")
    with Server(*arguments, home=tmp_path) as server:
        assert cached(server, "z") == survives
    assert (tmp_path / "prompts-v1").exists() == survives


def test_engine_settings_are_honoured_or_refused(published, tmp_path):
    model = published("llamacpp", "gemma4")
    flags = ["--device=cpu", "--mmap", "--mlock", "--no-flash-attention", "--batch-tokens=32"]
    with Server(model, *flags, home=tmp_path) as server:
        assert server.post("z" * 320, max_tokens=1).json()["timings"]["forward_passes"] > 10
        assert str(model) in [each.path for each in server.workers()[0].memory_maps()]
    assert (
        "has only cpu" in warmlm("serve", model, "--device=TPU9", "--port=0", home=tmp_path).stderr
    )
