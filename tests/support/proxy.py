"""A reverse proxy on loopback, which takes a path's first part off and can be made to misbehave."""

import json
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

CHAT = "/v1/chat/completions"
_OWN_HEADERS = ("transfer-encoding", "content-length", "connection")


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.target = f"http://127.0.0.1:{self.server_port}", urlsplit(target).netloc
        self._thawed = threading.Event()
        self.reset()

    def reset(self):
        # The bodies of chat requests.
        self.chats = []
        # "down", "frozen" or a status, for all paths or for the one that is `faulty`.
        self.fault = self.faulty = None
        self.buffers = False
        # A stream ends, in good order, with the event that brings this many events with content.
        self.cut_after = None
        self._thawed.set()
        self._thawed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.reset()
        self.shutdown()
        self.server_close()

    def wait_while_frozen(self):
        self._thawed.wait()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        proxy, path = self.server, "/" + self.path[1:].partition("/")[2]
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if path == CHAT:
            proxy.chats.append(json.loads(body))
        fault = proxy.fault if proxy.faulty in (None, path) else None
        if fault == "frozen":
            proxy.wait_while_frozen()
        if isinstance(fault, int):
            self._send(fault, [("Content-Type", "text/html")], [b"<h1>nginx</h1>"])
        elif fault:
            self.close_connection = True
        else:
            with closing(HTTPConnection(proxy.target)) as connection:
                connection.request(self.command, path, body or None, dict(self.headers))
                with connection.getresponse() as reply:
                    self._pass_on(reply, is_cut=path == CHAT and proxy.cut_after)

    do_POST = do_GET

    def _pass_on(self, reply, is_cut):
        if self.server.buffers:
            pieces = [reply.read()]
        else:
            pieces = self._first_events(reply) if is_cut else iter(reply.read1, b"")
        headers = [each for each in reply.getheaders() if each[0].lower() not in _OWN_HEADERS]
        self._send(reply.status, headers, pieces)

    def _first_events(self, reply):
        left = self.server.cut_after
        while left and (line := reply.readline()):
            left -= b'"delta":{"content"' in line
            yield line

    def _send(self, status, headers, pieces):
        self.send_response_only(status)
        for name, value in [*headers, ("Transfer-Encoding", "chunked")]:
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, pieces):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
