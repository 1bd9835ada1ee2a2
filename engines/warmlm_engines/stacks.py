"""Threads with room for native code that recurses as deeply as its input says.

llama.cpp does so for an unbroken run of characters, and llguidance for a chain of rules or of
references. Running out of stack there ends the process.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")

_STACK_BYTES = 512 * 2**20
# In characters. No text of this length takes much of an ordinary stack.
_SHORT = 2_048
# The size for new threads is the whole process's.
_SIZING = threading.Lock()


def start_deep_thread(run: Callable[[], object]) -> None:
    with _SIZING:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=run, daemon=True).start()
        finally:
            threading.stack_size(usual)


def on_deep_stack(read: Callable[[str], Result], text: str) -> Result:
    if len(text) <= _SHORT:
        return read(text)
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(read(text))
        except BaseException as error:
            future.set_exception(error)

    start_deep_thread(run)
    return future.result()
