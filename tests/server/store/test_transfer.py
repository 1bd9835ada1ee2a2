"""A server on loopback that fails in each way that a download meets."""

import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError

from warmlm.store import transfer

DATA = bytes(range(100))


class Handler(BaseHTTPRequestHandler):
    """Each request meets the next fault: a status, a break after ten bytes, or no ranges."""

    def do_GET(self):
        fault = next(self.server.faults, None)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.seen.append((start, self.headers["Authorization"]))
        body = DATA if fault == "whole" else DATA[start:]
        self.send_response(fault if isinstance(fault, int) else 200 if body == DATA else 206)
        self.send_header("RateLimit", '"resolvers";r=0;t=55')
        if fault != "quiet break":
            self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[:10] if fault in ("break", "quiet break") else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "mine")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.pauses = [], []
        monkeypatch.setattr(transfer, "time", type("Time", (), {"sleep": server.pauses.append}))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def download(server, faults, kept=0):
    file, lengths, server.faults = io.BytesIO(), [], iter(faults)
    file.write(DATA[:kept])
    transfer.complete(file, f"http://127.0.0.1:{server.server_port}/m", len(DATA), lengths.append)
    assert file.getvalue() == DATA and lengths[-1] == len(DATA)


@pytest.mark.parametrize(
    ("faults", "starts", "seconds"),
    [
        (["break"] * 7, [5, 15, 25, 35, 45, 55, 65, 75], 7),
        (["quiet break"], [5, 15], 1),
        (["whole"], [5], 0),
        ([503, 429, 500], [5, 5, 5, 5], 1 + 55 + 2),
    ],
)
def test_a_download_goes_on_from_where_it_got_to(server, faults, starts, seconds):
    download(server, faults, kept=5)
    assert ([start for start, _ in server.seen], sum(server.pauses)) == (starts, seconds)


@pytest.mark.parametrize(("status", "tries"), [(503, 6), (403, 1)])
def test_it_gives_up_without_progress_or_on_a_refusal(server, status, tries):
    with pytest.raises(HfHubHTTPError) as failure:
        download(server, [status] * 10)
    assert isinstance(failure.value, httpx2.HTTPError) and len(server.seen) == tries


def test_the_token_is_sent_unless_the_user_forbids_that(server, monkeypatch):
    download(server, [])
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    download(server, [])
    assert [token for _, token in server.seen] == ["Bearer mine", None]
