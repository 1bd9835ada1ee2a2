"""Connections, each of which takes one of the files that the process may have open."""

import asyncio
import resource
import time
from contextlib import suppress
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from warmlm import limits

# In a request's state: the server has no files to spare for it.
CROWDED = "warmlm.crowded"
# macOS calls its hard limit unlimited, yet refuses more than kern.maxfilesperproc. That is at
# least 10,240, unless its owner has lowered it.
_WISHES = (65_536, 10_240, 4096, 1024)
# For workers' pipes, models' files and downloads.
_RESERVED_FILES = 256


def raise_file_limit() -> None:
    """A terminal on macOS begins with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wish in _WISHES:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wish, hard)), hard))
            return


class ClientConnection(HttpToolsProtocol):
    """uvicorn's own waits for ever for a first request, or for the rest of any one's headers."""

    _deadline: asyncio.TimerHandle | None = None
    # When it last sent anything, for as long as it owes a request or the rest of one.
    _silent_since: float | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if len(self.connections) >= files - min(_RESERVED_FILES, files // 3):
            self._make_room()
        super().connection_made(transport)
        self._silent_since = time.monotonic()
        self._expect_headers()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        between_requests = self.cycle is None or self.cycle.response_complete
        if between_requests:
            self._expect_headers()
        self._silent_since = time.monotonic() if between_requests or self.cycle.more_body else None

    def on_headers_complete(self) -> None:
        self._stop_expecting()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        self._silent_since = None if self.pipeline else time.monotonic()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(exc)

    def _make_room(self) -> None:
        """The one that has been silent longest gives way. If none is, this one is refused."""
        others = cast("set[ClientConnection]", self.connections)
        if silent := {other: other._silent_since for other in others if other._silent_since}:
            min(silent, key=silent.__getitem__)._give_up()
        else:
            self.app_state = {CROWDED: True}

    def _expect_headers(self) -> None:
        if not self._deadline:
            self._deadline = self.loop.call_later(limits.HEADER_SECONDS, self._give_up)

    def _stop_expecting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None

    def _give_up(self) -> None:
        self._silent_since = None
        self.transport.close()
