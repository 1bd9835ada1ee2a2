"""The routes."""

from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp

from warmlm.api.admin import admin_routes
from warmlm.api.anthropic import anthropic_routes
from warmlm.api.http.access_log import AccessLog
from warmlm.api.http.guard import Guard, is_trusted
from warmlm.api.http.metrics import Metrics
from warmlm.api.http.page import page_routes
from warmlm.api.http.paths import without_trailing_slash
from warmlm.api.http.unknown_keys import UnknownKeys
from warmlm.api.ollama import ollama_routes
from warmlm.api.openai.chat_completions import chat_routes
from warmlm.api.openai.completions import completion_routes
from warmlm.api.openai.embeddings import embedding_routes
from warmlm.api.openai.models import model_routes
from warmlm.api.openai.responses import response_routes
from warmlm.api.openapi import describe
from warmlm.api.refusal import refusal
from warmlm.api.tokenizer import tokenizer_routes
from warmlm.errors import WarmlmError
from warmlm.pool import ModelPool
from warmlm.pool.status import STUCK_SECONDS
from warmlm.settings import ServerSettings


def create_app(pool: ModelPool, settings: ServerSettings, *, on_loopback: bool) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.unknown_keys = UnknownKeys()
    metrics = Metrics(pool)
    for expected in (WarmlmError, HTTPException, ClientDisconnect, OSError):
        app.add_exception_handler(expected, refusal)

    @app.get("/health")
    @app.head("/health", include_in_schema=False)
    async def health(request: Request) -> dict[str, Any]:
        states = {model.name: model.state for model in pool}
        waits = {model.name: own for model in pool if (own := model.waits)}
        is_stuck = any(w.stalled_seconds >= STUCK_SECONDS for own in waits.values() for w in own)
        status = {"status": "degraded" if is_stuck or "failed" in states.values() else "ok"}
        details = {"models": states} | ({"waits": waits} if waits else {})
        return status | (details if is_trusted(request) else {})

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        return Response(await metrics.text(), media_type="text/plain; version=0.0.4")

    @app.get("/openapi.json", include_in_schema=False)
    def openapi() -> dict[str, Any]:
        return describe(app)

    app.include_router(page_routes())
    generating = (
        chat_routes,
        response_routes,
        anthropic_routes,
        completion_routes,
        tokenizer_routes,
    )
    for routes in (*generating, embedding_routes, model_routes, ollama_routes, admin_routes):
        app.include_router(routes(pool))
    return without_trailing_slash(AccessLog(Guard(app, settings, on_loopback=on_loopback), metrics))
