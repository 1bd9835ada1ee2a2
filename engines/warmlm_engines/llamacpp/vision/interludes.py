"""Other work on the same thread, between the nodes of a projector's graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle

import llama_cpp

# Each stop waits for the device, and a layer has about thirty nodes.
_NODES = 4


class Interludes:
    """The model's context has a scheduler and backends of its own, so it may run in between."""

    def __init__(self) -> None:
        self.callback = llama_cpp.ggml_backend_sched_eval_callback(self._visit)
        self._meanwhile: Callable[[], None] | None = None
        self._failure: Exception | None = None
        self._nodes = cycle(range(_NODES))

    @contextmanager
    def of(self, meanwhile: Callable[[], None] | None) -> Iterator[None]:
        self._meanwhile = meanwhile
        yield
        self._meanwhile = None
        if self._failure:
            raise self._failure

    def _visit(self, _tensor: int, asks: bool, _: object) -> bool:
        """llama.cpp asks of each node whether to stop after it, and there whether to go on."""
        if self._meanwhile is None:
            return not asks
        if asks:
            return not next(self._nodes)
        try:
            self._meanwhile()
        except Exception as error:
            # ctypes would only print it.
            self._failure, self._meanwhile = error, None
        return True
