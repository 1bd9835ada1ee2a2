"""Who may make a request. This is decided from its headers, before any work."""

import hmac
import ipaddress
from fnmatch import fnmatchcase

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from warmlm.api.http.connections import CROWDED
from warmlm.api.http.page import STATIC
from warmlm.api.refusal import refusal
from warmlm.errors import Forbidden, NotJson, OutOfFiles, Unauthorized, WarmlmError
from warmlm.settings import ServerSettings

# No web page can have these: they are those of editors' extensions, and of desktop programs.
_EDITOR_ORIGINS = ("vscode-webview://*", "vscode-file://*", "app://*", "tauri://*")
# Nobody can register these names. The last is this machine, seen from Docker Desktop.
_LOCAL_HOSTS = ("localhost", "*.localhost", "host.docker.internal")
_KEY = "warmlm.trusted"


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def is_trusted(request: Request) -> bool:
    return bool(request.scope[_KEY])


class Guard:
    def __init__(self, app: ASGIApp, settings: ServerSettings, *, on_loopback: bool) -> None:
        self._app = app
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        # Beyond loopback there is always a key, and the machine may go by any name.
        hosts = (*_LOCAL_HOSTS, settings.host, *settings.allowed_hosts) if on_loopback else ("*",)
        self._hosts = [host.lower() for host in hosts]
        origins = (*_EDITOR_ORIGINS, *settings.allowed_origins)
        # Brackets are IPv6's, and not a pattern's.
        self._origins = [each.lower().rstrip("/").replace("[", "[[]") for each in origins]
        # A preflight has no key, and a page may read why it was refused for lack of one.
        self._shared = CORSMiddleware(
            self._admit,
            allow_origins=["*"],
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_crowded = CROWDED in scope.get("state", ())
        fault = OutOfFiles() if is_crowded else self._stranger(scope)
        await self._pass_or_refuse(fault, self._shared, scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        scope[_KEY] = self._has_key(headers)
        fault: WarmlmError | None = None
        if not (scope[_KEY] or path in ("/", "/health") or path.startswith(STATIC)):
            fault = Unauthorized("The API key is missing or wrong.")
        elif "origin" in headers and _has_body(headers) and not _is_json(headers):
            fault = NotJson("The Content-Type must be application/json.")
        await self._pass_or_refuse(fault, self._app, scope, receive, send)

    @staticmethod
    async def _pass_or_refuse(
        fault: WarmlmError | None, app: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        await (await refusal(Request(scope), fault) if fault else app)(scope, receive, send)

    def _stranger(self, scope: Scope) -> Forbidden | None:
        """A page whose name was pointed at this machine gives itself away by that name."""
        headers = Headers(scope=scope)
        authority = headers.get("host", "localhost").lower()
        host, _, port = authority.rpartition(":")
        host = (host if port.isdecimal() and host else authority).strip("[]").removesuffix(".")
        if not (is_loopback(host) or any(fnmatchcase(host, each) for each in self._hosts)):
            return Forbidden(f"The Host {host!r} is not this machine's; see allowed_hosts.")
        # A browser names the origin of a module too. Behind a proxy that changes Host, the page has
        # to load before it can say what to allow.
        if scope["path"].startswith(STATIC):
            return None
        origin = headers.get("origin", f"http://{authority}").lower()
        is_own = origin in (f"http://{authority}", f"https://{authority}")
        if not (is_own or any(fnmatchcase(origin, each) for each in self._origins)):
            return Forbidden(f"The Origin {origin!r} is not allowed; see allowed_origins.")
        return None

    def _has_key(self, headers: Headers) -> bool:
        if self._key is None:
            return True
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = (
            token.strip() if scheme.lower() == "bearer" else "",
            headers.get("x-api-key", ""),
        )
        return sum(hmac.compare_digest(each.encode("latin-1"), self._key) for each in offered) > 0


def _has_body(headers: Headers) -> bool:
    return headers.get("content-length", "0") != "0" or "transfer-encoding" in headers


def _is_json(headers: Headers) -> bool:
    return headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"
