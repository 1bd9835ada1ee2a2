"""`/api/embed`, and the older `/api/embeddings`."""

import time
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from warmlm import limits
from warmlm.api.http.access_log import record_of
from warmlm.api.http.streaming import while_connected
from warmlm.api.ollama.fields import RunFields
from warmlm.api.ollama.names import find
from warmlm.api.ollama.writer import nanoseconds
from warmlm.api.wire.base import ONE_OR_MORE, Many, json_response
from warmlm.api.wire.long_reply import ending_in_list
from warmlm.errors import InvalidRequest
from warmlm.inference.embedding import Encoded, floats
from warmlm.pool import ModelPool
from warmlm.pool.member import Member

_EMPTY_IS_NONE = BeforeValidator(lambda value: [] if value == "" else value)


class OllamaEmbed(RunFields):
    input: Annotated[Many[str], Field(max_length=limits.BATCH), ONE_OR_MORE, _EMPTY_IS_NONE] = []
    truncate: bool | None = None
    dimensions: int = Field(0, ge=0)


class OllamaEmbeddings(RunFields):
    prompt: str = ""
    truncate: bool | None = None


def embedding_routes(pool: ModelPool) -> APIRouter:
    routes = APIRouter(prefix="/api")

    async def prepared(request: Request, body: RunFields) -> Member:
        model, adapters = await find(pool, body.asked, use="embeddings")
        if adapters:
            raise InvalidRequest("model: embeddings cannot be made with adapters.", "model")
        record_of(request).model = model.name
        await body.prepare(model)
        return model

    @routes.post("/embed")
    async def embed(request: Request) -> Response:
        arrived, body = time.perf_counter(), await OllamaEmbed.read(request)
        model = await prepared(request, body)
        # It is on unless it is turned off, but another server cannot be asked for it.
        truncate = not model.settings.is_remote if body.truncate is None else body.truncate
        loads = model.tally.load_count
        encoded = await _encode(
            request, model, body.input, body.dimensions or None, truncate, body.keep_alive
        )
        if not body.input:
            return json_response({"model": body.asked, "embeddings": []})
        total = time.perf_counter() - arrived
        loading = model.tally.load_seconds if model.tally.load_count > loads else None
        head = {
            "model": body.asked,
            "total_duration": nanoseconds(total),
            "load_duration": nanoseconds(min(total, loading or 0)),
            "prompt_eval_count": encoded.tokens,
        }
        return ending_in_list(head, "embeddings", map(floats, encoded.vectors))

    @routes.post("/embeddings")
    async def embed_one(request: Request) -> Response:
        body = await OllamaEmbeddings.read(request)
        model, texts = await prepared(request, body), [body.prompt] if body.prompt else []
        encoded = await _encode(request, model, texts, None, body.truncate, body.keep_alive)
        return json_response({"embedding": floats(b"".join(encoded.vectors))})

    return routes


async def _encode(
    request: Request,
    model: Member,
    texts: list[str],
    dimensions: int | None,
    truncate: bool | None,
    keep_alive: float | None,
) -> Encoded:
    """With no texts, the model is only loaded."""
    if not texts:
        await while_connected(request.receive, model.load(keep_alive))
        return Encoded([], 0)
    work = model.embed(texts, dimensions, truncate=truncate, keep_alive=keep_alive)
    encoded = await while_connected(request.receive, work)
    record_of(request).encoded_tokens = encoded.tokens
    return encoded
