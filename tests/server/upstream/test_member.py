"""A real llama-server on loopback, behind each of our APIs."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import anthropic
import httpx2
import ollama
import openai
import pytest

from tests.support.server import Server, until, user, warmlm

KEY = "theirs"
QUESTION = user("What is the capital of France?")
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}


@contextmanager
def llama_server(model, *flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", model, "--host", "127.0.0.1", "--port", str(port), *flags]
    process = subprocess.Popen([*command, "--api-key", KEY, "--offline"], stderr=subprocess.DEVNULL)
    process.http = httpx2.Client(
        base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {KEY}"}
    )

    def is_up():
        assert process.poll() is None
        with suppress(httpx2.TransportError):
            return process.http.get("/health").is_success

    try:
        until(is_up)
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def theirs(smollm, home, tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH")
    folder = tmp_path_factory.mktemp("remote")
    for source, name in ((smollm, "chat"), ("sentence-transformers/all-MiniLM-L6-v2", "embed")):
        assert warmlm("convert", source, folder / f"{name}.gguf", home=home).returncode == 0
    with (
        llama_server(
            folder / "chat.gguf", "--ctx-size", "4096", "--parallel", "2", "--slots"
        ) as chat,
        llama_server(folder / "embed.gguf", "--embeddings") as embed,
    ):
        yield chat, embed


@pytest.fixture(scope="module")
def server(theirs, home, tmp_path_factory):
    chat, embed = (each.http.base_url for each in theirs)
    models = {"far": (chat, KEY), "embed": (embed, KEY), "locked": (chat, "wrong")}
    table = '[models.{}]\nengine = "remote"\nsource = "{}"\nremote_api_key = "{}"\n'
    config = tmp_path_factory.mktemp("config") / "remote.toml"
    config.write_text("".join(table.format(name, *own) for name, own in models.items()))
    with Server("--config", config, home=home) as server:
        yield server
        assert "Traceback" not in server.log


def test_ollamas_apps_can_list_and_use_it(server):
    with ollama.Client(server.url, trust_env=False) as client:
        assert "far:latest" in [each.model for each in client.list().models]
        assert "completion" in client.show("far").capabilities
        options = {"temperature": 0, "num_predict": 8, "repeat_penalty": 1.05}
        assert "Paris" in client.chat("far", QUESTION, options=options).message.content
        assert len(client.embed("embed", "a dog").embeddings[0]) == 384
        assert not client.ps().models
        assert client.generate("far", "a", raw=True, format={"const": 7}).response.strip() == "7"


def test_every_api_gives_what_the_server_itself_does(server, theirs):
    # After its full stop, the likeliest tokens are so close that their cache decides.
    options = {"temperature": 0, "max_tokens": 7}
    own = theirs[0].http.post("/v1/chat/completions", json={"messages": QUESTION, **options}).json()
    text, tokens = own["choices"][0]["message"]["content"], own["usage"]["prompt_tokens"]
    assert "Paris" in text

    whole = server.create(QUESTION, logprobs=True, **options)
    assert (whole.model, whole.choices[0].message.content, whole.usage.prompt_tokens) == (
        "far",
        text,
        tokens,
    )
    assert "".join(entry.token for entry in whole.choices[0].logprobs.content) == text
    pieces = [
        c["choices"][0]["delta"].get("content", "")
        for c in server.chunks(QUESTION[0]["content"], **options)
    ]
    assert "".join(pieces) == text and len(pieces) > 4
    assert (
        server.openai.responses.create(model="far", input=QUESTION, extra_body=options).output_text
        == text
    )
    with server.anthropic.messages.stream(
        model="far", messages=QUESTION, max_tokens=7, extra_body=options
    ) as stream:
        assert stream.get_final_text() == text
    assert (
        server.anthropic.messages.count_tokens(model="far", messages=QUESTION).input_tokens
        == tokens
    )

    body = {"prompt": ["k, l, m, n,", "a, b, c,"], "temperature": 0, "max_tokens": 1}
    assert [
        c["text"] for c in server.http.post("/v1/completions", json=body).json()["choices"]
    ] == [" o", " d"]
    expected = (
        theirs[1].http.post("/v1/embeddings", json={"input": "fox"}).json()["data"][0]["embedding"]
    )
    vector = server.openai.embeddings.create(model="embed", input="fox").data[0].embedding
    assert vector == pytest.approx(expected, abs=1e-6)


def test_a_schema_is_passed_on(server):
    format = {"type": "json_schema", "json_schema": {"schema": CITY}}
    assert json.loads(server.say("hi", response_format=format, max_tokens=40, temperature=0)) == {
        "city": "Oslo"
    }


def test_what_it_honours_is_passed_on_and_the_rest_refused(server):
    assert server.say(QUESTION, guided_choice=['"é"\n']) == '"é"\n'
    begun = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    options = {"continue_final_message": True, "temperature": 0, "max_tokens": 1}
    assert server.say(begun, **options).strip() == "Paris"
    assert server.post(min_tokens=2).json()["error"]["param"] == "min_tokens"
    assert server.http.post("/tokenize", json={"prompt": "a"}).status_code == 400


def test_leaving_cancels_the_work_there(server, theirs):
    def busy():
        return any(slot["is_processing"] for slot in theirs[0].http.get("/slots").json())

    with server.create("hi", stream=True, ignore_eos=True) as stream:
        next(stream)
        assert busy()
    until(lambda: not busy(), 15)


def test_its_errors_come_in_each_apis_own_shape(server):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 2048 tokens"):
        server.create("a b " * 2000, stream=True)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        server.anthropic.messages.create(model="far", messages=user("a b " * 2000), max_tokens=1)
    with pytest.raises(openai.InternalServerError, match="Invalid API Key"):
        server.create("hi", model="locked")
    with pytest.raises(openai.BadRequestError, match="thinking_budget is not supported"):
        server.create("hi", thinking_budget=5)
    assert server.post(adapter="sql").status_code == 404


def test_when_it_dies_a_stream_fails_and_health_says_so(server, theirs):
    stream = server.create("hi", stream=True, ignore_eos=True)
    theirs[0].kill()
    with pytest.raises(openai.APIError, match="far"):
        list(stream)
    assert server.post().status_code == 503 and server.states()["far"] == "failed"
