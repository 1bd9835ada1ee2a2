"""A step of the installation: a command, with its output in the log and a line of progress."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from warmlm_engines.llamacpp.install import InstallError

# As Ninja and Make count their work.
_COUNT = re.compile(rb"\s*\[(?:(\d+)/(\d+)| *(\d+)%)\] ")
_BAR_WIDTH = 24
# Where a line cannot be redrawn, this long passes between two.
_LINE_SECONDS = 15


def say(text: str) -> None:
    print(f"warmlm: {text}", file=sys.stderr, flush=True)


@dataclass(frozen=True, slots=True)
class Workshop:
    folder: Path
    # It is locked, and a command holds the lock too, in case that outlives us.
    log: BinaryIO

    def run(self, title: str, command: Sequence[str], variables: Mapping[str, str] = {}) -> bool:
        progress = _Progress(title)
        self.log.write(f"\n== {title}\n".encode())
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **variables},
            pass_fds=[self.log.fileno()],
        ) as process:
            try:
                for line in process.stdout or ():
                    self.log.write(line)
                    progress.read(line)
            finally:
                progress.end()
        return process.returncode == 0

    def pip(self, title: str, *arguments: str, variables: Mapping[str, str] = {}) -> bool:
        options = ["--no-deps", "--no-input", "--disable-pip-version-check"]
        return self.run(title, [sys.executable, "-P", "-m", "pip", *arguments, *options], variables)

    def failure(self, what: str, advice: str = "") -> InstallError:
        lines = Path(self.log.name).read_text(errors="replace").rpartition("\n== ")[2].splitlines()
        cause = next((line for line in lines if re.search(r"(?i)\berror( at .*)?:", line)), "")
        cause = f" ({cause.strip()[-200:]})" if cause else ""
        return InstallError(f"{what}{cause}; see {self.log.name}{advice}")


class _Progress:
    def __init__(self, title: str) -> None:
        self._title, self._bar, self._began = title, "", time.monotonic()
        self._redraws, self._ended = sys.stderr.isatty(), threading.Event()
        self._draw()
        self._clock = threading.Thread(target=self._tick, daemon=True)
        self._clock.start()

    def read(self, line: bytes) -> None:
        if count := _COUNT.match(line):
            done, total = (int(count[3]), 100) if count[3] else (int(count[1]), int(count[2]))
            filled = "#" * (_BAR_WIDTH * done // max(1, total))
            self._bar = f" [{filled:{_BAR_WIDTH}}] {done}/{total}"

    def end(self) -> None:
        self._ended.set()
        self._clock.join()
        if self._redraws or self._bar:
            self._draw(last=True)

    def _tick(self) -> None:
        while not self._ended.wait(0.5 if self._redraws else _LINE_SECONDS):
            self._draw()

    def _draw(self, *, last: bool = False) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        start, end = ("\r", "\x1b[K" + "\n" * last) if self._redraws else ("", "\n")
        text = f"{start}warmlm: {self._title}{self._bar} {minutes}:{seconds:02}"
        print(text, end=end, file=sys.stderr, flush=True)
