"""Embeddings and reranking with real weights, against sentence-transformers."""

import json
import shutil

import numpy as np
import openai
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.support.commands import command
from tests.support.server import Server
from warmlm.errors import SourceError
from warmlm.store.card import read_card
from warmlm.store.hub_cache import caches
from warmlm.store.source import locate, parse_source

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin is well known for its museums.",
    "Berlin had 3,520,031 registered inhabitants in an area of 891.82 square kilometres.",
    "New York City is famous for the Metropolitan Museum of Art.",
    "Ünïcödé, 中文 and 🦔!\n\tdef f(x): return x**2",
    "About 8 million people live in New York.",
    "The German capital has more than three million residents. " * 12,
]
LONG = "People in Berlin like long walks. " * 200


@pytest.fixture(scope="module")
def folders():
    return {name: locate(parse_source(name)) for name in (EMBEDDER, RERANKER)}


def with_pooling(source, folder, embedder, mode):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    shutil.copyfile(embedder / "modules.json", folder / "modules.json")
    (folder / "1_Pooling").mkdir(exist_ok=True)
    config = {f"pooling_mode_{mode}": True, "pooling_mode_mean_tokens": False}
    (folder / "1_Pooling/config.json").write_text(
        json.dumps({"word_embedding_dimension": 384} | config)
    )
    return folder


@pytest.fixture(scope="module")
def server(folders, tiny, home):
    """Each model by name and as a GGUF file, two that pool in other ways, and one on MLX."""
    for name, folder in folders.items():
        result = command("convert", folder, home / f"{name}.gguf", home=home)
        assert result.returncode == 0, result.stderr
    with_pooling(folders[EMBEDDER], home / "cls", folders[EMBEDDER], "cls_token")
    with_pooling(tiny("qwen3").folder, home / "last", folders[EMBEDDER], "lasttoken")
    sources = [*folders, *(f"./{name}.gguf" for name in folders), "./cls", "./last"]
    sources += [f"cuts={EMBEDDER}", "--set", "cuts.engine=mlx", "--set", "cuts.truncate=true"]
    offline = {"HF_HUB_CACHE": caches()[0], "HF_HUB_OFFLINE": 1}
    with Server(*sources, "--no-preload", "--batch-tokens", 600, home=home, **offline) as server:
        yield server


def embed(server, texts, model=EMBEDDER, **options):
    reply = server.openai.embeddings.create(model=model, input=texts, **options)
    assert [entry.index for entry in reply.data] == list(range(len(reply.data)))
    return np.array([entry.embedding for entry in reply.data])


def rerank(server, documents, model=RERANKER, **options):
    body = {"model": model, "query": QUERY, "documents": documents, **options}
    return server.http.post("/v1/rerank", json=body).json()


@pytest.mark.parametrize("model", [EMBEDDER, f"./{EMBEDDER}.gguf", "./cls"])
def test_embeddings_agree_with_the_reference(server, folders, home, model):
    reference = SentenceTransformer(str(home / model if model == "./cls" else folders[EMBEDDER]))
    cosines = (embed(server, TEXTS * 3, model) * reference.encode(TEXTS * 3)).sum(1)
    assert cosines == pytest.approx(1, abs=1e-4)


def test_a_decoder_is_pooled_at_its_last_token(server, tiny):
    ids = [[5, 9, 200, 31], list(range(40))]
    with torch.no_grad():
        states = [tiny("qwen3").module.model(torch.tensor([i]))[0][0, -1].numpy() for i in ids]
    expected = states / np.linalg.norm(states, axis=1, keepdims=True)
    assert (embed(server, ids, "./last") * expected).sum(1) == pytest.approx(1, abs=1e-4)


def test_floats_base64_token_ids_and_fewer_dimensions_are_the_same_vector(server):
    (packed,) = embed(server, "hello world")
    assert embed(server, ["hello world"], encoding_format="float")[0] == pytest.approx(packed)
    for vector in embed(server, [[101, 7592, 2088, 102], [7592, 2088]]):
        assert vector == pytest.approx(packed, abs=1e-3)
    shorter = packed[:64] / np.linalg.norm(packed[:64])
    assert embed(server, "hello world", dimensions=64)[0] == pytest.approx(shorter, abs=1e-6)
    with pytest.raises(openai.BadRequestError, match="has only 384"):
        embed(server, "a", dimensions=385)


def test_a_marker_in_a_text_stays_text(server):
    counts = [
        server.openai.embeddings.create(model=EMBEDDER, input=t).usage for t in ("[SEP]", "[sep]")
    ]
    assert counts[0] == counts[1]


