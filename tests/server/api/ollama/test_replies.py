"""Chat and generate through Ollama's Python client, with the model's tokens scripted."""

import json
import socket

import ollama
import pytest

from tests.support.calls import CITY, THOUGHT, call
from tests.support.server import until, user

TOOLS = [{"function": {"name": name, "parameters": CITY}} for name in ("sun", "rain")]


@pytest.fixture(scope="module")
def client(roomy):
    with ollama.Client(roomy.url, trust_env=False) as client:
        yield client


def both_ways(client, script, think=False, **options):
    """The whole reply, after checking that the stream adds up to it."""
    options = {"model": "default", "messages": user(script), "think": think} | options
    whole, chunks = client.chat(**options), list(client.chat(stream=True, **options))
    parts = [chunk.message for chunk in chunks]
    assert [chunk.done for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert "".join(part.content for part in parts) == whole.message.content
    assert "".join(part.thinking or "" for part in parts) == (whole.message.thinking or "")
    calls = [each for part in parts for each in part.tool_calls or ()]
    assert calls == (whole.message.tool_calls or [])
    assert [each for chunk in chunks for each in chunk.logprobs or ()] == (whole.logprobs or [])
    assert (chunks[-1].done_reason, chunks[-1].eval_count) == (whole.done_reason, whole.eval_count)
    return whole


def test_a_reply_has_the_counts_of_the_other_apis_and_durations_that_add_up(client, roomy):
    reply = both_ways(client, "the lazy 🦔")
    assert (reply.message.content, reply.done_reason) == ("the lazy 🦔", "stop")
    usage = roomy.create("the lazy 🦔").usage
    assert reply.prompt_eval_count == usage.prompt_tokens
    assert reply.eval_count == usage.completion_tokens
    parts = (reply.load_duration, reply.prompt_eval_duration, reply.eval_duration)
    assert min(parts) > 1000 and sum(parts) < 1.5 * reply.total_duration
    assert 'route="/api/chat",status="200"' in roomy.http.get("/metrics").text


def test_stops_and_caps(client):
    assert both_ways(client, "oak twig", options={"stop": ["k tw"]}).message.content == "oa"
    assert both_ways(client, "oak twig", options={"num_predict": 2}).done_reason == "length"
    for no_cap in (0, -1, -2):
        assert both_ways(client, "oak twig", options={"num_predict": no_cap}).done_reason == "stop"


@pytest.mark.parametrize("think", [None, True, "high"])
def test_a_model_that_can_think_does(client, think):
    message = both_ways(client, THOUGHT, think=think).message
    assert (message.thinking, message.content) == ("the fox thinks", "the answer")
    reply = client.generate("default", THOUGHT, think=think)
    assert (reply.thinking, reply.response) == ("the fox thinks", "the answer")


def test_calls_are_whole_objects_and_one_that_is_cut_short_is_left_out(client):
    script = f"{call('sun')}\n{call('rain', 'Bergen')}"
    reply = both_ways(client, script, tools=TOOLS)
    calls = [(each.function.name, each.function.arguments) for each in reply.message.tool_calls]
    assert calls == [("sun", {"city": "Oslo"}), ("rain", {"city": "Bergen"})]
    assert reply.done_reason == "stop"
    cut = both_ways(client, script, tools=TOOLS, options={"num_predict": reply.eval_count - 6})
    assert (len(cut.message.tool_calls), cut.done_reason) == (1, "length")


def test_a_python_function_is_a_tool(client):
    def sun(city: str, days: int | str | None = None):
        """Tell the weather."""

    (made,) = both_ways(client, call("sun"), tools=[sun]).message.tool_calls
    assert made.function.arguments == {"city": "Oslo"}


def test_a_format_is_enforced_with_a_template_and_without(client):
    schema = {"type": "object", "properties": {"n": {"const": 3}}, "required": ["n"]}
    reply = both_ways(client, '{"n": 4}', format=schema, options={"seed": 1})
    assert json.loads(reply.message.content) == {"n": 3}
    assert both_ways(client, '{"a": 1} so', format="json").message.content.strip() == '{"a": 1}'
    raw = '<|im_start|>user\n{"n": 4}<|im_end|>\n<|im_start|>assistant\n<think>\n'
    assert client.generate("default", raw, raw=True).response == '{"n": 4}'
    assert json.loads(client.generate("default", raw, raw=True, format=schema).response) == {"n": 3}


def test_a_last_message_of_the_assistants_is_continued(client):
    messages = [*user("the quick fox"), {"role": "assistant", "content": "the quick"}]
    assert client.chat("default", messages).message.content == " fox"


def test_logprobs_spell_the_reply(client):
    reply = both_ways(client, "the fox", logprobs=True, top_logprobs=2)
    assert "".join(entry.token for entry in reply.logprobs) == "the fox"
    assert {len(entry.top_logprobs) for entry in reply.logprobs} == {2}


def test_generate_with_a_context_is_the_same_prompt_as_a_chat(client):
    first = client.generate("default", "a 🦔 <b>", system="Be brief.", think=False)
    *_, second = client.generate("default", "two", context=first.context, think=False, stream=True)
    history = [{"role": "system", "content": "Be brief."}, *user("a 🦔 <b>")]
    history += [{"role": "assistant", "content": first.response}, *user("two")]
    same = client.chat("default", history, think=False)
    assert second.prompt_eval_count == same.prompt_eval_count > first.prompt_eval_count
    assert second.context[:9] == first.context[:9] and max(second.context) < 2**31


def test_a_requests_template_takes_the_place_of_the_models(client):
    template = "<|im_start|>user\n{{ .System }} {{ .Prompt }}<|im_end|>\n"
    template += "<|im_start|>assistant\n<think>\n{{ .Response }}<|im_end|>"
    assert client.generate("default", "fox", system="the", template=template).response == "the fox"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"model": "other"}, 404, "model 'other' not found"),
        ({"model": ""}, 400, "model is required"),
        ({"prompt": "z" * 99999}, 400, "maximum context length is"),
        ({"options": {"mirostat": 2}}, 400, "options.mirostat is not supported"),
        ({"options": {"tfs_z": 0.7}}, 400, "options.tfs_z is not supported"),
        ({"options": {"top_k": "many"}}, 400, "options.top_k"),
        ({"keep_alive": "1 day"}, 400, "keep_alive: '1 day' is not a duration"),
        ({"format": "yaml"}, 400, "format: 'yaml'"),
        ({"think": "hard"}, 400, "think: 'hard'"),
        ({"context": [1, 2, 3]}, 400, "context is not one that this server returned"),
        ({"raw": True, "system": "s"}, 400, "system cannot be used with raw"),
        ({"suffix": "b"}, 400, "suffix: this model has no tokens"),
        ({"template": "{{ range .Messages }}"}, 400, "template: '{{ range .Messages }}'"),
        ({"images": ["aGk="]}, 400, "images"),
    ],
)
def test_a_refusal_comes_before_the_stream_and_names_its_cause(roomy, body, status, words):
    response = roomy.http.post("/api/generate", json={"model": "default", "prompt": "hi"} | body)
    assert (response.status_code, list(response.json())) == (status, ["error"])
    assert words in response.json()["error"]


