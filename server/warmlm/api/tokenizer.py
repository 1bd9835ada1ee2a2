"""A model's tokenizer and template, in the spellings of both vLLM and llama-server."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from warmlm import limits
from warmlm.api.http.access_log import record_of
from warmlm.api.http.streaming import while_connected
from warmlm.api.openai.chat_completions.messages import ChatMessage
from warmlm.api.openai.chat_completions.request import ChatRequest
from warmlm.api.wire.base import Many, Wire, json_response
from warmlm.errors import InvalidRequest
from warmlm.inference.chat import with_presets
from warmlm.inference.model import OpenModel
from warmlm.inference.tokenizing import detokenize, render, tokenize
from warmlm.json_object import Json
from warmlm.pool import ModelPool
from warmlm.pool.member import Member
from warmlm.store.card import Use
from warmlm_engines.protocol import Span, TokenIds


class TokenizeRequest(ChatRequest):
    """With `messages`, it is the prompt of that chat request."""

    messages: Many[ChatMessage] = Field([], max_length=limits.MESSAGES)
    # vLLM's, which has special tokens added by default; and llama-server's, which has not.
    prompt: str | None = None
    content: str | None = None
    add_special_tokens: bool | None = Field(
        None, validation_alias=AliasChoices("add_special_tokens", "add_special")
    )
    parse_special: bool = True
    return_token_strs: bool = False
    with_pieces: bool = False

    async def respond(self, member: Member, model: OpenModel) -> Json:
        if (self.prompt is not None) + (self.content is not None) + bool(self.messages) != 1:
            raise InvalidRequest("Give one of prompt, content and messages.", "prompt")
        if self.messages:
            found = await tokenize(model, await _render(self, member, model), "messages", True)
        else:
            param, framed = "content" if self.prompt is None else "prompt", self.add_special_tokens
            text = Span(self.prompt or self.content or "", literal=not self.parse_special)
            framed = param == "prompt" if framed is None else framed
            found = await tokenize(model, (text,), param, framed)
        pairs = zip(found.tokens, pieces := found.pieces[0], strict=True)
        return {
            "tokens": [_entry(*pair) for pair in pairs] if self.with_pieces else found.tokens,
            "count": len(found.tokens),
            "max_model_len": model.context,
            "token_strs": [piece.decode(errors="backslashreplace") for piece in pieces]
            if self.return_token_strs
            else None,
        }


class DetokenizeRequest(Wire):
    model: str = "default"
    tokens: Many[Annotated[int, Field(ge=0)]] = Field(max_length=limits.TOKENIZED)


def tokenizer_routes(pool: ModelPool) -> APIRouter:
    routes = APIRouter()

    async def using(
        request: Request, name: str, use: Use, act: Callable[[Member, OpenModel], Awaitable[Json]]
    ) -> Response:
        async def work() -> Json:
            await pool.refresh(name)
            member, _ = pool.route(name, use=use)
            record_of(request).model = member.name
            async with member.opened() as model:
                return await act(member, model)

        return json_response(await while_connected(request.receive, work()))

    @routes.post("/tokenize")
    @routes.post("/v1/tokenize", include_in_schema=False)
    async def tokenize_text(request: Request) -> Response:
        body = await TokenizeRequest.read(request)
        return await using(
            request, body.model, "chat" if body.messages else "completion", body.respond
        )

    @routes.post("/detokenize")
    @routes.post("/v1/detokenize", include_in_schema=False)
    async def detokenize_ids(request: Request) -> Response:
        body = await DetokenizeRequest.read(request)

        async def respond(_: Member, model: OpenModel) -> Json:
            text = await detokenize(model, TokenIds(tuple(body.tokens)))
            return {"prompt": text, "content": text}

        return await using(request, body.model, "completion", respond)

    @routes.post("/apply-template")
    async def apply_template(request: Request) -> Response:
        body = await ChatRequest.read(request)

        async def respond(member: Member, model: OpenModel) -> Json:
            return {"prompt": "".join(span.text for span in await _render(body, member, model))}

        return await using(request, body.model, "chat", respond)

    @routes.get("/tokenizer_info")
    async def tokenizer_info(request: Request, model: str = "default") -> Response:
        return await using(request, model, "completion", _describe)

    return routes


async def _render(body: ChatRequest, member: Member, model: OpenModel) -> tuple[Span, ...]:
    """A made name has presets that its base's model lacks."""
    card = await member.card() or model.card
    return await render(model, with_presets(body.conversation(), card.presets))


async def _describe(_: Member, model: OpenModel) -> Json:
    return {
        "bos_token": model.vocabulary.bos or None,
        "eos_token": model.vocabulary.eos or None,
        "chat_template": model.card.chat_template,
        "vocab_size": model.vocabulary.size,
        "model_max_length": model.context,
    }


def _entry(token: int, piece: bytes) -> Json:
    try:
        return {"id": token, "piece": piece.decode()}
    except UnicodeDecodeError:
        return {"id": token, "piece": list(piece)}
