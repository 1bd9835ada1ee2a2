"""`/admin/pulls`: downloads, with their progress."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, Field

from warmlm.api.http.access_log import record_of
from warmlm.api.http.errors import error_body
from warmlm.api.http.streaming import EventStream, event, while_connected
from warmlm.api.wire.base import Wire, json_response
from warmlm.errors import WarmlmError
from warmlm.json_object import Json
from warmlm.pool import ModelPool
from warmlm.store.hub_names import parse_hub_name


class PullRequest(Wire):
    model_config = ConfigDict(extra="forbid")

    model: str = Field(max_length=1000)
    stream: bool = True


def pull_routes(pool: ModelPool) -> APIRouter:
    routes = APIRouter(prefix="/pulls")

    async def frames(name: str) -> AsyncGenerator[bytes]:
        async with aclosing(pool.changes.pull(name)) as events:
            async for progress in events:
                yield event(asdict(progress))

    async def outcome(name: str) -> Json:
        async with aclosing(pool.changes.pull(name)) as events:
            async for progress in events:
                last = progress
        return asdict(last)

    @routes.get("")
    async def list_pulls() -> Json:
        running = (
            {"name": p.name, "clients": p.clients, "waiting": p.waiting} | asdict(p.latest)
            for p in pool.changes.pulls
        )
        return {"pulls": list(running)}

    @routes.post("")
    async def pull(request: Request) -> Response:
        body = await PullRequest.read(request)
        if not body.stream:
            return json_response(await while_connected(request.receive, outcome(body.model)))

        def failure(error: WarmlmError) -> bytes:
            record_of(request).fail(error)
            return event(error_body(error)[1])

        return EventStream(frames(body.model), lambda: b":\n\n", failure)

    @routes.delete("/{name:path}")
    async def cancel_pull(name: str) -> Json:
        pool.changes.check_allowed()
        pool.changes.pulls.cancel(parse_hub_name(name))
        return {"cancelled": name}

    return routes
