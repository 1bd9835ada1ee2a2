"""Each family of encoders on each engine, against sentence-transformers."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.support import loading, tiny_encoders
from tests.support.server import ROOT
from tests.support.tiny_encoders import CONTEXT, QUERY, change_config
from warmlm.errors import SourceError
from warmlm.pool.engine_choice import described_engines
from warmlm.store.card import read_card
from warmlm_engines.protocol import Encode, ExportModel, LoadError, Recipe
from warmlm_engines.scheduler.encoder_queue import EncoderQueue
from warmlm_engines.worker.encoder import open_intake

ENGINES = ("llamacpp", "mlx")
# llama.cpp looks GELU up in a table of 16 bits.
TOLERANCE = {"llamacpp": 3e-3, "mlx": 2e-5}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    @cache
    def make(maker, *arguments, **options):
        folder = tmp_path_factory.mktemp("encoder")
        return getattr(tiny_encoders, f"make_{maker}")(folder, *arguments, **options)

    return make


def run(name, path, texts, home, quantize="none"):
    engine, card = loading.engine(name), read_card(path)
    assert not [*described_engines()[name].encoder_faults(card.weights)]
    assert card.footprint.trained_context == CONTEXT or card.format == "gguf"
    recipe = Recipe(card.weights, quantize, pooling=card.pooling)
    spec = replace(loading.spec(name, path, home), recipe=recipe, context=CONTEXT, step_tokens=1024)
    inputs = tuple((QUERY, text) if card.pooling == "rank" else (text,) for text in texts)
    _, items = open_intake(engine, engine.tokenizer(spec), spec).take(Encode(0, inputs, True))
    queue, vectors = EncoderQueue(engine.load_encoder(spec), spec), []
    queue.add(items)
    while not queue.idle:
        vectors += queue.step()
    return np.array([np.frombuffer(vector.values, np.float32) for vector in vectors])


def check(name, model, home, path=None):
    got = run(name, path or model.folder, model.texts, home)
    np.testing.assert_allclose(got, model.expected, atol=TOLERANCE[name])


@pytest.mark.parametrize(
    ("engine", "kind"),
    [(e, k) for e in ENGINES for k in tiny_encoders.CONFIGS if (e, k) != ("llamacpp", "mpnet")],
)
def test_a_familys_vectors_are_the_references(engine, kind, made, home):
    check(engine, made("embedder", kind), home)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["modernbert", "gemma3_text", "qwen3"])
def test_the_older_spelling_of_a_configuration_means_the_same(kind, made, home, tmp_path):
    model = made("embedder", kind)
    shutil.copytree(model.folder, tmp_path / "old")
    shutil.copy(model.folder.with_name("bare") / "config.json", tmp_path / "old")
    check("mlx", model, home, tmp_path / "old")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["bert", "xlm-roberta", "modernbert"])
def test_a_cross_encoders_scores_are_the_references(engine, kind, made, home):
    check(engine, made("reranker", kind), home)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("classifier", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_qwens_reranker_gives_the_probability_of_yes(engine, classifier, made, home):
    check(engine, made("qwen_reranker", classifier=classifier), home)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("bert", "all-MiniLM-L6-v2-4bit"),
        ("xlm-roberta", "bge-m3-mlx-4bit"),
        ("gemma3_text", "search"),
        ("qwen3", "Qwen3-Embedding-0.6B-4bit-DWQ"),
    ],
)
def test_a_build_that_was_quantised_for_mlx(kind, name, made, home, tmp_path):
    """The tiny models' weights are exact in 4 bits."""
    model = made("embedder", kind)
    check("mlx", model, home, tiny_encoders.write_mlx_build(model, tmp_path / name))


def test_qwens_last_token_is_added_where_a_build_leaves_it_out(made, home, tmp_path):
    model = made("embedder", "qwen3")
    file = shutil.copytree(model.folder, tmp_path / "Qwen3-Embedding-0.6B") / "tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"post_processor": None}))
    got = run("mlx", file.parent, model.texts[:1], home)
    np.testing.assert_allclose(got, model.expected[:1], atol=TOLERANCE["mlx"])


