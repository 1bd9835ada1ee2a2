"""Other servers' options: each is honoured or refused by name, on every route."""

import json
import logging
import re

import pytest

from tests.support.server import user
from warmlm.api.anthropic.request import MessagesRequest
from warmlm.api.http.unknown_keys import UnknownKeys
from warmlm.api.ollama.chat import OllamaChat
from warmlm.api.openai.chat_completions.request import ChatRequest
from warmlm.api.openai.completions import CompletionRequest
from warmlm.api.openai.responses.request import ResponsesRequest
from warmlm.chat.conversation import Reasoning
from warmlm.errors import InvalidRequest
from warmlm.upstream.request import chat_body
from warmlm_engines.protocol import Sampling

BODIES = {
    ChatRequest: {"messages": user("hi")},
    CompletionRequest: {"prompt": "hi"},
    ResponsesRequest: {"input": "hi"},
    MessagesRequest: {"messages": user("hi")},
    OllamaChat: {"model": "m", "messages": user("hi")},
}
# What the peers assume, as clients spell it out.
NEUTRAL = json.loads("""{
  "mirostat": 0, "mirostat_tau": 5.0, "dynatemp_range": 0.0, "adaptive_target": -1.0, "min_keep": 0,
  "top_n_sigma": -1, "typical_p": 1.0, "dry_multiplier": 0.0, "dry_base": 1.75, "n_probs": 0,
  "dry_penalty_last_n": -1, "xtc_probability": 0, "xtc_threshold": 0.1, "t_max_predict_ms": -1,
  "grammar": "", "regex": null, "seed": -1, "logit_bias": [], "cache_prompt": true, "min_tokens": 0,
  "use_beam_search": false, "length_penalty": 1.0, "stop_token_ids": [], "bad_words": [],
  "no_stop_trim": false, "store": true, "verbosity": "low"
}""")


def read(kind, unknown=None, **fields):
    fields = {"options": fields} if kind is OllamaChat else fields
    return kind.parse(json.dumps(BODIES[kind] | fields).encode(), unknown)


def meaning(kind, **fields):
    body = read(kind, **fields)
    return body.request_options() if kind is OllamaChat else body.options()


@pytest.mark.parametrize("kind", BODIES)
class TestOnEveryRoute:
    def test_neutral_values_and_hints_ask_for_nothing(self, kind):
        read(kind, unknown := set(), **NEUTRAL, temprature=1)
        assert {key.removeprefix("options.") for key in unknown} == {"temprature"}
        assert meaning(kind, **NEUTRAL) == meaning(kind)

    def test_what_is_not_built_is_refused_by_name(self, kind):
        asked = {"mirostat": 2, "dynatemp_range": 0.5, "adaptive_target": 0, "stop_regex": "a"}
        asked |= {"samplers": ["temperature"], "allowed_token_ids": [1], "prompt_logprobs": 0}
        asked |= {"include_stop_str_in_output": True, "lora_path": "x", "role_mapping": {"a": ""}}
        for key, value in asked.items():
            with pytest.raises(InvalidRequest, match=f"{key} is not supported") as refused:
                read(kind, **{key: value})
            assert refused.value.param.removeprefix("options.") == key

    def test_samplers_and_bans_arrive(self, kind):
        own = {"typical_p": 0.9, "top_n_sigma": 1, "xtc_probability": 0.5, "dry_multiplier": 0.8}
        own |= {"xtc_threshold": 0.2, "dry_base": 2, "dry_sequence_breakers": ("\n",)}
        bans = {"min_tokens": 3, "stop_token_ids": [7], "bad_words": ["no"]}
        options = meaning(kind, **own, **bans, repeat_last_n=9)
        assert Sampling(**options.sampling) == Sampling(**own, penalty_window=9)
        asked = options.generation
        assert (asked.min_tokens, asked.stop_tokens, asked.bad_words) == (3, {7}, ("no",))


