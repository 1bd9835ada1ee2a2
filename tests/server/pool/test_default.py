"""Which model a request gets when it names none."""

import json
import shutil

import pytest

from warmlm.api.openai.chat_completions.request import ChatRequest
from warmlm.api.openai.completions import CompletionRequest
from warmlm.errors import UnknownModel
from warmlm.pool import ModelPool
from warmlm.settings import settings_from
from warmlm.store.source import locate, parse_source
from warmlm.upstream.member import UpstreamMember


@pytest.fixture(scope="module")
def sources(tiny, tmp_path_factory):
    plain = shutil.copytree(tiny("qwen2").folder, tmp_path_factory.mktemp("plain") / "model")
    (plain / "chat_template.jinja").unlink(missing_ok=True)
    (plain / "tokenizer_config.json").write_text("{}")
    embedder = locate(parse_source("sentence-transformers/all-MiniLM-L6-v2"))
    return {"embedder": embedder, "plain": plain, "chat": tiny("qwen2").folder}


def pool_of(sources, home, **more):
    models = {name: {"source": str(path), **more.get(name, {})} for name, path in sources.items()}
    return ModelPool(settings_from({"models": models}), home, UpstreamMember)


def chosen(kind, pool, **body):
    return kind.parse(json.dumps(body).encode()).route(pool)[0].name


def test_it_is_the_first_that_can_serve_the_request(sources, home):
    pool = pool_of(sources, home)
    assert chosen(ChatRequest, pool, messages=[{"role": "user", "content": "hi"}]) == "chat"
    assert chosen(CompletionRequest, pool, model="default", prompt="hi") == "plain"
    backwards = pool_of(dict(reversed(sources.items())), home)
    assert backwards.route("default", use="embeddings")[0].name == "embedder"


def test_a_model_that_is_called_default_keeps_the_name(sources, home):
    pool = pool_of(sources, home, chat={"aliases": ["default"]})
    assert chosen(CompletionRequest, pool, prompt="hi") == "chat"


def test_a_mistyped_name_gets_the_nearest(sources, home):
    with pytest.raises(UnknownModel, match="did you mean embedder"):
        pool_of(sources, home).get("embeder")