@pytest.mark.thorough
@pytest.mark.skipif(not os.environ.get("WARMLM_LLAMA_SOURCE"), reason="needs llama.cpp's source")
def test_the_files_that_llama_cpps_converter_writes(made, home, tmp_path):
    embedders = ("xlm-roberta", "modernbert", "nomic_bert", "gemma3_text", "qwen3")
    models = {kind: made("embedder", kind) for kind in embedders}
    models |= {f"{kind}-ranks": made("reranker", kind) for kind in embedders[:2]}
    models["Qwen3-Reranker"] = made("qwen_reranker")
    for name, model in models.items():
        shutil.copytree(model.folder, tmp_path / name)
        if name in embedders:
            shutil.copy(model.folder.with_name("bare") / "config.json", tmp_path / name)
    change_config(tmp_path / "nomic_bert", **tiny_encoders.AS_NOMIC_STATES)
    folders = [tmp_path / name for name in models]
    command = [sys.executable, "-m", "tests.support.upstream_converter", *folders]
    subprocess.run(command, cwd=ROOT, check=True)
    for name, model in models.items():
        check("llamacpp", model, home, tmp_path / f"{name}.gguf")


def test_a_pooling_that_is_neither_stated_nor_known_is_not_guessed(made, tmp_path):
    build = tiny_encoders.write_mlx_build(made("embedder", "bert"), tmp_path / "search")
    with pytest.raises(SourceError, match="its pooling is not stated; copy 1_Pooling"):
        read_card(build)


@pytest.mark.thorough
@pytest.mark.parametrize("engine", ENGINES)
def test_quantize_changes_the_vectors_a_little(engine, made, home):
    model = made("embedder", "gemma3_text")
    got = run(engine, model.folder, model.texts[:2], home, "q8")
    assert 1e-4 < abs(got - model.expected[:2]).max() < 0.03


@pytest.mark.thorough
@pytest.mark.parametrize("recipe", [("embedder", "qwen3"), ("qwen_reranker",)])
def test_an_exported_qwen_stands_alone(recipe, made, home, tmp_path):
    model, file = made(*recipe), tmp_path / "model.gguf"
    card = read_card(model.folder)
    order = ExportModel("llamacpp", Recipe(card.weights, pooling=card.pooling), card.sampling, file)
    loading.engine("llamacpp").export(order)
    check("llamacpp", model, home, file)


def test_dense_layers_are_not_lost_in_an_export(made, tmp_path):
    card = read_card(made("embedder", "distilbert").folder)
    order = ExportModel("llamacpp", Recipe(card.weights, pooling="mean"), card.sampling, tmp_path)
    with pytest.raises(LoadError, match="Dense layers"):
        loading.engine("llamacpp").export(order)


@pytest.mark.parametrize(
    ("kind", "changes", "unable", "named"),
    [
        ("mpnet", {}, ["llamacpp"], "mpnet"),
        ("bert", {"position_embedding_type": "alibi"}, [*ENGINES], "alibi"),
        ("nomic_bert", {"moe_every_n_layers": 2}, [*ENGINES], "moe_every_n_layers"),
        ("qwen3", {"rope_scaling": {"type": "yarn", "factor": 4}}, ["mlx"], "yarn"),
        ("bert", {"model_type": "new"}, [*ENGINES], "new"),
    ],
)
def test_an_engine_says_what_it_cannot_run(kind, changes, unable, named, made, tmp_path):
    shutil.copytree(made("embedder", kind).folder, tmp_path / "model")
    change_config(tmp_path / "model", **changes)
    weights = read_card(tmp_path / "model").weights
    faults = {name: "".join(described_engines()[name].encoder_faults(weights)) for name in ENGINES}
    assert [name for name in faults if faults[name]] == unable
    assert all(named in faults[name] for name in unable)
