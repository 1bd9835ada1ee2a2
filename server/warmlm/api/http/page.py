"""The web page's files, and the rendering of its Markdown."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field

from warmlm.api.wire.base import Wire
from warmlm.markdown.renderer import Renderer

STATIC = "/static/"
MARKDOWN = "/page/markdown"
_FOLDER = Path(__file__).parents[2] / "web"
_OLLAMA_PORT = ":11434"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # Nothing is fetched from outside, no inline script runs, no string can be parsed as HTML, and
    # no other page can frame this one.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    # Or else a link that a model wrote would have its host looked up.
    "X-DNS-Prefetch-Control": "off",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _Markdown(Wire):
    text: str = Field(max_length=2**20)


def page_routes() -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    contents = {
        file.relative_to(_FOLDER).as_posix(): file.read_bytes()
        for suffix in _TYPES
        for file in _FOLDER.rglob(f"*.{suffix}")
    }
    renderer = Renderer()

    @routes.api_route("/", methods=["GET", "HEAD"])
    async def page(request: Request) -> Response:
        # Apps that look for Ollama on its port compare the reply with these words.
        is_browser = "text/html" in request.headers.get("accept", "")
        if request.headers.get("host", "").endswith(_OLLAMA_PORT) and not is_browser:
            return Response("Ollama is running", 200, _HEADERS, "text/plain")
        return await static("index.html")

    @routes.get(STATIC + "{name}")
    async def static(name: str) -> Response:
        if name not in contents:
            raise HTTPException(404)
        return Response(contents[name], 200, _HEADERS, _TYPES.get(name.rpartition(".")[2]))

    @routes.get(STATIC + "{folder}/{name}")
    async def static_in_folder(folder: str, name: str) -> Response:
        return await static(f"{folder}/{name}")

    @routes.post(MARKDOWN)
    async def markdown(request: Request) -> Response:
        blocks = await renderer.render((await _Markdown.read(request)).text)
        return Response(blocks, media_type="application/json")

    return routes
