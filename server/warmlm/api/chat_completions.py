"""`POST /v1/chat/completions`: reply events as OpenAI's chunks, or collected into one object."""

import time
import uuid
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from fastapi import Request, Response
from pydantic_core import to_json

from warmlm.api.chat_request import ChatRequest
from warmlm.api.connection import EventStream, while_connected
from warmlm.api.openai_errors import error_body
from warmlm.chat.events import Delta, ReplyEvent, Started, Summary, join_deltas
from warmlm.chat.reply import Replier
from warmlm.chat.syntax.parser import CallDelta
from warmlm.pool import Pool
from warmlm.pool.adapters import joined_name
from warmlm_engines.protocol import Logprob

Json = dict[str, Any]

# What OpenAI reports for a token that is all but impossible. JSON has no infinity.
_LOWEST_LOGPROB = -9999.0


async def chat_completion(request: Request, pool: Pool, replier: Replier) -> Response:
    body = ChatRequest.parse(await request.body())
    model, adapters = pool.route(body.model, body.adapter_choices())
    events = replier.reply(model, body.conversation(), replace(body.options(), adapters=adapters))
    head = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk" if body.stream else "chat.completion",
        "created": int(time.time()),
        "model": joined_name(model.name, adapters),
    }
    if body.stream:
        return EventStream(_chunks(head, body, events), lambda e: to_json(error_body(e)[1]))
    whole = await while_connected(request.receive, _collect(body, events))
    return Response(to_json(head | whole), media_type="application/json")


async def _chunks(
    head: Json, body: ChatRequest, events: AsyncGenerator[ReplyEvent]
) -> AsyncGenerator[bytes]:
    def chunk(index: int, delta: Json, **fields: Any) -> Json:
        choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None, **fields}
        return {**head, "choices": [choice]}

    # The last finish waits for the summary, to carry the timings if no usage chunk will.
    unfinished, finish = body.n, {}
    async with aclosing(events):
        async for event in events:
            match event:
                case Delta(choice=index):
                    if (delta := _delta(event)) or event.logprobs:
                        logprobs = _logprobs(event.logprobs) if body.logprobs else None
                        yield to_json(chunk(index, delta, logprobs=logprobs))
                    if event.ending:
                        unfinished -= 1
                        finish = chunk(index, {}, **_finish(event))
                        if unfinished:
                            yield to_json(finish)
                case Started():
                    for index in range(body.n):
                        opening = chunk(index, {"role": "assistant", "content": ""})
                        yield to_json(opening | _relaxed(event))
                case Summary() if body.stream_options.include_usage:
                    yield to_json(finish)
                    yield to_json({**head, "choices": [], **_usage(event), **_timings(event)})
                case Summary():
                    yield to_json(finish | _timings(event))
    yield b"[DONE]"


async def _collect(body: ChatRequest, events: AsyncGenerator[ReplyEvent]) -> Json:
    deltas: list[list[Delta]] = [[] for _ in range(body.n)]
    rest: Json = {}
    async with aclosing(events):
        async for event in events:
            match event:
                case Delta():
                    deltas[event.choice].append(event)
                case Started():
                    rest |= _relaxed(event)
                case Summary():
                    rest |= _usage(event) | _timings(event)
    return {"choices": [_whole_choice(choice, body.logprobs) for choice in deltas], **rest}


def _whole_choice(deltas: list[Delta], with_logprobs: bool) -> Json:
    whole = join_deltas(deltas)
    message = {"role": "assistant", "content": None if whole.calls else "", "refusal": None}
    message |= _delta(whole)
    return {
        "index": whole.choice,
        "message": message,
        "logprobs": _logprobs(whole.logprobs) if with_logprobs else None,
        **_finish(whole),
    }


def _delta(delta: Delta) -> Json:
    fields = {
        "reasoning_content": delta.reasoning,
        "content": delta.content,
        "tool_calls": [_call(call) for call in delta.calls],
    }
    return {key: value for key, value in fields.items() if value}


def _call(call: CallDelta) -> Json:
    if call.name is None:
        return {"index": call.index, "function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {"index": call.index, "id": call.id, "type": "function", "function": function}


def _finish(delta: Delta) -> Json:
    if delta.ending == "stop":
        return {"finish_reason": "tool_calls" if delta.whole_calls else "stop"}
    cause = {} if delta.ending == "length" else {"finish_cause": delta.ending}
    return {"finish_reason": "length", **cause}


def _relaxed(started: Started) -> Json:
    return {"relaxed": started.relaxed} if started.relaxed else {}


def _logprobs(entries: Iterable[Logprob]) -> Json:
    content = [
        {**_logprob(entry), "top_logprobs": [_logprob(other) for other in entry.alternatives]}
        for entry in entries
    ]
    return {"content": content, "refusal": None}


def _logprob(entry: Logprob) -> Json:
    return {
        "token": entry.piece.decode(errors="backslashreplace"),
        "logprob": max(_LOWEST_LOGPROB, entry.logprob),
        "bytes": list(entry.piece),
    }


def _usage(summary: Summary) -> Json:
    usage = {
        "prompt_tokens": summary.prompt_tokens,
        "completion_tokens": summary.completion_tokens,
        "total_tokens": summary.prompt_tokens + summary.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": summary.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": summary.reasoning_tokens},
    }
    return {"usage": usage}


def _timings(summary: Summary) -> Json:
    timings = {
        "queue_ms": round(summary.queue_seconds * 1000, 1),
        "first_token_ms": round(summary.first_token_seconds * 1000, 1),
        "prefill_tokens_per_second": round(summary.prefill_tokens_per_second, 1),
        "decode_tokens_per_second": round(summary.decode_tokens_per_second, 1),
        "forward_passes": summary.forward_passes,
        "drafted_tokens": summary.drafted_tokens,
        "accepted_tokens": summary.accepted_tokens,
    }
    return {"timings": timings}
