"""Listening on a socket, with the pool alive for as long as that lasts."""

import asyncio
import logging
import socket

import uvicorn

from warmlm.api.app import create_app
from warmlm.errors import ModelUnavailable, SettingsError
from warmlm.pool import Pool
from warmlm.settings import ServerSettings

_DRAIN_SECONDS = 2

_log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def __init__(self, pool: Pool) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(pool),
                loop="uvloop",
                http="httptools",
                ws="none",
                lifespan="off",
                log_level="warning",
                access_log=False,
                timeout_graceful_shutdown=2 * _DRAIN_SECONDS,
            )
        )
        self.none_loaded = False
        self._pool = pool

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._loading = asyncio.create_task(self._load())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Give replies a moment to finish. Closing the pool then ends the rest with an error."""
        self._loading.cancel()
        draining = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([draining], timeout=_DRAIN_SECONDS)
        await self._pool.close()
        await draining

    async def _load(self) -> None:
        if not await self._pool.preload():
            self.none_loaded = self.should_exit = True


def serve(pool: Pool, settings: ServerSettings) -> None:
    """Serve until interrupted, while the models load behind the open port."""
    server = _Server(pool)
    with _listen(settings) as listener:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        _log.info("serving on http://%s:%d/v1", host, listener.getsockname()[1])
        server.run([listener])
    if server.none_loaded:
        raise ModelUnavailable("no model could be loaded")


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}"
        ) from error
