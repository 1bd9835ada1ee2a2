"""The Responses API through the official SDK, with the model's tokens scripted."""

import json

import anthropic
import openai
import pydantic
import pytest

from tests.support.calls import CITY, THOUGHT, call
from tests.support.server import user
from warmlm.api.openai.responses.items import InputItem
from warmlm.api.openai.responses.request import ResponsesRequest
from warmlm.api.openai.responses.store import ResponseStore
from warmlm.chat.conversation import Message, PastCall
from warmlm.errors import InvalidRequest, NotFound

SUN = {"type": "function", "name": "sun", "parameters": CITY}
SKY = {"type": "namespace", "name": "sky", "description": "Up.", "tools": [SUN]}


def custom(definition, syntax="lark"):
    format = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": "say", "format": format}


def both_ways(server, script, **options):
    """The whole response, after checking that the stream helper builds the same."""

    def gist(response):
        varying = {"id", "call_id", "parsed_arguments", "content"}
        return [item.model_dump(exclude=varying) for item in response.output], response.output_text

    whole = server.openai.responses.create(model="default", input=script, **options)
    with server.openai.responses.stream(model="default", input=script, **options) as stream:
        events = list(stream)
        assert gist(stream.get_final_response()) == gist(whole)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    done = [event.item.type for event in events if event.type == "response.output_item.done"]
    assert done == [item.type for item in whole.output]
    return whole, events


def deltas(events, kind):
    return [event.delta for event in events if event.type == f"response.{kind}.delta"]


def test_text_with_usage(roomy):
    whole, events = both_ways(roomy, "the fox 🦔")
    assert whole.output_text == "".join(deltas(events, "output_text")) == "the fox 🦔"
    chat = roomy.create("the fox 🦔").usage
    assert (whole.status, whole.usage.total_tokens) == ("completed", chat.total_tokens)
    assert events[-1].response.usage.input_tokens_details.cached_tokens == chat.prompt_tokens - 1


def test_a_thought_is_an_item_and_a_summary_is_the_thought(roomy):
    whole, events = both_ways(roomy, THOUGHT, reasoning={"effort": "high"})
    assert whole.output[0].content[0].text == "".join(deltas(events, "reasoning_text"))
    assert (whole.output[0].content[0].text, whole.output_text) == ("the fox thinks", "the answer")
    assert whole.usage.output_tokens_details.reasoning_tokens > 0

    asked = {"effort": "high", "summary": "auto"}
    whole, events = both_ways(
        roomy, THOUGHT, reasoning=asked, include=["reasoning.encrypted_content"]
    )
    assert "".join(deltas(events, "reasoning_summary_text")) == "the fox thinks"
    sealed = InputItem(type="reasoning", encrypted_content=whole.output[0].encrypted_content)
    assert sealed.translate().reasoning == whole.output[0].summary[0].text == "the fox thinks"


def test_calls_come_back_with_their_name_and_namespace_apart(roomy):
    script = f"Let me see.\n{call('sun')}\n{call('sky__sun', 'Bergen')}"
    whole, events = both_ways(roomy, script, tools=[SUN, {"type": "web_search"}, SKY])
    calls = [(c.name, c.namespace, json.loads(c.arguments)["city"]) for c in whole.output[1:]]
    assert calls == [("sun", None, "Oslo"), ("sun", "sky", "Bergen")]
    assert len(deltas(events, "function_call_arguments")) > 4
    assert whole.relaxed == [{"param": "tools[1]", "path": "#", "keyword": "web_search"}]


def test_a_named_choice_makes_exactly_one_call(roomy):
    choice = {"type": "function", "name": "sun"}
    whole, _ = both_ways(roomy, f"{call('sun')}\n{call('sun')}", tools=[SUN], tool_choice=choice)
    assert [item.type for item in whole.output] == ["function_call"]


def test_a_custom_tool_gets_free_text_that_meets_its_grammar(roomy):
    text = 'a "b"\nc'
    whole, events = both_ways(
        roomy, call("say", input=text), tools=[{"type": "custom", "name": "say"}]
    )
    assert [whole.output[0].input] == deltas(events, "custom_tool_call_input") == [text]

    for tool in (custom('start: "x" end\nend: "y"'), custom("xy", "regex")):
        whole, _ = both_ways(roomy, call("say", input="no"), tools=[tool], max_output_tokens=200)
        assert whole.output[0].input == "xy"
    nested = custom('start: "(" start? ")"')
    assert both_ways(roomy, "hi", tools=[nested])[0].relaxed[0]["keyword"] == "grammar"


def test_text_format_is_enforced(roomy):
    class Place(pydantic.BaseModel):
        city: str

    parse = roomy.openai.responses.parse
    reply = parse(model="default", input='{"city": "Oslo"}, and more', text_format=Place)
    assert reply.output_parsed == Place(city="Oslo")


