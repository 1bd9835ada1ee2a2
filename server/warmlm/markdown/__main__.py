"""The renderer's process. Each line in is a text, and each line out its blocks, both as JSON."""

import json
import os
import signal
import sys
from contextlib import suppress

from warmlm.markdown import Node
from warmlm.markdown.blocks import blocks, plain

# For each attempt. Some lexers' patterns take exponential time on some code.
_CPU_SECONDS = 2.0


class _TooSlow(BaseException):
    """Not an `Exception`, lest a library catch it."""


def _interrupt(*_: object) -> None:
    raise _TooSlow


def _best(text: str) -> list[tuple[int, Node]]:
    for decorated in (True, False):
        with suppress(_TooSlow, Exception):
            signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
            try:
                return blocks(text, decorated=decorated)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return plain(text)


def main() -> None:
    signal.signal(signal.SIGVTALRM, _interrupt)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # The model's threads come first.
    os.nice(5)
    for line in sys.stdin.buffer:
        print(json.dumps(_best(json.loads(line)), separators=(",", ":")), flush=True)


if __name__ == "__main__":
    main()
