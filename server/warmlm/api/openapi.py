"""`/openapi.json`. Bodies are read by hand, so FastAPI has to be told of them."""

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from warmlm.api import ollama
from warmlm.api.admin import Registration
from warmlm.api.admin.changes import Addition, Change
from warmlm.api.admin.pulls import PullRequest
from warmlm.api.anthropic.request import MessagesRequest
from warmlm.api.ollama.changes import OllamaCopy, OllamaCreate, OllamaPull
from warmlm.api.ollama.chat import OllamaChat
from warmlm.api.ollama.embeddings import OllamaEmbed, OllamaEmbeddings
from warmlm.api.ollama.fields import ModelFields
from warmlm.api.ollama.generate import OllamaGenerate
from warmlm.api.ollama.lines import MEDIA_TYPE
from warmlm.api.openai.chat_completions.request import ChatRequest
from warmlm.api.openai.completions import CompletionRequest
from warmlm.api.openai.embeddings import EmbeddingRequest, RerankRequest
from warmlm.api.openai.responses.request import ResponsesRequest
from warmlm.api.tokenizer import DetokenizeRequest, TokenizeRequest
from warmlm.api.wire.base import Wire
from warmlm.json_object import Json

_BODIES: dict[str, type[Wire]] = {
    "/v1/chat/completions": ChatRequest,
    "/v1/completions": CompletionRequest,
    "/v1/responses": ResponsesRequest,
    "/v1/responses/input_tokens": ResponsesRequest,
    "/v1/messages": MessagesRequest,
    "/v1/messages/count_tokens": MessagesRequest,
    "/tokenize": TokenizeRequest,
    "/detokenize": DetokenizeRequest,
    "/apply-template": ChatRequest,
    "/v1/embeddings": EmbeddingRequest,
    "/v1/rerank": RerankRequest,
    "/api/chat": OllamaChat,
    "/api/generate": OllamaGenerate,
    "/api/embed": OllamaEmbed,
    "/api/embeddings": OllamaEmbeddings,
    "/api/show": ModelFields,
    "/api/pull": OllamaPull,
    "/api/create": OllamaCreate,
    "/api/copy": OllamaCopy,
    "/api/delete": ModelFields,
    "/admin/models/{name}/adapters": Registration,
    "/admin/models": Addition,
    "/admin/models/{name}": Change,
    "/admin/pulls": PullRequest,
}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "object", "required": ["type", "message"]}},
}
_OLLAMA_ERROR = _ERROR | {"properties": {"error": {"type": "string"}}}


def describe(app: FastAPI) -> Json:
    description = get_openapi(title="warmlm", version="1", routes=app.routes)
    references, definitions = models_json_schema(
        [(body, "validation") for body in _BODIES.values()],
        ref_template="#/components/schemas/{model}",
    )
    description["components"] = {"schemas": definitions["$defs"]}
    for path, operations in description["paths"].items():
        is_ollama = path.startswith(f"{ollama.PREFIX}/")
        error = _as_json(_OLLAMA_ERROR if is_ollama else _ERROR)
        for operation in operations.values():
            responses = operation["responses"]
            responses.pop("422", None)
            responses["default"] = {"description": "A failure", "content": error}
        if body := _BODIES.get(path):
            operation = next(operations[m] for m in ("post", "patch", "delete") if m in operations)
            content = _as_json(references[body, "validation"])
            operation["requestBody"] = {"required": True, "content": content}
            if "stream" in body.model_fields:
                stream = MEDIA_TYPE if is_ollama else "text/event-stream"
                operation["responses"]["200"]["content"][stream] = {}
    return description


def _as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