def test_a_long_input_is_refused_or_cut_where_the_reference_cuts_it(server, folders):
    with pytest.raises(
        openai.BadRequestError, match=r"is 256 tokens.*setting truncate = true"
    ) as refusal:
        embed(server, ["short", LONG])
    assert (refusal.value.param, refusal.value.code) == ("input[1]", "context_length_exceeded")
    expected = SentenceTransformer(str(folders[EMBEDDER])).encode(LONG)
    assert embed(server, LONG, extra_body={"truncate": True})[0] @ expected > 0.9999
    assert rerank(server, ["short", LONG])["error"]["param"] == "documents[1]"

    assert embed(server, LONG, "cuts")[0] @ expected > 0.9999
    old_route = server.http.post("/api/embeddings", json={"model": "cuts", "prompt": LONG})
    assert old_route.json()["embedding"] @ expected > 0.9999
    with pytest.raises(openai.BadRequestError, match="is 256 tokens"):
        embed(server, LONG, "cuts", extra_body={"truncate": False})


@pytest.mark.parametrize("model", [EMBEDDER, f"./{EMBEDDER}.gguf"])
@pytest.mark.parametrize("ids", [[15339, 1917], [3923, 656, 39935, 288, 8343, 30]])
def test_openais_token_ids_are_refused_with_langchains_remedy(server, model, ids):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embed(server, [ids], model)
    assert embed(server, [7592, 2088], model)[0] @ embed(server, "hello world")[0] > 0.9999


def test_bare_keywords_are_doubted_only_from_openais_sdk(server):
    # "cat vector" to MiniLM, and two other words to OpenAI.
    body = {"model": EMBEDDER, "input": [[4937, 9207]]}
    vector = server.http.post("/v1/embeddings", json=body).json()["data"][0]["embedding"]
    assert vector @ embed(server, "cat vector")[0] > 0.9999
    with pytest.raises(openai.BadRequestError, match="special tokens"):
        embed(server, body["input"])


def test_a_reply_that_is_sent_in_pieces_is_whole(server):
    vectors = embed(server, ["a", "b"] * 40, encoding_format="float")
    assert vectors == pytest.approx(np.tile(embed(server, ["a", "b"]), (40, 1)), abs=1e-3)


def test_connect_gives_langchain_what_it_must_send(server, home):
    printed = command("connect", "langchain", "--url", server.url, home=home).stdout
    exec(printed.replace("from langchain_openai import", "#"), pasted := {"OpenAIEmbeddings": dict})
    given = pasted["embeddings"]
    assert (given["model"], given["check_embedding_ctx_length"]) == (EMBEDDER, False)
    assert embed(server, LONG, given["model"], **given["model_kwargs"]).shape == (1, 384)


@pytest.mark.parametrize("model", [RERANKER, f"./{RERANKER}.gguf"])
def test_the_ranking_and_its_scores_are_the_references(server, folders, model):
    documents = [*TEXTS, LONG]
    reference = CrossEncoder(str(folders[RERANKER]), activation_fn=torch.nn.Identity())
    logits = reference.predict([(QUERY, document) for document in documents])
    results = rerank(server, documents, model, truncate=True)["results"]
    assert [result["index"] for result in results] == np.argsort(-logits).tolist()
    scores = np.array([result["relevance_score"] for result in results])
    assert np.log(scores / (1 - scores)) == pytest.approx(np.sort(logits)[::-1], abs=0.03)


def test_top_n_and_documents_as_objects(server):
    reply = rerank(server, [{"text": text} for text in TEXTS[:3]], top_n=1, return_documents=True)
    assert [(r["index"], r["document"]) for r in reply["results"]] == [(1, {"text": TEXTS[1]})]
    assert rerank(server, [], model=None)["model"] == RERANKER
    bare = server.http.post("/rerank", json={"query": QUERY, "documents": TEXTS[:3]}).json()
    assert bare["results"][0]["index"] == 1


def test_a_model_says_what_it_is_for(server, echo):
    assert [m.capabilities for m in server.openai.models.list()][:2] == [["embeddings"], ["rerank"]]
    with pytest.raises(openai.BadRequestError, match="use it at /v1/embeddings"):
        server.create("hi")
    with pytest.raises(openai.BadRequestError, match="use it at /v1/rerank"):
        embed(server, "a", RERANKER)
    with pytest.raises(openai.BadRequestError, match="use it at /v1/chat/completions"):
        embed(echo, "a", "default")


def test_a_pooling_that_cannot_be_run_is_refused(folders, tiny, tmp_path):
    with_pooling(tiny("qwen3").folder, tmp_path, folders[EMBEDDER], "max_tokens")
    with pytest.raises(SourceError, match="its pooling is max_tokens"):
        read_card(tmp_path)


def test_embeddings_meet_openais_description(server, conforms):
    reply = server.http.post("/v1/embeddings", json={"input": ["a", "b"]})
    conforms(reply.json(), "CreateEmbeddingResponse")
