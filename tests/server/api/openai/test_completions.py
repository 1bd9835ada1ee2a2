"""Raw completions on both engines, against transformers."""

import json
import shutil

import numpy as np
import openai
import pytest
import tokenizers

from tests.support.server import Server
from tests.support.tiny_tokenizers import TEXT

GAP = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
GREEDY = {"temperature": 0, "max_tokens": 4}


@pytest.fixture(scope="module")
def coder(tiny, tmp_path_factory):
    """A base model: it has markers for a gap, and no chat template."""
    folder = shutil.copytree(tiny("qwen2").folder, tmp_path_factory.mktemp("coder") / "model")
    (folder / "chat_template.jinja").unlink()
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(GAP)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, tokenizer


@pytest.fixture(scope="module", params=["llamacpp", "mlx"])
def server(request, coder, published, home, tmp_path_factory):
    sources = {"coder": coder[0], "hybrid": published(request.param, "qwen3_5")}
    config = tmp_path_factory.mktemp("config") / "pool.toml"
    config.write_text("".join(f'[models.{n}]\nsource = "{s}"\n' for n, s in sources.items()))
    flags = ("--engine", request.param, "--quantize", "none", "--context", 256)
    with Server("--config", config, *flags, home=home) as server:
        yield server


def complete(server, prompt, model="coder", **options):
    return server.openai.completions.create(model=model, prompt=prompt, **options)


@pytest.mark.parametrize(("model", "name"), [("coder", "qwen2"), ("hybrid", "qwen3_5")])
def test_an_echo_scores_every_token_of_the_prompt_as_transformers_does(server, tiny, model, name):
    ids = np.random.default_rng(0).integers(0, 256, 100).tolist()
    expected = tiny(name).logprobs(ids)
    for cap in (0, 1):
        reply = complete(server, ids, model, echo=True, logprobs=2, max_tokens=cap, temperature=0)
        first, *scores = reply.choices[0].logprobs.token_logprobs
        wanted = [*expected[range(99), ids[1:]], expected[-1].max()][: 99 + cap]
        assert (first, scores) == (None, pytest.approx(wanted, abs=0.03))
        best = [max(top.values()) for top in reply.choices[0].logprobs.top_logprobs[1:100]]
        assert best == pytest.approx(expected[:99].max(1), abs=0.03)
        assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (cap, "length")
        assert reply.timings["forward_passes"] < 10


def test_a_prompt_that_fills_the_context_can_be_scored(server):
    reply = complete(server, [5] * 256, echo=True, logprobs=0, max_tokens=0)
    assert len(reply.choices[0].logprobs.token_logprobs) == 256


def test_an_echo_begins_with_the_prompt_and_offsets_point_into_the_text(server):
    options = {"echo": True, "logprobs": 0, "logit_bias": {"70": 100}, **GREEDY}
    (choice,) = complete(server, f" {TEXT}<|im_end|>", **options).choices
    assert choice.text.startswith(f" {TEXT}<|im_end|>") and "<|im_end|>" in choice.logprobs.tokens
    places = zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True)
    assert all(choice.text.startswith(token, offset) for token, offset in places)
    chunks = [c.choices[0] for c in complete(server, f" {TEXT}<|im_end|>", stream=True, **options)]
    assert "".join(chunk.text for chunk in chunks) == choice.text
    assert [
        n for chunk in chunks for n in chunk.logprobs.text_offset
    ] == choice.logprobs.text_offset


def test_each_of_several_prompts_gets_what_it_would_alone(server, coder):
    options = {"seed": 3, "max_tokens": 5, "n": 2, "temperature": 1}
    prompts = ["the fox", "a dog"]
    alone = [c.text for prompt in prompts for c in complete(server, prompt, **options).choices]
    ids = [coder[1].encode(prompt).ids for prompt in prompts]
    for given in (prompts, ids):
        reply = complete(server, given, **options)
        assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(alone))
        assert reply.usage.prompt_tokens == sum(map(len, ids))
    assert len(set(alone)) == 4


def test_a_suffix_uses_the_models_markers_and_a_marker_ends_the_gap(server, coder):
    def filled(prompt, **options):
        reply = complete(server, prompt, **GREEDY | options)
        return reply.choices[0].text, reply.choices[0].finish_reason, reply.usage.prompt_tokens

    by_hand = "{}the {} dog{}".format(*GAP)
    assert filled("the ", suffix=" dog") == filled(by_hand) == filled(by_hand, suffix="")
    assert filled(f"the {GAP[0]}", suffix=" dog")[2] > filled(by_hand)[2] + 5
    for marker, stop in ((GAP[1], []), ("<|im_start|>", [*"12345", "<|im_start|>"])):
        bias = {str(coder[1].token_to_id(marker)): 100}
        assert filled(by_hand, logit_bias=bias, stop=stop)[:2] == ("", "stop")


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"model": "hybrid", "suffix": "b"}, "suffix"),
        ({"prompt": [1, 384]}, "prompt"),
        ({"prompt": [1, "a"]}, "prompt"),
        ({"prompt": ""}, "prompt"),
        ({"prompt": ["a", "z" * 256]}, "prompt[1]"),
        ({"best_of": 2}, "best_of"),
    ],
)
def test_a_bad_request_names_its_field(server, body, param):
    response = server.http.post("/v1/completions", content=json.dumps({"prompt": "a", **body}))
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_base_model_says_where_it_can_be_used(server):
    with pytest.raises(openai.BadRequestError, match="no chat template; use it at /v1/completions"):
        server.create("hi", model="coder")
    assert server.openai.models.retrieve("coder").capabilities == ["completion"]
