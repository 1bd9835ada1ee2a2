"""A worker's end of the pipe: commands on standard input, events on standard output."""

import logging
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from warmlm_engines.protocol import FRAME_HEADER, Event, Failed, LoadError, Unsupported, frame


class Pipe:
    def __init__(self) -> None:
        self._output = os.fdopen(os.dup(1), "wb")
        # Whatever a library prints must not land among the frames.
        os.dup2(2, 1)
        self._sending = threading.Lock()

    def receive(self) -> Any:
        """The next command. The pipe ends when the server does, however it dies; so do we."""
        (size,) = FRAME_HEADER.unpack(self._read(FRAME_HEADER.size))
        return pickle.loads(self._read(size))

    def send(self, event: Event) -> None:
        try:
            with self._sending:
                self._output.write(frame(event))
                self._output.flush()
        except BrokenPipeError:
            os._exit(0)

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """After an error the engine's state is unknown, so say why and end the process."""
        try:
            yield
        except (LoadError, OSError) as error:
            self.send(Failed(str(error), isinstance(error, Unsupported)))
            os._exit(1)
        except Exception as error:
            logging.exception("the worker failed")
            self.send(Failed(f"{type(error).__name__}: {error}"))
            os._exit(1)

    @staticmethod
    def _read(size: int) -> bytes:
        data = sys.stdin.buffer.read(size)
        if len(data) < size:
            os._exit(0)
        return data
