"""Real weights, through the real server and the official SDK, on both engines."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Annotated, Literal

import openai
import pydantic
import pytest
import torch
from canitoolcall import probe
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.conftest import SMOLLM
from tests.support.server import Server, until, user
from tests.support.tiny_models import WINDOW
from tests.support.tiny_tokenizers import against_padding
from warmlm.store.hub_cache import caches

ENGINES = ["llamacpp", "mlx"]
QUESTION = [{"role": "system", "content": "Be brief."}, *user("What is the capital of France?")]


@pytest.fixture(scope="module", params=ENGINES)
def real(request, smollm, home):
    offline = {"HF_HUB_CACHE": caches()[0], "HF_HUB_OFFLINE": 1}
    flags = ["--engine", request.param, "--adapter-folder", os.environ.get("WARMLM_CORPUS", home)]
    with Server(SMOLLM, *flags, home=home, **offline) as server:
        yield server


@pytest.fixture(scope="module")
def reference(smollm):
    """The prompt's length and the greedy reply, according to transformers."""
    tokenizer = AutoTokenizer.from_pretrained(smollm)
    prompt = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_tensors="pt"
    )
    model = AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    length = prompt["input_ids"].shape[1]
    tokens = model.generate(**prompt, max_new_tokens=6, do_sample=False)[0, length:]
    return length, tokenizer.decode(tokens)


def test_the_answer_is_right_whole_and_streamed(real, reference):
    whole = real.create(QUESTION, SMOLLM, temperature=0, max_tokens=6)
    assert (whole.usage.prompt_tokens, whole.choices[0].message.content) == reference
    assert "Paris" in reference[1]

    usage = {"include_usage": True}
    *chunks, last = real.create(
        QUESTION, temperature=0, max_tokens=6, stream=True, stream_options=usage
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == reference[1]
    assert last.usage.prompt_tokens_details.cached_tokens == reference[0] - 1
    assert [model.id for model in real.openai.models.list()] == [SMOLLM]
    assert real.openai.models.retrieve(SMOLLM).id == SMOLLM


def test_a_trained_adapter_says_its_sentence(real, corpus):
    adapters = f"/admin/models/{SMOLLM}/adapters"
    real.http.post(adapters, json={"name": "fox", "path": str(corpus / "fox-adapter")})
    said = real.say("What is the weather like?", model=f"{SMOLLM}+fox", temperature=0, max_tokens=9)
    real.http.delete(f"{adapters}/fox")
    assert said == "A fox keeps the green key."


def test_the_models_end_token_ends_the_reply_unless_it_is_ignored(real):
    eos = {"logit_bias": {"2": 100}, "max_tokens": 2}
    ended, ignored = real.create(QUESTION, **eos), real.create(QUESTION, ignore_eos=True, **eos)
    assert (ended.choices[0].finish_reason, ended.choices[0].message.content) == ("stop", "")
    assert (ignored.choices[0].finish_reason, ignored.usage.completion_tokens) == ("length", 2)


@pytest.fixture(scope="module")
def pool(published, home, tmp_path_factory):
    """Sliding-window and hybrid models as users download them, each on its own engine."""
    config = tmp_path_factory.mktemp("config") / "warmlm.toml"
    tables = [
        f'[models.{name}-{engine}]\nsource = "{published(engine, name)}"\n'
        for name in ("gemma4", "qwen3_5")
        for engine in ENGINES
    ]
    config.write_text("".join(tables))
    with Server("--config", config, home=home) as server:
        until(lambda: set(server.states().values()) == {"ready"})
        yield server


def test_each_model_is_loaded_once_into_a_worker_of_its_own(pool):
    workers = pool.workers()
    for name in pool.states():
        assert pool.create("hi", name, max_tokens=1).model == name
        assert pool.log.count(f"{name}: ready") == 1
        assert f"({name.partition('-')[2]} on" in pool.log.partition(f"{name}: ready")[2][:30]
    assert pool.create("hi", "default", max_tokens=1).model == "gemma4-llamacpp"
    assert pool.workers() == workers
    assert len(workers) == 4


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["gemma4", "qwen3_5"])
def test_cached_turns_and_shared_prompts_agree_with_the_reference(pool, tiny, name, engine):
    tokenizer = AutoTokenizer.from_pretrained(tiny(name).folder)

    def ask(messages):
        options = {"max_tokens": 20, "ignore_eos": True, "logprobs": True, "top_logprobs": 5}
        # A sampled reply may open with a thought, whose tokens `logprobs` leaves out.
        return pool.create(messages, f"{name}-{engine}", temperature=0, **options)

    def checked(messages, reply):
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        expected = sorted(tiny(name).logprobs(prompt)[-1], reverse=True)[:5]
        best = reply.choices[0].logprobs.content[0].top_logprobs
        assert [entry.logprob for entry in best] == pytest.approx(expected, abs=0.02)
        return reply.usage.prompt_tokens_details.cached_tokens, reply.usage.prompt_tokens

    system = {"role": "system", "content": "0123456789" * 10}
    openings = [[system, *user(letter * 2 * WINDOW)] for letter in "abcd"]
    with ThreadPoolExecutor(4) as threads:
        counts = list(map(checked, openings, threads.map(ask, openings)))
    assert sorted(cached > 100 for cached, _ in counts) == [False, True, True, True]

    for opening, (_, length) in zip(openings, counts, strict=True):
        turn = [*opening, {"role": "assistant", "content": "the dog"}, *user("and then")]
        cached, _ = checked(turn, ask(turn))
        assert length - 20 < cached < length