def test_the_guard_and_the_router_refuse_in_ollamas_shape(roomy):
    foreign = roomy.http.get("/api/tags", headers={"Origin": "https://example.com"})
    assert "allowed_origins" in foreign.json()["error"]
    assert roomy.http.post("/api/push").json() == {"error": "Not Found: POST /api/push"}


def test_on_ollamas_port_only_a_browser_gets_the_page(roomy):
    there = {"Host": "localhost:11434"}
    assert roomy.http.get("/", headers=there).text == "Ollama is running"
    assert "<html" in roomy.http.get("/", headers=there | {"Accept": "text/html,*/*"}).text
    assert "<html" in roomy.http.get("/").text


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_work(roomy, stream):
    # It would take minutes.
    body = json.dumps({"model": "default", "prompt": "#slow" + "#" * 1500, "stream": stream})
    head = f"POST /api/generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    start = len(roomy.log)
    with socket.create_connection(("127.0.0.1", roomy.http.base_url.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        until(lambda: roomy.status()["running"])
    until(lambda: "POST /api/generate 499" in roomy.log[start:], 30)
    until(lambda: not roomy.status()["running"], 30)


def test_a_heartbeat_is_a_chunk_and_a_failure_in_mid_stream_is_an_error_line(start_scripted):
    body = {"model": "default", "messages": user("the fox #raise"), "think": False}
    with (
        start_scripted(files=["hold"]) as server,
        server.http.stream("POST", "/api/chat", json=body) as response,
    ):
        assert response.headers["content-type"] == "application/x-ndjson"
        lines = map(json.loads, response.iter_lines())
        beat = ollama.ChatResponse(**next(lines))
        assert (beat.message.content, beat.done) == ("", False)
        (server.folder / "hold").unlink()
        *chunks, last = lines
    assert "".join(chunk["message"]["content"] for chunk in chunks) == "the fox "
    assert list(last) == ["error"] and "the device is lost" in last["error"]
