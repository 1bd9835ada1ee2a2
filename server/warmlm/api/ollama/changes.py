"""`/api/pull`, `create`, `copy` and `delete`: changes to the pool."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from warmlm import limits
from warmlm.api.http.access_log import AccessRecord, record_of
from warmlm.api.http.streaming import while_connected
from warmlm.api.ollama.fields import AnyCase, ModelFields
from warmlm.api.ollama.lines import MEDIA_TYPE, line, line_stream
from warmlm.api.ollama.names import known
from warmlm.api.ollama.options import OllamaParameters
from warmlm.api.wire.base import Many, json_response
from warmlm.errors import InvalidRequest, WarmlmError
from warmlm.json_object import Json
from warmlm.pool import ModelPool
from warmlm.pool.pulls import PullEvent
from warmlm.store.card import Presets

_SUCCESS = {"status": "success"}
_NO_FILES = (
    "This server takes no files. Put the model where `warmlm ls` finds it, "
    "and give that name after FROM."
)


class OllamaPull(ModelFields):
    stream: bool = True


class OllamaCopy(AnyCase):
    source: str
    destination: str


class _Example(AnyCase):
    not_built = dict.fromkeys(("images", "tool_calls"), ([],))

    role: Literal["system", "user", "assistant"]
    content: str = ""


class OllamaCreate(ModelFields):
    not_built = {
        **dict.fromkeys(("files", "draft_files", "adapters"), ({},)),
        **dict.fromkeys(("quantize", "quantization", "remote_host", "modelfile", "path"), ("",)),
        **dict.fromkeys(("template", "renderer", "parser"), ("",)),
        "license": ("", []),
    }

    base: str = Field(alias="from", min_length=1)
    system: str = ""
    parameters: OllamaParameters = OllamaParameters()
    messages: Many[_Example] = Field([], max_length=limits.MESSAGES)
    stream: bool = True

    def presets(self) -> Presets:
        given = self.parameters
        examples = tuple((message.role, message.content) for message in self.messages)
        return Presets(
            sampling=given.assumed | given.sampling,
            stop=given.stops,
            max_tokens=given.max_tokens,
            context=given.context,
            system=self.system or None,
            messages=examples,
        )


def change_routes(pool: ModelPool) -> APIRouter:
    routes = APIRouter(prefix="/api")

    @routes.post("/pull")
    async def pull(request: Request) -> Response:
        body = await OllamaPull.read(request)
        progress = _Progress(pool.changes.pull(body.asked), record_of(request))
        if body.stream:
            return line_stream(progress.lines(), lambda: progress.latest)
        return json_response(await while_connected(request.receive, progress.finish()))

    @routes.post("/create")
    async def create(request: Request) -> Response:
        body = await OllamaCreate.read(request)
        with known(pool, body.base):
            await pool.changes.derive(body.asked, body.base, body.presets())
        media_type = MEDIA_TYPE if body.stream else "application/json"
        return Response(line(_SUCCESS), media_type=media_type)

    @routes.post("/copy", response_class=Response)
    async def copy(request: Request) -> None:
        body = await OllamaCopy.read(request)
        with known(pool, body.source):
            await pool.changes.derive(body.destination, body.source)

    @routes.delete("/delete", response_class=Response)
    async def delete(request: Request) -> None:
        body = await ModelFields.read(request)
        with known(pool, body.asked):
            await pool.changes.delete(body.asked)

    # Where `ollama create` first sends a file that FROM or ADAPTER names.
    @routes.post("/blobs/{digest}", include_in_schema=False)
    async def upload() -> None:
        raise InvalidRequest(_NO_FILES)

    return routes


class _Progress:
    def __init__(self, events: AsyncGenerator[PullEvent], record: AccessRecord) -> None:
        self._events, self._record = events, record
        self.latest: Json = {"status": "pulling manifest"}

    async def lines(self) -> AsyncGenerator[bytes]:
        try:
            async with aclosing(self._events):
                async for event in self._events:
                    self._note(event)
                    yield line(self.latest)
        except WarmlmError as error:
            self._record.fail(error)
            raise

    async def finish(self) -> Json:
        async with aclosing(self._events):
            async for event in self._events:
                self._note(event)
        return self.latest

    def _note(self, event: PullEvent) -> None:
        if event.stage == "done":
            self.latest = _SUCCESS
        elif event.digest:
            self.latest = {
                "status": f"pulling {event.digest[:12]}",
                "digest": f"sha256:{event.digest}",
                "total": event.total_bytes,
                "completed": event.done_bytes,
            }
