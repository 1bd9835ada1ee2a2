"""Paths that are nearly right, as when a client's base URL has too much or too little."""

from starlette.requests import Request
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

# What people leave at the end of a base URL.
_STRAY = {
    "v1",
    "api",
    "openai",
    "anthropic",
    "ollama",
    "chat",
    "completions",
    "messages",
    "embeddings",
}


def without_trailing_slash(app: ASGIApp) -> ASGIApp:
    """Most clients do not follow a redirect, and show its empty body."""

    async def tidied(scope: Scope, receive: Receive, send: Send) -> None:
        scope["path"] = scope["path"].rstrip("/") or "/"
        await app(scope, receive, send)

    return tidied


def meant_path(request: Request) -> str | None:
    """The route that an unknown path comes to, with another beginning."""
    asked = request.scope["path"]
    words = [word for word in asked.split("/") if word]
    for cut, word in enumerate(words[:8]):
        for prefix in ("", "/v1", "/api"):
            path = "/".join([prefix, *words[cut:]])
            probe = {**request.scope, "path": path}
            if path != asked and any(r.matches(probe)[0] is Match.FULL for r in request.app.routes):
                return path
        if word not in _STRAY:
            break
    return None
