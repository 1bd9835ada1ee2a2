"""The routes."""

from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from warmlm.api.admin import admin_routes
from warmlm.api.anthropic import anthropic_routes
from warmlm.api.chat_completions import chat_routes
from warmlm.api.completions import completion_routes
from warmlm.api.encoding import encoding_routes
from warmlm.api.models import model_routes
from warmlm.api.refusal import refusal
from warmlm.api.responses import response_routes
from warmlm.chat.reply import Replier
from warmlm.errors import WarmlmError
from warmlm.pool import Pool


def create_app(pool: Pool) -> FastAPI:
    app = FastAPI(openapi_url=None)
    replier = Replier(pool)
    for expected in (WarmlmError, HTTPException, ClientDisconnect):
        app.add_exception_handler(expected, refusal)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        states = {model.name: model.state for model in pool}
        return {"status": "degraded" if "failed" in states.values() else "ok", "models": states}

    for conversing in (chat_routes, response_routes, anthropic_routes):
        app.include_router(conversing(pool, replier))
    for routes in (completion_routes, encoding_routes, model_routes, admin_routes):
        app.include_router(routes(pool))
    return app
