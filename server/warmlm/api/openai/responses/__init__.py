"""`/v1/responses`: OpenAI's Responses API."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import APIRouter, Request, Response

from warmlm.api.http.access_log import record_of
from warmlm.api.http.streaming import EventStream, while_connected
from warmlm.api.openai.responses.request import ResponsesRequest
from warmlm.api.openai.responses.store import ResponseStore
from warmlm.api.openai.responses.writer import ResponseWriter
from warmlm.api.wire.base import json_response
from warmlm.errors import ContextOverflow, InvalidRequest
from warmlm.inference.events import ReplyEvent
from warmlm.json_object import Json
from warmlm.pool import ModelPool


def response_routes(pool: ModelPool) -> APIRouter:
    routes = APIRouter(prefix="/v1/responses")
    store = ResponseStore()

    @routes.post("")
    async def create_response(request: Request) -> Response:
        body = await ResponsesRequest.read(request)
        model, options, name = await body.find(pool)
        history, toolbox = store.history(body.previous_response_id, body.input), body.toolbox()
        conversation = body.conversation(history, toolbox)
        events = record_of(request).watch(model.name, model.chat(conversation, options))

        def keep(response: Json) -> None:
            if body.store:
                store.add(response, history, body.previous_response_id)

        writer = ResponseWriter(name, body, toolbox, keep)
        if body.stream:
            return EventStream(_stream(writer, events), writer.heartbeat, writer.failure)
        return json_response(await while_connected(request.receive, writer.collect(events)))

    @routes.post("/input_tokens")
    async def count_input_tokens(request: Request) -> Response:
        body = await ResponsesRequest.read(request)
        model, options, _ = await body.find(pool)
        history = store.history(body.previous_response_id, body.input)
        counting = model.count_tokens(body.conversation(history, body.toolbox()), options)
        tokens = await while_connected(request.receive, counting)
        return json_response({"object": "response.input_tokens", "input_tokens": tokens})

    @routes.get("/{id}")
    async def retrieve_response(id: str, request: Request) -> Response:
        if request.query_params.get("stream", "false").lower() != "false":
            raise InvalidRequest("A stored response cannot be streamed again.", "stream")
        return Response(store.get(id).body, media_type="application/json")

    @routes.delete("/{id}")
    async def delete_response(id: str) -> Json:
        store.remove(id)
        return {"id": id, "object": "response", "deleted": True}

    return routes


async def _stream(
    writer: ResponseWriter, events: AsyncGenerator[ReplyEvent]
) -> AsyncGenerator[bytes]:
    """Codex knows an overflow only as an event, so that one refusal is not a status."""
    try:
        async with aclosing(writer.stream(events)) as stream:
            async for frames in stream:
                yield frames
    except ContextOverflow as error:
        yield writer.failure(error)
