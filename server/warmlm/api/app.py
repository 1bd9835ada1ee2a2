"""The routes."""

from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from warmlm.api.admin import admin_routes
from warmlm.api.chat_completions import chat_completion
from warmlm.api.models import model_routes
from warmlm.api.openai_errors import error_response
from warmlm.chat.reply import Replier
from warmlm.errors import WarmlmError
from warmlm.pool import Pool


def create_app(pool: Pool) -> FastAPI:
    app = FastAPI(openapi_url=None)
    replier = Replier(pool)
    for expected in (WarmlmError, HTTPException, ClientDisconnect):
        app.add_exception_handler(expected, error_response)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        states = {model.name: model.state for model in pool}
        return {"status": "degraded" if "failed" in states.values() else "ok", "models": states}

    @app.post("/v1/chat/completions")
    async def create_chat_completion(request: Request) -> Response:
        return await chat_completion(request, pool, replier)

    app.include_router(model_routes(pool))
    app.include_router(admin_routes(pool))
    return app
