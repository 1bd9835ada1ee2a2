"""`/api/chat` and `/api/generate`."""

from collections.abc import AsyncGenerator
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from warmlm.api.http.access_log import record_of
from warmlm.api.http.streaming import while_connected
from warmlm.api.ollama.chat import OllamaChat
from warmlm.api.ollama.fields import ReplyFields
from warmlm.api.ollama.generate import OllamaGenerate
from warmlm.api.ollama.lines import line_stream
from warmlm.api.ollama.names import find
from warmlm.api.ollama.writer import ChatWriter, GenerateWriter, ReplyWriter
from warmlm.api.wire.base import json_response
from warmlm.inference.events import ReplyEvent
from warmlm.inference.options import RequestOptions
from warmlm.pool import ModelPool
from warmlm.pool.member import Member
from warmlm.store.card import Use


def reply_routes(pool: ModelPool) -> APIRouter:
    routes = APIRouter(prefix="/api")

    async def route(body: ReplyFields, use: Use) -> tuple[Member, RequestOptions]:
        model, adapters = await find(pool, body.asked, body.adapter_choices(), use)
        options = body.request_options()
        return model, replace(options, adapters=adapters, picture_reader=pool.picture_reader)

    @routes.post("/chat")
    async def chat(request: Request) -> Response:
        body = await OllamaChat.read(request)
        writer, (model, options) = ChatWriter(body.asked), await route(body, "chat")
        if not body.messages:
            return await _load_or_unload(request, body, model, writer)
        return await _reply(request, body, model, writer, model.chat(body.conversation(), options))

    @routes.post("/generate")
    async def generate(request: Request) -> Response:
        body = await OllamaGenerate.read(request)
        model, options = await route(body, "completion")
        if body.is_empty:
            return await _load_or_unload(request, body, model, GenerateWriter(body.asked))
        events, turns = await body.start(model, options)
        return await _reply(request, body, model, GenerateWriter(body.asked, turns), events)

    return routes


async def _reply(
    request: Request,
    body: ReplyFields,
    model: Member,
    writer: ReplyWriter,
    events: AsyncGenerator[ReplyEvent],
) -> Response:
    await body.prepare(model)
    events = record_of(request).watch(model.name, events)
    if body.stream:
        return line_stream(writer.stream(events), writer.chunk)
    return json_response(await while_connected(request.receive, writer.collect(events)))


async def _load_or_unload(
    request: Request, body: ReplyFields, model: Member, writer: ReplyWriter
) -> Response:
    record_of(request).model = model.name
    if body.keep_alive == 0:
        await model.release()
        return json_response(writer.chunk(done_reason="unload"))
    await body.prepare(model)
    await while_connected(request.receive, model.load(body.keep_alive))
    return json_response(writer.chunk(done_reason="load"))
