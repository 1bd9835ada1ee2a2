"""`warmlm ls`, `pull` and `rm`."""

import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from tests.support.hub import Hub
from tests.support.server import Server, bare_machine, environment, until, warmlm

MB = 2**20


@pytest.fixture
def hub(published):
    with Hub() as hub:
        data = published("llamacpp", "gemma4").read_bytes()
        hub.repositories["org/m"] = {"m-Q4_0.gguf": data, "m-Q8_0.gguf": data + bytes(30 * MB)}
        yield hub


@pytest.fixture
def machine(hub, tmp_path):
    (tmp_path / "home").mkdir()
    return bare_machine(tmp_path) | {"home": tmp_path / "home", "HF_ENDPOINT": hub.url}


def listed(machine):
    return {e["name"]: e for e in json.loads(warmlm("ls", "--json", **machine).stdout)["models"]}


def start(machine, *arguments, **options):
    command = [sys.executable, "-m", "warmlm", *arguments]
    return subprocess.Popen(command, env=environment(**machine), text=True, **options)


def answering(answer, machine, *arguments):
    """Run at a terminal, and return what was said to the user."""
    keyboard, terminal = pty.openpty()
    with start(machine, *arguments, stdin=terminal, stderr=subprocess.PIPE) as process:
        os.write(keyboard, f"{answer}\n".encode())
        said = process.communicate(timeout=60)[1]
    os.close(keyboard), os.close(terminal)
    return said


def test_ls_finds_every_tools_models_and_serve_offers_those_that_work(
    machine, hub, published, lora
):
    file, studio = published("llamacpp", "gemma4"), machine["HOME"] / ".lmstudio" / "models" / "pub"
    shutil.copytree(published("mlx", "gemma4"), studio / "g-4bit")
    shutil.copytree(lora("llama").folder, machine["home"] / "models" / "sql")
    (studio / "g-GGUF").mkdir()
    shutil.copy(file, studio / "g-GGUF" / "g-Q6_K.gguf")
    shutil.copy(file, machine["home"] / "models" / "mine.gguf")
    (machine["home"] / "models" / "cut.gguf").write_bytes(file.read_bytes()[:500])
    (machine["home"] / "models" / "linked").symlink_to(studio / "g-GGUF")
    assert "linked folder" in warmlm("rm", "linked:Q6_K", "-y", **machine).stderr
    (machine["home"] / "models" / "linked").unlink()
    warmlm("pull", "org/m", **machine)

    found = listed(machine)
    assert "cut-off" in found.pop("cut")["problem"]
    assert found.pop("sql")["kind"] == "adapter"
    assert {name: (entry["place"], entry["quantization"]) for name, entry in found.items()} == {
        "mine": ("home", "F32"),
        "org/m:Q4_0": ("huggingface", "Q4_0"),
        "lmstudio:pub/g-4bit": ("lmstudio", "4-bit"),
        "lmstudio:pub/g-GGUF:Q6_K": ("lmstudio", "Q6_K"),
    }
    asked = hub.requests
    with Server(**machine) as server:
        assert server.states() == dict.fromkeys(found, "unloaded")
        assert server.post(model="org/m", max_tokens=1).status_code == 200
    assert hub.requests == asked
    assert "is LM Studio's" in warmlm("rm", "lmstudio:pub/g-4bit", "-y", **machine).stderr
    assert (studio / "g-4bit" / "config.json").exists()


def test_an_interrupted_pull_is_not_listed_and_two_at_once_finish_it_once(machine, hub):
    hub.stall_after = 25 * MB
    with start(machine, "pull", "org/m:Q8_0", stderr=subprocess.PIPE) as process:
        first_line = process.stderr.readline()
        until(lambda: any(f.stat().st_size > MB for f in machine["HOME"].rglob("*.incomplete")))
        process.kill()
    assert f" MB to download into {machine['HF_HUB_CACHE']}" in first_line
    assert listed(machine) == {}

    hub.stall_after = None
    both = [start(machine, "pull", "org/m:Q8_0") for _ in range(2)]
    assert [process.wait(60) for process in both] == [0, 0]
    assert [offset > 0 for _, offset in hub.downloads] == [False, True]
    assert list(listed(machine)) == ["org/m:Q8_0"]


@pytest.mark.parametrize("command", [["pull"], ["serve", "--port", "0"]])
def test_a_large_download_is_asked_about_at_a_terminal(machine, hub, command):
    hub.claimed_size = 2_100_000_000
    assert "2.10 GB to download" in answering("n", machine, *command, "org/m")
    assert not hub.downloads


def test_a_download_that_would_fill_the_disk_does_not_start(machine, hub):
    hub.claimed_size = 10**16
    assert "is free. Make room" in warmlm("pull", "org/m", **machine).stderr
    assert not hub.downloads


def test_rm_asks_and_removes_only_what_warmlm_downloaded(machine):
    theirs = "from huggingface_hub import hf_hub_download as get; get('org/m', 'm-Q8_0.gguf')"
    subprocess.run([sys.executable, "-c", theirs], env=environment(**machine), check=True)
    warmlm("pull", "org/m:Q4_0", **machine)
    assert "add --yes" in warmlm("rm", "org/m", **machine).stderr
    assert "m-Q4_0.gguf" in answering("n", machine, "rm", "org/m")
    assert len(listed(machine)) == 2
    assert "another tool" in answering("y", machine, "rm", "org/m")
    assert list(listed(machine)) == ["org/m:Q8_0"]


def test_an_adapter_comes_from_the_hub_on_first_use(machine, hub, lora):
    files = {file.name: file.read_bytes() for file in lora("gemma4").folder.iterdir()}
    hub.repositories["org/lora"] = files
    with Server("org/m", "--adapter", "sql=org/lora", **machine) as server:
        assert server.post(adapter="sql", max_tokens=1).json()["model"] == "org/m+sql"
        warmlm("rm", "org/lora", "--yes", **machine)
        assert not (machine["HF_HUB_CACHE"] / "models--org--lora").exists()
        assert server.post(adapter="sql", max_tokens=1).status_code == 200
