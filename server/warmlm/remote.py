"""A running server, as the commands that talk to one see it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warmlm.errors import WarmlmError

if TYPE_CHECKING:
    import httpx2

_WHERE = "The server. Default: from --host and --port."
UrlArgument = Annotated[str | None, typer.Argument(help=_WHERE)]
UrlOption = Annotated[str | None, typer.Option(help=_WHERE)]
Host = Annotated[str, typer.Option(envvar="WARMLM_HOST")]
Port = Annotated[int, typer.Option(envvar="WARMLM_PORT")]


class Remote:
    def __init__(self, url: str | None, host: str = "127.0.0.1", port: int = 8081) -> None:
        url = url or (f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
        self.url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        self.key = os.environ.get("WARMLM_API_KEY")

    def get(self, path: str) -> Any:
        with self.call("GET", path) as reply:
            reply.read()
            return reply.json()

    @contextmanager
    def call(self, method: str, path: str, body: object = None) -> "Iterator[httpx2.Response]":
        """A reply that is still to be read. A failure to make sense of it is explained too."""
        import httpx2

        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        # A model may take any time to load, and then to answer.
        timeout = httpx2.Timeout(60, read=None if method == "POST" else 60)
        try:
            with httpx2.stream(
                method,
                self.url + path,
                json=body,
                headers=headers,
                timeout=timeout,
                trust_env=False,
            ) as reply:
                if reply.is_error:
                    reply.read()
                    advice = " Set WARMLM_API_KEY." if reply.status_code == 401 else ""
                    raise WarmlmError(reply.json()["error"]["message"] + advice)
                yield reply
        except httpx2.TransportError as error:
            raise WarmlmError(f"no server answers at {self.url}: {error}") from error
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
            raise WarmlmError(f"{self.url} is not a warmlm server") from error
