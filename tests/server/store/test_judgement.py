"""Whether a model can run is judged once, from its headers, and every command goes by that."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from tests.support.commands import command
from tests.support.random_gguf import write_random_gguf
from warmlm.client import Pool
from warmlm.errors import ModelRefused, UnsupportedModel
from warmlm.pool.engine_choice import choose_engine
from warmlm.settings import ModelSettings
from warmlm.store.card import read_card
from warmlm.store.names import MadeName, change_names


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def checkpoint(tiny, hub, home):
    """A tiny Qwen2 with another config.json, both in the home's `models` and on the hub."""

    def make(name, **changes):
        folder = shutil.copytree(tiny("qwen2").folder, home / "models" / name)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))
        hub.repositories[f"org/{name}"] = {f.name: f.read_bytes() for f in folder.iterdir()}
        return folder

    return make


def listed(home):
    return {e["name"]: e for e in json.loads(command("ls", "--json", home=home).stdout)["models"]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "unheard"}, "the architecture 'unheard'"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
    ],
)
def test_every_command_refuses_alike_and_downloads_nothing(checkpoint, hub, home, changes, cause):
    checkpoint("odd", **changes)
    problem = listed(home)["odd"]["problem"]
    assert cause in problem
    for arguments in (
        ["pull"],
        ["fit"],
        ["convert", "org/odd", home / "m.gguf"],
        ["run", "org/odd", "hi"],
    ):
        result = command(*arguments, *["org/odd"] * (len(arguments) == 1), home=home)
        assert result.returncode == 1 and result.stderr.count(problem) == 1, result.stderr
    assert hub.downloads == []


def test_a_gguf_file_is_judged_by_what_this_llama_cpp_knows(hub, home, tmp_path):
    data = write_random_gguf("cogvlm", tmp_path / "m.gguf").read_bytes()
    hub.repositories["org/wrong"] = {"m-Q4_0.gguf": data}
    hub.repositories["org/new"] = {"m-Q4_0.gguf": data.replace(b"cogvlm", b"future")}
    assert "wrong token" in command("pull", "org/wrong", home=home).stderr
    assert "cannot read the architecture 'future'" in command("pull", "org/new", home=home).stderr
    assert hub.downloads == []


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        ("org/absent", {}, "does not offer it"),
        ("org/fine", {"quantize": "fp8", "engine": "llamacpp"}, "need the engine mlx"),
    ],
)
def test_what_no_retry_can_mend_is_refused(checkpoint, hub, source, settings, cause):
    checkpoint("fine")
    with (
        Pool({"m": {"source": source, **settings}}) as pool,
        pytest.raises(ModelRefused, match=cause),
    ):
        pool.load()
    assert hub.downloads == []


def test_the_other_engine_is_used_or_named(checkpoint, home):
    card = read_card(checkpoint("gpt2", model_type="gpt2", architectures=["GPT2LMHeadModel"]))
    assert listed(home)["gpt2"]["problem"] is None
    assert choose_engine(card, ModelSettings(source="x"), apple_silicon=False).name == "mlx"
    with pytest.raises(UnsupportedModel, match="the engine mlx can run it"):
        choose_engine(card, ModelSettings(source="x", engine="llamacpp"), apple_silicon=False)


def test_ls_has_the_names_that_clients_made(checkpoint, home):
    folder = checkpoint("base")
    record = MadeName(base="base", source=str(folder), modified=datetime.now(UTC))
    change_names(home, lambda names: names.with_made("pirate", record))
    assert listed(home)["pirate"].items() >= {"base": "base", "use": "chat"}.items()
    assert "made from base" in command("ls", home=home).stdout


@pytest.mark.parametrize("typed", ["smoll-chat", "org/smol-chta", "{home}/models/smol-cht"])
def test_a_mistyped_name_gets_the_nearest_once(checkpoint, home, typed):
    checkpoint("smol-chat")
    (line,) = command("run", typed.format(home=home), "hi", home=home).stderr.splitlines()
    assert line.endswith("; did you mean smol-chat?")


def test_a_name_like_no_other_gets_no_suggestion(checkpoint, home):
    checkpoint("smol-chat")
    result = command("run", "org/zebra", "hi", home=home)
    assert "does not offer it" in result.stderr and "did you mean" not in result.stderr
