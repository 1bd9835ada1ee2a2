"""`warmlm convert`, with its outputs read back by the libraries that own each format."""

import copy
import subprocess
import sys
from dataclasses import replace

import mlx.core as mx
import numpy as np
import peft
import pytest
from mlx_lm.tuner.utils import load_adapters
from mlx_lm.utils import load_model

from tests.support.adapters import merged
from tests.support.commands import command
from tests.support.loading import feed, load
from tests.support.server import environment
from warmlm.store.card import read_card

TOKENS = list(range(5, 35))


@pytest.fixture
def convert(tmp_path):
    def convert(source, name, *flags):
        result = command("convert", source, tmp_path / name, *flags, home=tmp_path / "home")
        assert (result.returncode, result.stdout) == (0, f"{tmp_path / name}\n"), result.stderr
        return tmp_path / name

    return convert


def by_mlx_lm(folder, adapter=None):
    model = load_model(folder)[0]
    logits = (load_adapters(model, adapter) if adapter else model)(mx.array([TOKENS]))[0, -1]
    return np.array(logits - mx.logsumexp(logits))


@pytest.mark.parametrize("name", ["llama", "qwen3_5"])
def test_an_adapter_keeps_its_meaning_through_every_format(
    convert, tiny, published, lora, home, name
):
    model, adapter = tiny(name), lora(name, "rslora")
    expected, base = merged(model, (adapter, 1)).logprobs(TOKENS)[-1], ["--base", model.folder]

    for_mlx = convert(adapter.folder, "mlx", *base)
    assert abs(by_mlx_lm(published("mlx", name), for_mlx) - expected).max() < 0.001
    for_gguf = convert(for_mlx, "a.gguf")
    for engine, path in [("mlx", for_mlx), ("llamacpp", for_mlx), ("llamacpp", for_gguf)]:
        backend = load(engine, published(engine, name), home, adapters={"a": path})
        assert abs(feed(backend, 0, 0, TOKENS, (("a", 1.0),)) - expected).max() < 0.03

    for_peft = convert(for_gguf, "peft", "--to", "peft", *base)
    module = peft.PeftModel.from_pretrained(copy.deepcopy(model.module), for_peft)
    assert abs(replace(model, module=module).logprobs(TOKENS)[-1] - expected).max() < 0.001


def test_a_checkpoint_and_an_adapter_become_one_quantised_model(convert, tiny, lora, home):
    model, flags = tiny("qwen2"), ["--adapter", lora("qwen2").folder]
    expected = merged(model, (lora("qwen2"), 1)).logprobs(TOKENS)[-1]
    file, folder = convert(model.folder, "m.gguf", *flags), convert(model.folder, "m", *flags)
    assert abs(feed(load("llamacpp", file, home), 0, 0, TOKENS) - expected).max() < 0.15
    assert abs(by_mlx_lm(folder) - expected).max() < 0.15
    cards = [read_card(path) for path in (file, folder)]
    assert [card.precision for card in cards] == ["Q8_0", "8-bit"]
    assert {card.chat_template for card in cards} == {read_card(model.folder).chat_template}


def test_two_at_once_make_one_whole_file_and_nothing_else(tiny, tmp_path):
    words = [sys.executable, "-m", "warmlm", "convert", tiny("qwen2").folder, tmp_path / "m.gguf"]
    both = [subprocess.Popen(words, env=environment(tmp_path / "home")) for _ in range(2)]
    assert sorted(process.wait(60) for process in both) == [0, 1]
    assert [file.name for file in tmp_path.iterdir()] == ["m.gguf"]
    assert read_card(tmp_path / "m.gguf").precision == "Q8_0"


def test_a_failure_leaves_nothing(tiny, tmp_path):
    result = command("convert", tiny("gemma4").folder, tmp_path / "m.gguf", home=tmp_path / "home")
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "cannot be converted" in result.stderr
