"""`POST /v1/embeddings`, and `/v1/rerank` as Cohere and Jina have it."""

import base64
import uuid
from collections.abc import Coroutine
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from warmlm import limits
from warmlm.api.http.access_log import record_of
from warmlm.api.http.streaming import while_connected
from warmlm.api.openai.prompts import Prompts
from warmlm.api.wire.base import Many, Wire, json_response, string_as
from warmlm.api.wire.long_reply import ending_in_list
from warmlm.inference.embedding import Encoded, floats
from warmlm.json_object import Json
from warmlm.pool import ModelPool
from warmlm.pool.member import Member
from warmlm.store.card import Use
from warmlm_engines.protocol import TokenIds


class _EncodingFields(Wire):
    not_built = {
        **dict.fromkeys(("truncate_prompt_tokens", "max_tokens_per_doc"), ()),
        **dict.fromkeys(("adapter", "adapters", "lora"), ([],)),
        "normalize": (True,),
        "rank_fields": (["text"],),
    }

    model: str | None = None
    truncate: bool | None = Field(None, validation_alias=AliasChoices("truncate", "truncation"))

    async def route(self, pool: ModelPool, use: Use) -> Member:
        await pool.refresh(self.model or "default")
        if self.model is None:
            return await pool.first_for(use)
        return pool.get(pool.name_for(self.model, use))


class EmbeddingRequest(_EncodingFields):
    input: Prompts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)


class _Document(Wire):
    text: str


class RerankRequest(_EncodingFields):
    query: str
    documents: Many[Annotated[_Document, string_as("text")]] = Field(max_length=limits.BATCH)
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = False


def embedding_routes(pool: ModelPool) -> APIRouter:
    routes = APIRouter()

    @routes.post("/v1/embeddings")
    async def create_embedding(request: Request) -> Response:
        body = await EmbeddingRequest.read(request)
        model = await body.route(pool, "embeddings")
        # LangChain sends through OpenAI's SDK.
        is_sdk = "OpenAI/" in request.headers.get("user-agent", "")
        inputs = [e if isinstance(e, str) else TokenIds(e.ids, is_sdk) for e in body.input]
        work = model.embed(inputs, body.dimensions, truncate=body.truncate)
        encoded = await _awaited(request, model, work)
        write = floats if body.encoding_format == "float" else base64.b64encode
        data = (
            {"object": "embedding", "index": index, "embedding": write(vector)}
            for index, vector in enumerate(encoded.vectors)
        )
        head = {"object": "list", "model": model.name, **_usage(encoded)}
        return ending_in_list(head, "data", data)

    @routes.post("/v1/rerank")
    # Where clients of llama-server and vLLM send it, and where Cohere's SDK does.
    @routes.post("/rerank", include_in_schema=False)
    @routes.post("/v2/rerank", include_in_schema=False)
    async def rerank_documents(request: Request) -> Response:
        body = await RerankRequest.read(request)
        model = await body.route(pool, "rerank")
        texts = [document.text for document in body.documents]
        work = model.rerank(body.query, texts, truncate=body.truncate)
        encoded = await _awaited(request, model, work)
        scores = [floats(vector)[0] for vector in encoded.vectors]
        results = [
            {"index": index, "relevance_score": scores[index]}
            | ({"document": {"text": texts[index]}} if body.return_documents else {})
            for index in sorted(range(len(texts)), key=lambda index: -scores[index])[: body.top_n]
        ]
        head = {"id": f"rerank-{uuid.uuid4().hex}", "object": "list", "model": model.name}
        return json_response({**head, "results": results, **_usage(encoded)})

    return routes


async def _awaited(request: Request, model: Member, work: Coroutine[Any, Any, Encoded]) -> Encoded:
    record = record_of(request)
    record.model = model.name
    encoded = await while_connected(request.receive, work)
    record.encoded_tokens = encoded.tokens
    return encoded


def _usage(encoded: Encoded) -> Json:
    return {"usage": {"prompt_tokens": encoded.tokens, "total_tokens": encoded.tokens}}