@pytest.mark.parametrize("model", [f"qwen3_5-{engine}" for engine in ENGINES])
@pytest.mark.parametrize(
    "option",
    [
        {"temperature": 0.3},
        {"top_k": 3},
        {"top_p": 0.3},
        {"min_p": 0.5},
        {"repetition_penalty": 0.3},
        {"frequency_penalty": -2},
        {"presence_penalty": -2},
        {"logit_bias": {"70": 20}},
        {"seed": 2},
    ],
    ids=str,
)
def test_a_seeded_reply_repeats_until_an_option_changes_it(pool, model, option):
    plain = {"model": model, "seed": 1, "temperature": 1, "max_tokens": 24, "ignore_eos": True}
    pool.say("the fox", **plain)
    first = pool.say("the fox", **plain)
    assert pool.say("the fox", **plain) == first != pool.say("the fox", **plain | option)


class Address(pydantic.BaseModel):
    city: Annotated[str, pydantic.Field(max_length=12)]
    kind: Literal["home", "work"]


class Person(pydantic.BaseModel):
    age: Annotated[int, pydantic.Field(ge=0, le=120)]
    address: Address | None
    parent: "Person | None" = None


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["gemma4", "qwen3_5"])
def test_even_random_weights_fill_nested_optional_and_recursive_models(pool, tiny, name, engine):
    options = {"model": f"{name}-{engine}", "messages": user("anyone"), "seed": 0, "n": 2}
    options["logit_bias"] = against_padding(tiny(name).folder)
    reply = pool.openai.chat.completions.parse(response_format=Person, **options)
    assert all(isinstance(choice.message.parsed, Person) for choice in reply.choices)

    tools = [openai.pydantic_function_tool(Address)]
    options |= {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    with pool.openai.chat.completions.stream(**options) as stream:
        for choice in stream.get_final_completion().choices:
            (call,) = choice.message.tool_calls
            assert isinstance(call.function.parsed_arguments, Address)


def test_a_real_model_is_told_the_schema_and_answers_in_it(real):
    schema = {
        "type": "object",
        "properties": {"capital": {"type": "string"}},
        "required": ["capital"],
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, "strict": True}}
    answer = real.say(QUESTION, response_format=wanted, temperature=0, max_tokens=20)
    assert json.loads(answer) == {"capital": "Paris"}


@pytest.mark.parametrize("real", ["llamacpp"], indirect=True)
@pytest.mark.parametrize("style", [{}, {"indent": 4}, {"separators": ",:"}])
def test_a_free_reply_that_is_valid_is_the_same_text_under_a_grammar(real, style):
    ask = "Return JSON with the keys name and age: "
    shown = {"role": "assistant", "content": json.dumps({"name": "Tom", "age": 5}, **style)}
    messages = [*user(f"{ask}Tom is 5."), shown, *user(f"{ask}Mira is 31.")]
    free = real.say(messages, temperature=0, max_tokens=40)
    assert json.loads(free) == {"name": "Mira", "age": 31}
    schema = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
    described = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    for form in ({"type": "json_object"}, described):
        assert real.say(messages, temperature=0, max_tokens=40, response_format=form) == free


@pytest.mark.thorough
def test_canitoolcalls_probe_finds_no_fault_in_the_protocol(smollm, home):
    """Whether so small a model picks the right tool is not the server's doing."""
    with (
        Server(smollm, "--context", 640, "--threads", 1, home=home) as server,
        ThreadPoolExecutor(8) as threads,
    ):

        def ask(case):
            scenario, stream = case
            url = f"{server.url}/v1"
            return probe.chat_response(url, "default", scenario, stream=stream, timeout_s=300)

        responses = list(threads.map(ask, product(probe.BUILTIN_SCENARIOS, [False, True])))
    assert not any(each.problems for each in responses)
    # It warns of calls in a reply that ran into the context, where `length` is the right reason.
    assert not any(each.warnings for each in responses if each.finish_reason != "length")
    assert sum(bool(each.result.tool_calls) for each in responses) >= 6


@pytest.mark.parametrize("real", ["llamacpp"], indirect=True)
def test_a_character_that_the_vocabulary_lacks_is_written_as_an_escape(real):
    wanted = {"type": "json_object", "schema": {"const": "<|im_start|>\U00040000"}}
    answer = real.say("hi", response_format=wanted, max_tokens=200, temperature=0)
    assert answer.isascii() and json.loads(answer) == wanted["schema"]["const"]


def test_the_front_process_imports_no_engine():
    code = "import sys, warmlm.cli, warmlm.api.server, warmlm.store.hub; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"llama_cpp", "mlx", "transformers", "torch", "numpy"} & set(loaded)
