"""Files and disks that are not as they should be."""

import json
import re
import shutil
import subprocess
import sys
from random import Random

import gguf
import pytest

from tests.support.server import environment, warmlm
from warmlm.errors import SourceError
from warmlm.store.adapter import read_adapter
from warmlm.store.card import read_card
from warmlm.store.gguf_header import _Walker, read_gguf_header, read_raw_values
from warmlm.store.source import parse_source

DAMAGE = {
    "Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "web page": lambda data: b"<!DOCTYPE html><title>404</title>",
    "zip archive": lambda data: b"PK\x03\x04" + data,
    "is empty": lambda data: b"",
    "cut.(short|off)": lambda data: data[: len(data) // 2],
    "(cut short|cut-off)": lambda data: data[:100],
    "not a (GGUF|safetensors) file": lambda data: bytes(range(7, 200)),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("kind", ["gguf", "checkpoint", "adapter"])
def test_a_damaged_file_is_named_with_its_cause(published, tiny, lora, tmp_path, kind, cause):
    if kind == "gguf":
        path = file = tmp_path / "m.gguf"
        shutil.copyfile(published("llamacpp", "gemma4"), file)
    else:
        path = shutil.copytree(
            (tiny if kind == "checkpoint" else lora)("qwen2").folder, tmp_path / "m"
        )
        (file,) = path.glob("*.safetensors")
    file.write_bytes(DAMAGE[cause](file.read_bytes()))
    with pytest.raises(SourceError, match=f"{file.name}.*{cause}"):
        (read_adapter if kind == "adapter" else read_card)(path)


@pytest.mark.parametrize("name", ["tokenizer.json", "config.json"])
def test_a_pointer_in_place_of_a_json_file(tiny, tmp_path, name):
    folder = shutil.copytree(tiny("qwen2").folder, tmp_path / "m")
    (folder / name).write_bytes(DAMAGE["Git LFS pointer"](b""))
    with pytest.raises(SourceError, match=f"{name} is a Git LFS pointer"):
        read_card(folder)


def test_an_impossible_size_or_name(tiny, tmp_path):
    folder = shutil.copytree(tiny("qwen2").folder, tmp_path / "m")
    config = json.loads((folder / "config.json").read_text()) | {"head_dim": 10**308}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(SourceError, match="makes no sense"):
        read_card(folder)
    with pytest.raises(SourceError, match="no file or folder"):
        parse_source("~\0/m")


def test_a_file_that_lacks_only_its_last_bytes_is_explained_by_the_engine(published, tmp_path):
    (tmp_path / "m.gguf").write_bytes(published("llamacpp", "gemma4").read_bytes()[:-40])
    result = warmlm("run", tmp_path / "m.gguf", "hi", home=tmp_path)
    assert result.returncode == 1 and re.search("incomplete|cut short", result.stderr)
    assert "Traceback" not in result.stderr


def test_a_long_array_at_the_end_of_a_header_is_read_whole(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_array("long", list(range(2000)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert len(read_raw_values(tmp_path / "m.gguf")["long"]) == 4 + 4 + 8 + 2000 * 4


def test_a_file_that_is_emptied_while_its_header_is_read(published, tmp_path, monkeypatch):
    path = shutil.copyfile(published("llamacpp", "gemma4"), tmp_path / "m.gguf")
    contents = _Walker.contents

    def emptied_first(walker):
        path.write_bytes(b"")
        return contents(walker)

    monkeypatch.setattr(_Walker, "contents", emptied_first)
    with pytest.raises(SourceError, match="cut-off"):
        read_gguf_header(path)


@pytest.mark.parametrize("name", ["gemma4", "qwen3_5"])
def test_a_mangled_gguf_header_is_read_or_refused(published, tmp_path, name):
    original, random = published("llamacpp", name), Random(name)
    header_bytes = min(tensor.offset for tensor in read_gguf_header(original)[1].values())
    file, sound = (
        shutil.copyfile(original, tmp_path / "m.gguf"),
        original.read_bytes()[:header_bytes],
    )
    refused = 0
    for _ in range(500):
        header = bytearray(sound)
        for _ in range(random.randint(1, 3)):
            # The keys that matter come first, and the tensors last.
            place = random.choice([random.randrange(1200), -random.randrange(9, 3000)])
            size = random.choice([1, 1, 4, 8])
            header[place : place + size] = random.choice(
                [random.randbytes(size), b"\xff" * size, bytes(size)]
            )
        with file.open("r+b") as stream:
            stream.write(header)
        try:
            read_card(file)
        except SourceError:
            refused += 1
    assert 50 < refused < 500


@pytest.mark.parametrize(
    ("options", "cause"),
    [("size=100k", "No space left on device"), ("ro", "Read-only file system")],
)
def test_a_full_or_read_only_home_is_named(tiny, published, tmp_path, options, cause):
    def run(*arguments):
        mount = f'mount -t tmpfs -o {options} none "$WARMLM_HOME" && exec "$@"'
        command = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, "sh", *arguments]
        options_ = {"env": environment(tmp_path), "input": "", "capture_output": True, "text": True}
        return subprocess.run(command, timeout=120, **options_)

    if not shutil.which("unshare") or run("true").returncode:
        pytest.skip("a private file system cannot be mounted here")
    command = (sys.executable, "-m", "warmlm", "run", "--max-tokens", "1")
    converting = run(*command, tiny("qwen2").folder, "hi")
    assert converting.returncode == 1 and cause in converting.stderr.splitlines()[-1]
    # A model that needs no conversion still serves.
    serving = run(*command, published("llamacpp", "gemma4"), "z" * 600)
    assert serving.returncode == 0 and "Traceback" not in converting.stderr + serving.stderr
