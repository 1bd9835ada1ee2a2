"""Files that change under a model, and another process's lock, through the real server."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from tests.support.loading import recipe
from tests.support.server import Server, until
from warmlm.store.card import read_card
from warmlm_engines.llamacpp.convert import converted

# Long enough to be saved.
PROMPT = list(range(5, 305))


@pytest.fixture(scope="module")
def server(published, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("changing")
    shutil.copy(published("llamacpp", "gemma4"), folder / "m.gguf")
    shutil.copytree(tiny("qwen2").folder, folder / "checkpoint")
    table = "engine = 'llamacpp'\npreload = false\nthreads = 1\ncontext = 512\n"
    (folder / "c.toml").write_text(
        f"[models.gguf]\nsource = './m.gguf'\nmmap = true\n{table}"
        f"[models.checkpoint]\nsource = './checkpoint'\n{table}"
    )
    with Server("--config", folder / "c.toml", home=folder) as server:
        server.folder = folder
        yield server
        assert "Traceback" not in server.log


def ask(server, model):
    body = {"model": model, "prompt": PROMPT, "max_tokens": 1, "temperature": 0, "logprobs": 1}
    return server.http.post("/v1/completions", json=body)


def mark(reply):
    """A number that tells one set of weights from another, and how much came from the cache."""
    logprob = reply.json()["choices"][0]["logprobs"]["token_logprobs"][0]
    return logprob, reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def retrained(model):
    """The file with its largest tensor, and that file's bytes with the tensor turned round."""
    tensor = max(read_card(model).weights.tensors.values(), key=lambda tensor: tensor.size)
    data = bytearray(tensor.file.read_bytes())
    numbers = memoryview(data)[tensor.offset : tensor.offset + tensor.size].cast("f")
    numbers[:] = memoryview(numbers[::-1].tobytes()).cast("f")
    return tensor.file, bytes(data)


def test_an_overwritten_model_is_loaded_again_and_has_none_of_the_old_cache(server):
    original = (server.folder / "m.gguf").read_bytes()
    file, other = retrained(server.folder / "m.gguf")
    first, _ = mark(ask(server, "gguf"))
    until(lambda: list(server.folder.glob("prompts-v1/*/*.json")))
    with file.open("r+b") as stream:
        stream.write(other)
    second, cached = mark(ask(server, "gguf"))
    assert cached == 0 and second != pytest.approx(first, abs=0.01)

    file.write_bytes(original)
    until(lambda: server.states()["gguf"] == "unloaded")
    assert server.status("gguf")["failures"] == 0


def test_a_wait_for_a_lock_is_shown_and_cancelled_and_survives_new_files(server):
    checkpoint = server.folder / "checkpoint"
    (target := converted(recipe(checkpoint, "q8"), server.folder)).unlink()

    def is_shown():
        waits = server.http.get("/health").json().get("waits", {}).get("checkpoint", [])
        return any(lock.lock_file in wait["what"] for wait in waits)

    with FileLock(target.with_suffix(".lock")) as lock, ThreadPoolExecutor() as threads:
        waiting = threads.submit(ask, server, "checkpoint")
        until(lambda: is_shown() and "checkpoint: waiting for another process" in server.log)
        assert server.states()["checkpoint"] == "waiting"
        assert server.http.post("/admin/models/checkpoint/unload").status_code == 200
        assert "unloaded on request, while waiting for another process" in waiting.result().text

        waiting = threads.submit(ask, server, "checkpoint")
        until(is_shown)
        file, other = retrained(checkpoint)
        (new := server.folder / "new").write_bytes(other)
        os.replace(new, file)  # noqa: PTH105
        assert waiting.result().status_code == 200
    assert not target.exists()
    assert server.status("checkpoint")["failures"] == 0