@pytest.mark.parametrize(
    ("kind", "fields", "param"),
    [
        (ChatRequest, {"regex": "a", "grammar": 'root ::= "a"'}, "regex"),
        (ChatRequest, {"regex": "a", "response_format": {"type": "json_object"}}, "regex"),
        (ChatRequest, {"guided_json": "{"}, "guided_json"),
        (ChatRequest, {"min_tokens": 9, "max_tokens": 8}, "min_tokens"),
        (ChatRequest, {"continue_final_message": True}, "continue_final_message"),
        (
            ChatRequest,
            {"repeat_last_n": 9, "repetition_context_size": 8},
            "repetition_context_size",
        ),
        (MessagesRequest, {"n": 2}, "n"),
        (ResponsesRequest, {"add_generation_prompt": False}, "add_generation_prompt"),
        (OllamaChat, {"grammar": 'root ::= "a"'}, "options.grammar"),
    ],
)
def test_what_cannot_be_honoured_together_or_there(kind, fields, param):
    with pytest.raises(InvalidRequest) as refused:
        meaning(kind, **fields)
        read(kind, **fields).conversation()
    assert refused.value.param == param


def test_other_spellings_of_what_is_built():
    options = meaning(ChatRequest, n_predict=5, n_cmpl=2, logit_bias=[[3, False], [4, 1]])
    assert (options.generation.max_tokens, options.generation.choices) == (5, 2)
    assert options.sampling["logit_bias"] == ((3, -100), (4, 1))
    body = read(ChatRequest, reasoning={"effort": "low"}, thinking_budget_tokens=7)
    assert body.conversation().reasoning == Reasoning(None, "low", 7)
    assert read(ChatRequest, thinking={"type": "disabled"}).conversation().reasoning.is_off


@pytest.mark.parametrize(
    ("dialect", "fields", "sent"),
    [
        ("vllm", {"bad_words": ["a"]}, {"bad_words": ("a",)}),
        ("vllm", {"regex": "a"}, {"structured_outputs": {"regex": "a"}}),
        ("sglang", {"guided_choice": ["a", "b"]}, {"ebnf": 'root ::= "a" | "b"'}),
        ("vllm", {"skip_special_tokens": False}, {"skip_special_tokens": False}),
        ("llamacpp", {"skip_special_tokens": False}, None),
        ("vllm", {"dry_multiplier": 1}, None),
        ("vllm", {"repeat_last_n": 8, "presence_penalty": 1}, None),
        ("llamacpp", {"min_tokens": 1}, None),
        ("llamacpp", {"regex": "a"}, None),
        ("library", {"typical_p": 0.5}, None),
    ],
)
def test_a_remote_server_gets_only_what_it_honours(dialect, fields, sent):
    body = read(ChatRequest, **fields)
    if sent:
        assert sent.items() <= chat_body(body.conversation(), body.options(), dialect).items()
        return
    with pytest.raises(InvalidRequest) as refused:
        chat_body(body.conversation(), body.options(), dialect)
    assert refused.value.param == next(iter(fields))


def test_the_memory_of_unknown_keys_is_bounded(caplog):
    keys = UnknownKeys()
    with caplog.at_level(logging.WARNING, "warmlm"):
        for batch in range(80):
            keys.name(f"{batch}.{n}" + "x" * 500 for n in range(30))
    assert len(caplog.messages) == 50 and max(map(len, caplog.messages)) < 2000
    assert caplog.messages[-1].endswith("no more will be named")