def test_a_call_that_is_cut_short_is_never_done(roomy):
    body = {"input": call("sun", "z" * 200), "tools": [SUN], "max_output_tokens": 150}
    events = roomy.events("/v1/responses", **body)
    kinds = [event["type"] for event in events]
    assert "response.output_item.added" in kinds and "response.output_item.done" not in kinds
    last = events[-1]["response"]
    assert (kinds[-1], last["output"]) == ("response.incomplete", [])
    assert last["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_response_is_continued_by_its_id_or_its_items_until_it_is_deleted(roomy):
    responses = roomy.openai.responses
    first = responses.create(model="default", input="one", instructions="Not carried on.")
    replayed = [*user("one"), *(item.model_dump() for item in first.output), *user("two")]
    referred = [*user("one"), {"id": first.output[0].id}, *user("two")]
    counted = responses.input_tokens.count(model="default", input=replayed).input_tokens
    for options in ({"input": "two", "previous_response_id": first.id}, {"input": referred}):
        assert responses.create(model="default", **options).usage.input_tokens == counted
    assert responses.retrieve(first.id) == first

    responses.delete(first.id)
    unkept = responses.create(model="default", input="one", store=False)
    for gone in (first, unkept):
        with pytest.raises(openai.BadRequestError, match="not found") as refusal:
            responses.create(model="default", input="two", previous_response_id=gone.id)
        assert refusal.value.param == "previous_response_id"
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(gone.id)


@pytest.mark.parametrize("limits", [(2, 10**9), (99, 30_000)])
def test_the_store_drops_what_was_used_longest_ago(limits):
    store = ResponseStore(*limits)
    for id in "abc":
        output = [{"id": f"msg_{id}", "role": "assistant", "content": id}]
        history = (InputItem(role="user", content="x" * 10_000),)
        store.add({"id": id, "output": output}, history, None)
        assert len(store.history("a", [])) == 2
    with pytest.raises(NotFound):
        store.get("b")
    with pytest.raises(InvalidRequest, match="msg_b"):
        store.history("c", [InputItem(id="msg_b")])


def take_turn(store, id, previous=None):
    history = store.history(previous, [InputItem(role="user", content="x" * 2000)])
    output = [{"id": f"msg_{id}", "role": "assistant", "content": "y" * 500}]
    store.add({"id": id, "output": output}, history, previous)


@pytest.mark.parametrize("limits", [(1000, 4 * 10**6), (50, 10**9)], ids=["bytes", "count"])
def test_a_long_chain_is_charged_once_and_evicts_no_other_conversation(limits):
    store = ResponseStore(*limits)
    take_turn(store, "other")
    for turn in range(400):
        take_turn(store, str(turn), str(turn - 1) if turn else None)
    assert [len(store.history(id, [])) for id in ("other", "395", "399")] == [2, 792, 800]


def test_a_chains_items_are_charged_for_as_long_as_any_response_holds_them():
    store = ResponseStore(most_bytes=60_000)
    for turn in range(9):
        take_turn(store, str(turn), str(turn - 1) if turn else None)
    for turn in range(8):
        store.remove(str(turn))
    for id in "abcdefgh":
        take_turn(store, id)
    with pytest.raises(NotFound):
        store.get("8")
    assert store.get("a")


def test_an_agents_history_becomes_whole_turns():
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be good."}]},
        {
            "type": "reasoning",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": "Hm."}],
        },
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "So."}],
        },
        {
            "type": "function_call",
            "call_id": "1",
            "namespace": "sky",
            "name": "sun",
            "arguments": "",
        },
        {"type": "custom_tool_call", "call_id": "2", "name": "say", "input": "hi"},
        {
            "type": "function_call_output",
            "call_id": "1",
            "output": [{"type": "input_text", "text": "a"}],
        },
        {"type": "custom_tool_call_output", "call_id": "2", "output": "b"},
    ]
    body = ResponsesRequest.parse(json.dumps({"input": items}).encode())
    calls = (PastCall("1", "sky__sun", {}), PastCall("2", "say", {"input": "hi"}))
    assert body.conversation(body.input, body.toolbox()).messages == (
        Message("system", "Be good."),
        Message("assistant", "So.", reasoning="Hm.", tool_calls=calls),
        Message("tool", "a", tool_call_id="1"),
        Message("tool", "b", tool_call_id="2"),
    )


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"background": True}, "background"),
        ({"truncation": "auto"}, "truncation"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"input": []}, "input"),
        ({"input": [{"type": "web_search_call"}]}, "input[0]"),
        ({"input": user([{"type": "input_image"}])}, "input[0].content[0]"),
        ({"tools": [{"type": "function", "function": SUN}]}, "tools[0]"),
        ({"tools": [SUN, SUN]}, "tools"),
        ({"tools": [SUN], "tool_choice": {"type": "function", "name": "rain"}}, "tool_choice"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(roomy, body, param):
    response = roomy.http.post("/v1/responses", json={"input": "hi", **body})
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_overflow_is_a_status_when_whole_and_a_failed_response_in_a_stream(echo):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 256 tokens"):
        echo.openai.responses.create(model="default", input="z" * 300)
    created, failed, _ = echo.events("/v1/responses", input="z" * 300)
    assert (created["type"], failed["type"]) == ("response.created", "response.failed")
    assert failed["response"]["error"]["code"] == "context_length_exceeded"


def test_each_api_has_its_own_heartbeat_and_its_sdk_raises_a_failure(start_scripted):
    with start_scripted(files=["hold"]) as server:
        body = {"input": "a", "messages": user("a"), "stream": True}
        with (
            server.http.stream("POST", "/v1/responses", json=body) as responses,
            server.http.stream("POST", "/v1/messages", json=body) as messages,
        ):
            theirs, ours = (
                (line[7:] for line in each.iter_lines() if line.startswith("event: "))
                for each in (messages, responses)
            )
            assert [next(ours) for _ in range(3)][1:] == ["response.in_progress"] * 2
            assert [next(theirs), next(theirs)] == ["message_start", "ping"]
        (server.folder / "hold").unlink()

        with pytest.raises(openai.APIError, match="the device is lost"):
            list(server.openai.responses.create(model="default", input="a#raise", stream=True))
        options = {"model": "default", "max_tokens": 9, "stream": True}
        with pytest.raises(anthropic.APIStatusError, match="the device is lost"):
            list(server.anthropic.messages.create(messages=user("a#raise"), **options))
