"""One log line for each request, and the same in metrics. No text of it is kept."""

import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warmlm.api.http.errors import error_body
from warmlm.api.http.metrics import Metrics
from warmlm.api.http.page import MARKDOWN
from warmlm.errors import WarmlmError
from warmlm.inference.events import ReplyEvent, Summary

_KEY = "warmlm.record"
_LONGEST_PATH = 120

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class AccessRecord:
    model: str = ""
    status: int = 0
    # What went wrong, or that the client left.
    mishap: str | None = None
    summary: Summary | None = None
    encoded_tokens: int | None = None

    def fail(self, error: Exception) -> None:
        """The message may quote the request, so it is left out."""
        self.status, body = error_body(error)
        self.mishap = body["error"]["code"] or body["error"]["type"]

    async def watch(
        self, model: str, events: AsyncGenerator[ReplyEvent]
    ) -> AsyncGenerator[ReplyEvent]:
        self.model, self.status, self.mishap = model, 499, "the client left"
        try:
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, Summary):
                        self.summary, self.status, self.mishap = event, 200, None
                    yield event
        except WarmlmError as error:
            self.fail(error)
            raise

    def describe(self) -> list[str]:
        if summary := self.summary:
            return [
                f"{summary.prompt_tokens} in ({summary.cached_tokens} cached)",
                f"{summary.completion_tokens} out",
                f"first in {summary.first_token_seconds:.2f} s",
                f"{summary.decode_tokens_per_second:.0f} tokens/s",
            ]
        if self.encoded_tokens is not None:
            return [f"{self.encoded_tokens} in"]
        return [self.mishap] if self.mishap else []


def record_of(request: Request) -> AccessRecord:
    record: AccessRecord = request.scope[_KEY]
    return record


class AccessLog:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        record, started = scope.setdefault(_KEY, AccessRecord()), time.perf_counter()

        async def sending(message: Message) -> None:
            record.status = record.status or message.get("status", 0)
            await send(message)

        try:
            await self._app(scope, receive, sending)
        finally:
            self._write(scope, record, time.perf_counter() - started)

    def _write(self, scope: Scope, record: AccessRecord, seconds: float) -> None:
        status = record.status or 500
        route = getattr(scope.get("route"), "path", "other")
        first_token = record.summary.first_token_seconds if record.summary else None
        self._metrics.observe(route, record.model, status, seconds, first_token)
        # The page and monitors ask every second.
        is_routine = scope["method"] in ("GET", "HEAD", "OPTIONS") or route == MARKDOWN
        if not is_routine or status >= 400:
            path = ascii(scope["path"][:_LONGEST_PATH])[1:-1]
            head = (time.strftime("%H:%M:%S"), scope["method"], path, str(status), record.model)
            facts = ", ".join([*record.describe(), f"{seconds:.2f} s"])
            _log.info("%s: %s", " ".join(filter(None, head)), facts)