def test_an_unknown_key_is_named_once_and_escaped(echo):
    for _ in range(2):
        assert echo.post("</think>a", **{"odd\n\x1b[2Jkey": 1}).status_code == 200
    assert echo.log.count(r"'odd\n\x1b[2Jkey'") == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"grammar": 'root ::= "b" [ae] "d"'},
        {"grammar": '%llguidance {}\nstart: "b" /[ae]/ "d"'},
        {"ebnf": 'root ::= "b" [ae] "d"'},
        {"guided_regex": "b[ae]d"},
        {"structured_outputs": {"choice": ["bad", "bed"]}},
    ],
    ids=str,
)
def test_a_grammar_binds_the_answer_on_each_route(echo, fields):
    def post(path, **body):
        return echo.http.post(path, json=body | fields | {"enable_thinking": True}).json()

    asked = user("hm</think>other")
    message = post("/v1/chat/completions", messages=asked)["choices"][0]["message"]
    texts = [
        message["content"],
        post("/v1/completions", prompt="hi")["choices"][0]["text"],
        post("/v1/messages", messages=asked)["content"][-1]["text"],
        post("/v1/responses", input=asked)["output"][-1]["content"][0]["text"],
    ]
    assert message["reasoning_content"] == "hm"
    assert all(re.fullmatch("b[ae]d", text) for text in texts), texts


def test_a_completion_keeps_to_a_schema_and_says_what_it_relaxed(echo):
    schema = {"type": "string", "enum": ["a"], "pattern": "(?=a)a"}
    format = {"type": "json_schema", "json_schema": {"schema": schema}}
    chunks = echo.events("/v1/completions", prompt="hi", response_format=format)
    assert json.loads("".join(chunk["choices"][0]["text"] for chunk in chunks)) == "a"
    assert chunks[0]["relaxed"][0]["keyword"] == "pattern"


def test_special_tokens_are_skipped_on_request(echo):
    def answer(**fields):
        fields |= {"logprobs": True, "enable_thinking": True}
        choice = echo.create(user("hm</think>a<|im_start|>b"), **fields).choices[0]
        assert choice.message.reasoning_content == "hm"
        assert "".join(each.token for each in choice.logprobs.content) == choice.message.content
        return choice.message.content

    assert answer() == answer(skip_special_tokens=False) == "a<|im_start|>b"
    assert answer(skip_special_tokens=True) == "ab"
    assert answer(skip_special_tokens=True, stop="<|im_start|>") == "a"


def test_the_last_message_is_continued(echo):
    messages = [*user("one two</think>three"), {"role": "assistant", "reasoning_content": "one"}]
    reply = echo.create(messages, continue_final_message=True).choices[0].message
    assert (reply.reasoning_content, reply.content) == ("two", "three")
    messages = [*user("one two"), {"role": "assistant", "content": "one"}]
    assert echo.say(messages, continue_final_message=True, add_generation_prompt=False) == " two"


def test_the_tokenizer_and_template_are_those_of_transformers(echo):
    from transformers import AutoTokenizer

    def post(path, **body):
        return echo.http.post(path, json=body).json()

    theirs, text = AutoTokenizer.from_pretrained(echo.folder), " Zürich<|im_end|> 🦔"
    ids = theirs.encode(text, add_special_tokens=False)
    assert post("/tokenize", prompt=text, add_special_tokens=False)["tokens"] == ids
    assert post("/detokenize", tokens=ids) == {"prompt": text, "content": text}
    plain = post("/tokenize", content=text, parse_special=False, with_pieces=True)["tokens"]
    assert "<|im_end|>" not in [each["piece"] for each in plain]
    for opens in (True, False):
        body = {"messages": user("hi"), "add_generation_prompt": opens}
        prompt = theirs.apply_chat_template(user("hi"), add_generation_prompt=opens, tokenize=False)
        assert post("/apply-template", **body) == {"prompt": prompt}
        assert post("/tokenize", **body)["tokens"] == theirs.encode(prompt)
    info = echo.http.get("/tokenizer_info").json()
    assert (info["eos_token"], info["chat_template"]) == (theirs.eos_token, theirs.chat_template)
    assert post("/detokenize", tokens=[10**12])["error"]["param"] == "tokens"
    assert post("/tokenize")["error"]["param"] == "prompt"
