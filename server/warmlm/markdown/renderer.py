"""The server's end of the renderer's process.

A thread would not do: a regular expression holds the GIL until it ends, and would stall every
stream. The process starts with the first text, and ends when its pipe closes.
"""

import asyncio
import json
import sys
from contextlib import suppress
from subprocess import PIPE, Popen

from warmlm.errors import WarmlmError


class Renderer:
    def __init__(self) -> None:
        self._process: Popen[bytes] | None = None
        self._turn = asyncio.Lock()

    async def render(self, text: str) -> bytes:
        """Its blocks, as JSON."""
        # If the caller is cancelled, its answer must still be taken out of the pipe.
        if not (answer := await asyncio.shield(self._in_turn(text))).endswith(b"\n"):
            raise WarmlmError("The process that renders Markdown has ended; see the server's log.")
        return answer

    async def _in_turn(self, text: str) -> bytes:
        async with self._turn:
            return await asyncio.to_thread(self._exchange, text)

    def _exchange(self, text: str) -> bytes:
        if self._process is None or self._process.poll() is not None:
            command = (sys.executable, "-P", "-m", "warmlm.markdown")
            self._process = Popen(command, stdin=PIPE, stdout=PIPE, start_new_session=True)
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(text).encode() + b"\n")
            self._process.stdin.flush()
        return self._process.stdout.readline()
