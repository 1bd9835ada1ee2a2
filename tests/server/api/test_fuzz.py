"""No request gives a 5xx or ends a worker."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
from safetensors.numpy import load_file, save_file

from tests.support.calls import CITY
from tests.support.mutations import EFFORT, SCHEMA, mutated
from tests.support.server import Server, user

SAMPLING = {
    "temperature": 1,
    "top_k": 5,
    "top_p": 0.9,
    "min_p": 0.1,
    "seed": 1,
    "stop": ["z"],
    "repetition_penalty": 1.1,
    "presence_penalty": 1,
    "logit_bias": {"5": 3},
    "ignore_eos": False,
    "adapter": [{"name": "a", "scale": 1}],
    "stream": False,
    "max_tokens": 6,
}
CALL = {"id": "1", "function": {"name": "f", "arguments": '{"a": "a"}'}}
SEEDS = {
    "/v1/chat/completions": {
        "messages": [
            *user([{"type": "text", "text": "hi"}]),
            {"role": "assistant", "tool_calls": [CALL], "reasoning_content": "r"},
            {"role": "tool", "tool_call_id": "1", "content": "ok"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
        "tool_choice": "required",
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "n": 2,
        "logprobs": True,
        "top_logprobs": 2,
        "enable_thinking": True,
        "thinking_budget": 1,
        "chat_template_kwargs": {"a": 1},
    },
    "/v1/responses": {
        "input": [
            *user("hi"),
            {"type": "reasoning", "encrypted_content": "warmlm-v1:YQ==", "summary": []},
            {"type": "custom_tool_call", "call_id": "1", "name": "c", "input": "a"},
            {"type": "custom_tool_call_output", "call_id": "1", "output": "b"},
        ],
        "tools": [
            {"type": "namespace", "name": "n", "tools": [{"name": "f", "parameters": CITY}]},
            {
                "type": "custom",
                "name": "c",
                "format": {"type": "grammar", "definition": 'start: "a"'},
            },
        ],
        "tool_choice": {"type": "custom", "name": "c"},
        "reasoning": {"effort": "none", "summary": "auto"},
        "max_output_tokens": 40,
    },
    "/v1/messages": {
        "system": [{"type": "text", "text": "s"}],
        "messages": [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
            },
            *user([{"type": "tool_result", "tool_use_id": "1", "content": [{"text": "a"}]}]),
            {"role": "assistant", "content": "So"},
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "thinking": {"type": "enabled", "budget_tokens": 1},
    },
    "/v1/completions": {
        "prompt": [[1, 2], "a b"],
        "echo": True,
        "logprobs": 1,
        "suffix": "",
        "n": 2,
    },
}


@pytest.fixture(scope="module")
def server(tiny, lora, home, tmp_path_factory):
    plain = lora("qwen2").folder
    loud = shutil.copytree(plain, tmp_path_factory.mktemp("loud"), dirs_exist_ok=True)
    file = loud / "adapter_model.safetensors"
    save_file({name: 1e25 * factor for name, factor in load_file(file).items()}, file)
    model = f'source = "{tiny("qwen2").folder}"\nadapters = {{ a = "{plain}", loud = "{loud}" }}\n'
    variants = {
        "llamacpp": 'engine = "llamacpp"',
        "tagged": 'engine = "llamacpp"\nformat = "qwen-xml"',
        "mlx": 'engine = "mlx"',
    }
    config = tmp_path_factory.mktemp("config") / "pool.toml"
    text = "".join(f"[models.{name}]\n{model}{own}\n" for name, own in variants.items())
    config.write_text(text + '[models.embed]\nsource = "sentence-transformers/all-MiniLM-L6-v2"')
    with Server("--config", config, "--no-preload", home=home) as server:
        yield server
        assert "Traceback" not in server.log
        assert not any(server.status(name)["failures"] for name in server.states())


@pytest.mark.parametrize(("model", "tries"), [("llamacpp", 40), ("tagged", 20), ("mlx", 10)])
@pytest.mark.parametrize("path", SEEDS)
def test_requests_that_are_nearly_right(server, path, model, tries):
    random, served = Random(f"{path}{model}{EFFORT}"), 0
    for _ in range(tries * EFFORT):
        body = mutated(SAMPLING | SEEDS[path], random) | {"model": model}
        # Only the length of the reply is spared.
        if body.get("max_tokens") not in (0, 1, 2):
            body["max_tokens"] = 6
        response = server.http.post(path, content=json.dumps(body))
        assert response.status_code < 500, (body, response.text)
        served += response.status_code == 200
    assert served


@pytest.mark.parametrize("route", ["chat", "generate"])
def test_ollama_requests_that_are_nearly_right(server, route):
    random, served = Random(f"{route}{EFFORT}"), 0
    options = {"top_k": 5, "seed": 1, "repeat_penalty": 1.1, "repeat_last_n": 3, "num_ctx": 9}
    seed = {
        "messages": [*user("hi"), {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool"}],
        "tools": [{"function": {"name": "f", "parameters": CITY}}],
        "options": options | {"temperature": 1, "top_p": 0.9, "presence_penalty": 1, "stop": ["z"]},
        "prompt": "hi",
        "raw": False,
        "template": "",
        "context": [],
        "images": [],
        "format": "json",
        "think": "low",
        "stream": False,
        "top_logprobs": 1,
    }
    for _ in range(40 * EFFORT):
        body = mutated(seed, random) | {"model": "llamacpp"}
        if not isinstance(body.get("options"), dict):
            continue
        body["options"]["num_predict"] = 4
        response = server.http.post(f"/api/{route}", content=json.dumps(body))
        assert response.status_code < 500, (body, response.text)
        served += response.status_code == 200
    assert served


def test_encoding_requests_that_are_nearly_right(server):
    random = Random(EFFORT)
    seed = {
        "input": ["a", [101, 5]],
        "dimensions": 3,
        "truncate": True,
        "encoding_format": "base64",
    }
    statuses = set()
    for _ in range(60 * EFFORT):
        body = json.dumps(mutated(seed, random))
        statuses.add(server.http.post("/v1/embeddings", content=body).status_code)
        assert max(statuses) < 500, body
    assert {200, 400} <= statuses


@pytest.mark.parametrize("model", ["llamacpp", "mlx"])
def test_an_adapter_that_overflows_fails_only_its_own_request(server, model):
    before = server.say("hi", model=model, temperature=0, max_tokens=5)
    response = server.post("hi", model=model, adapter="loud", max_tokens=5)
    assert response.status_code == 400 and "logits are not numbers" in response.text
    assert server.say("hi", model=model, temperature=0, max_tokens=5) == before


@pytest.mark.thorough
def test_schemathesis_finds_nothing_in_our_own_description(start_scripted, tmp_path):
    checks = "not_a_server_error,status_code_conformance,"
    checks += "content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--phases", "fuzzing", "--seed", "1", "--no-color"]
    options += ["--max-examples", str(8 * EFFORT), "--suppress-health-check", "all"]
    # Made-up names must not be sent to the hub, or deleted from this machine's cache.
    with start_scripted("--context", 128, "--no-allow-changes") as server:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
        ]
        result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
        assert "Traceback" not in server.log and not server.status()["failures"]
        print(result.stdout)
