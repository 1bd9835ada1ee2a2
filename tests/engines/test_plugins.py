"""Other packages' engines, through the real server."""

import hashlib
import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tests.support.described import PER_TOKEN, RUNTIME, WEIGHTS, WORKING
from tests.support.server import ROOT, Server, plugin, warmlm
from warmlm.store.source import locate, parse_source

BUDGET = ("--memory-budget", "2GB")
FROZEN = "e314a48f425030e9dc87af7ca36f96428937e209c1d159514f6787b566a8a125"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """`released` registers no descriptor, and `scripted` has no encoder."""
    engines = dict.fromkeys(["released", "described"], "tests.released.engine:TableEngine")
    engines["scripted"] = "tests.support.scripted:ScriptedEngine"
    descriptors = {"described": "tests.support.described:TableDescriptor"}
    return plugin(tmp_path_factory.mktemp("plugin"), engines, descriptors)


@pytest.fixture(scope="module")
def embedder():
    return locate(parse_source("sentence-transformers/all-MiniLM-L6-v2"))


@pytest.fixture(scope="module")
def server(installed, embedder, tiny, lora, tmp_path_factory):
    home, writer = tmp_path_factory.mktemp("home"), tiny("qwen2").folder
    models = {
        "released": (writer, f"engine = 'released'\nadapters.a = '{lora('qwen2').folder}'"),
        "described": (writer, "engine = 'described'"),
        "released-encoder": (embedder, "engine = 'released'"),
        "described-encoder": (embedder, ""),
        "no-encoder": (embedder, "engine = 'scripted'"),
    }
    tables = (
        f"[models.{name}]\nsource = '{path}'\n{own}\n" for name, (path, own) in models.items()
    )
    (home / "c.toml").write_text("".join(tables))
    flags = ("--config", "c.toml", "--no-preload", *BUDGET)
    with Server(*flags, home=home, PYTHONPATH=installed) as server:
        yield server
        assert "Traceback" not in server.log


def test_the_released_plug_in_is_as_it_was_written():
    assert hashlib.sha256((ROOT / "tests/released/engine.py").read_bytes()).hexdigest() == FROZEN


@pytest.mark.parametrize(("model", "stride"), [("released", 1), ("released+a", 2)])
def test_the_released_plug_in_generates(server, tiny, model, stride):
    table = load_file(tiny("qwen2").folder / "model.safetensors")["model.embed_tokens.weight"]
    tokens = [40]
    for _ in range(12):
        tokens.append(int(np.argmax(table @ table[tokens[-1] + stride])))
    expected = Tokenizer.from_file(str(tiny("qwen2").folder / "tokenizer.json")).decode(tokens[1:])
    # The prompt holds the reply, so that drafts are made; the second time it is cached.
    body = {"model": model, "prompt": [*tokens, 7, 40], "temperature": 0, "max_tokens": 12}
    first, second = (server.http.post("/v1/completions", json=body).json() for _ in range(2))
    assert first["choices"][0]["text"] == second["choices"][0]["text"] == expected
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] == len(tokens) + 1


def test_the_released_plug_in_keeps_to_a_schema(server):
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": ["b", "c"]}}}
    reply = server.say("hi", model="released", response_format=form, enable_thinking=False)
    assert json.loads(reply) in ("b", "c")


def test_the_released_plug_in_saves_a_prompt_and_loads_it(server):
    body = {"model": "released", "prompt": [9, 8, 7] * 100, "max_tokens": 1}
    server.http.post("/v1/completions", json=body).raise_for_status()
    assert server.http.post("/admin/models/released/unload").json()["state"] == "unloaded"
    usage = server.http.post("/v1/completions", json=body).json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 299


@pytest.mark.parametrize("engine", ["described", "released"])
def test_a_plug_ins_encoder_embeds(server, embedder, engine):
    """The described one is not named: its descriptor wins it the model."""
    texts = ["Berlin is well known for its museums.", "A fox."]
    reply = server.openai.embeddings.create(model=f"{engine}-encoder", input=texts)
    assert server.status(f"{engine}-encoder")["engine"] == engine
    table = load_file(embedder / "model.safetensors")["embeddings.word_embeddings.weight"]
    tokenizer = Tokenizer.from_file(str(embedder / "tokenizer.json"))
    tokenizer.no_padding()
    for text, entry in zip(texts, reply.data, strict=True):
        mean = table[tokenizer.encode(text).ids].mean(0)
        np.testing.assert_allclose(entry.embedding, mean / np.linalg.norm(mean), atol=1e-6)


def test_a_plug_in_with_no_encoder_is_refused_by_name(server):
    response = server.http.post("/v1/embeddings", json={"model": "no-encoder", "input": "a"})
    assert response.status_code == 400
    assert "the engine scripted runs no models for embeddings" in response.text


def test_a_model_is_sized_by_its_engines_own_memory_model(server):
    """At 1 MB a token, 1.9 GB holds seven steps of 256 tokens."""
    assert server.create("hi", "described", max_tokens=1).usage.completion_tokens == 1
    status = server.status("described")
    assert (status["context"], status["kv_tokens"]) == (1792, 1792)
    own = {"weights": WEIGHTS, "kv": 1792 * PER_TOKEN, "working": WORKING}
    assert own.items() <= status["estimate"].items()
    assert server.status("released")["context"] == 2048


def test_fit_goes_by_the_descriptor(installed, tiny, home):
    def fit(*flags):
        flags = ("--engine", "described", *BUDGET, *flags)
        return warmlm("fit", tiny("qwen2").folder, *flags, home=home, PYTHONPATH=installed)

    report = json.loads(fit("--context", 1024, "--parallel", 2, "--json").stdout)
    assert (report["engine"], report["device"], report["fits"]) == ("described", "table", False)
    assert (report["weights_bytes"], report["kv_bytes"]) == (WEIGHTS, 2048 * PER_TOKEN)
    assert report["working_bytes"] == pytest.approx(WORKING + RUNTIME, abs=10**6)
    assert report["largest_context"] == 768
    assert [each["quantize"] for each in report["quantizations"]] == ["none"]
    assert "q4 weights need the engine llamacpp or mlx" in fit("--quantize", "q4").stderr
