"""A server that may have only 256 files open, as in a terminal on macOS, and can get no more."""

import errno
import json
import select
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.server import Server, scripted_plugin, until, user
from warmlm.api.http.errors import error_body
from warmlm.errors import SourceError

PROGRAM = """
import resource
from warmlm import cli, limits
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
limits.HEADER_SECONDS = 3
cli.main()
"""
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
UNFINISHED = {"nothing": b"", "headers": HEAD, "body": HEAD + b"Content-Length: 99\r\n\r\n{"}


@pytest.fixture(scope="module")
def server(tiny, home, tmp_path_factory):
    path, command = scripted_plugin(tmp_path_factory.mktemp("p")), (sys.executable, "-c", PROGRAM)
    flags = ("--engine=scripted", "--no-preload", "--queue=500", "--parallel=1", "--draft-tokens=0")
    folder = tiny("qwen2").folder
    with Server(folder, *flags, home=home, command=command, PYTHONPATH=path) as server:
        yield server
        assert "Traceback" not in server.log


def connect(server, data):
    url = server.http.base_url
    connection = socket.create_connection((url.host, url.port), timeout=60)
    connection.sendall(data)
    return connection


def ask(server, text="hi"):
    body = json.dumps({"messages": user(text)}).encode()
    return connect(server, HEAD + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


@pytest.mark.parametrize("sent", UNFINISHED)
def test_300_silent_connections_lock_nobody_out_and_a_model_still_loads(server, sent):
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(connect(server, UNFINISHED[sent]))
        assert server.say("hello") == "hello"


def test_a_connection_is_closed_unless_headers_come_however_they_trickle(server):
    with (
        connect(server, b"") as mute,
        ask(server) as slow,
        ask(server, "#slow" + "a b " * 9) as busy,
    ):
        assert slow.recv(9999).startswith(b"HTTP/1.1 200")
        slow.sendall(HEAD)

        def is_closed():
            try:
                slow.sendall(b"x")
                return select.select([slow], [], [], 0)[0] and not slow.recv(9999)
            except ConnectionError:
                return True

        until(is_closed)
        assert mute.recv(1) == b""
        assert busy.recv(9999).startswith(b"HTTP/1.1 200")


def test_with_every_connection_at_work_the_next_is_told_why(server):
    with ExitStack() as stack:
        busy = []
        while not (answered := select.select(busy, [], [], 0.005)[0]):
            busy.append(stack.enter_context(ask(server, "#slow" + "a b " * 200)))
            assert len(busy) < 1000
        replies = [until(lambda: next(filter(None, map(peek, busy)), None))]
        assert answered and b"503" in replies[0] and b"retry-after" in replies[0]
    assert until(lambda: server.post().status_code == 200)


def peek(connection):
    """Nothing if it has no answer yet, or was closed before its request had been read."""
    try:
        return select.select([connection], [], [], 0)[0] and connection.recv(9999)
    except ConnectionError:
        return None


def test_running_out_of_files_is_named_whatever_it_interrupted():
    cause = OSError(errno.EMFILE, "Too many open files")
    wrapped = SourceError("cannot read a model")
    wrapped.__cause__ = cause
    for error in (cause, wrapped):
        status, body = error_body(error)
        assert (status, body["error"]["code"]) == (503, "too_many_open_files")


def test_the_soft_limit_is_raised_and_no_library_lowers_it_or_fails_on_it():
    """The second call is what importing mlx-lm does."""
    program = """
from resource import *
import resource
from warmlm.api.http.connections import raise_file_limit
from warmlm_engines.worker.file_limit import keep_file_limit
setrlimit(RLIMIT_NOFILE, (256, 3000))
raise_file_limit()
keep_file_limit()
resource.setrlimit(RLIMIT_NOFILE, (2048, 4096))
print(*getrlimit(RLIMIT_NOFILE))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"3000"] * 2
