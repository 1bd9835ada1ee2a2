"""Listening on a socket, with the pool alive for as long as that lasts."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import uvicorn
from starlette.types import ASGIApp

from warmlm.api.app import create_app
from warmlm.api.http.banner import Banner, own_url
from warmlm.api.http.connections import ClientConnection, raise_file_limit
from warmlm.api.http.guard import is_loopback
from warmlm.api.http.streaming import UNREAD_SECONDS
from warmlm.errors import ModelUnavailable, SettingsError, WarmlmError
from warmlm.pool import ModelPool
from warmlm.settings import ServerSettings

_DRAIN_SECONDS = 2
_STDERR = 2
# After each read and write, the loop waits this long for a thread that prepares a large request.
_SWITCH_SECONDS = 0.0005

_log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, pool: ModelPool, settings: ServerSettings, port: int) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                loop="uvloop",
                http=ClientConnection,
                ws="none",
                lifespan="off",
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                timeout_graceful_shutdown=2 * _DRAIN_SECONDS,
            )
        )
        self.none_loaded = False
        self.on_shutdown: Callable[[], None] = lambda: None
        self._had_terminal, self._hung_up = os.isatty(_STDERR), False
        self._reloading: asyncio.Task[None] | None = None
        # Before the banner, as whoever reads that may signal at once.
        signal.signal(signal.SIGHUP, self.hang_up)
        self._pool, self._banner = pool, Banner(settings, port)

    def hang_up(self, *_: object) -> None:
        """SIGHUP asks for a reload, unless it means that the terminal has been closed."""
        if self._had_terminal and not os.isatty(_STDERR):
            self.should_exit = True
        else:
            self._hung_up = True

    async def on_tick(self, counter: int) -> bool:
        if self._hung_up and (self._reloading is None or self._reloading.done()):
            self._hung_up, self._reloading = False, asyncio.create_task(self._reload())
        return await super().on_tick(counter)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._loading = asyncio.create_task(self._load())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Give replies a moment to finish. Closing the pool then ends the rest with an error."""
        self.on_shutdown()
        self._loading.cancel()
        draining = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([draining], timeout=_DRAIN_SECONDS)
        await self._pool.close()
        await draining

    async def _reload(self) -> None:
        try:
            await self._pool.reload()
        except Exception as error:
            is_expected = isinstance(error, WarmlmError)
            _log.error("not reloaded, so nothing has changed: %s", error, exc_info=not is_expected)

    async def _load(self) -> None:
        await self._banner.show(self._pool)
        if not await self._pool.preload():
            self.none_loaded = self.should_exit = True


def serve(
    pool: ModelPool,
    settings: ServerSettings,
    announce: Callable[[str], AbstractContextManager[None]],
) -> None:
    """Serve until interrupted, while the models load behind the open port.

    `announce` gets the URL, and lasts for as long as new clients are welcome.
    """
    raise_file_limit()
    sys.setswitchinterval(_SWITCH_SECONDS)
    with listen(settings) as listener, ExitStack() as welcome:
        address, port, *_ = listener.getsockname()
        app = create_app(pool, settings, on_loopback=is_loopback(address))
        pool.changes.on_loopback = is_loopback(address)
        welcome.enter_context(announce(own_url(settings, port)))
        server = _Server(app, pool, settings, port)
        server.on_shutdown = welcome.close
        server.run([listener])
    if server.none_loaded:
        raise ModelUnavailable("no model could be loaded")


def listen(settings: ServerSettings) -> socket.socket:
    listener = _bind(settings)
    if not (is_loopback(listener.getsockname()[0]) or settings.api_key):
        listener.close()
        raise SettingsError(
            f"on {settings.host}, other machines could use this server; "
            "set WARMLM_API_KEY or api_key, or keep to 127.0.0.1"
        )
    listener.listen()
    return listener


def _bind(settings: ServerSettings) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Or else a connection whose last bytes are never read would never be closed.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(2000 * UNREAD_SECONDS))
    try:
        listener.bind((settings.host, settings.port))
    except (OSError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", error)
        raise SettingsError(f"cannot listen on {settings.host}:{settings.port}: {cause}") from error
    return listener
