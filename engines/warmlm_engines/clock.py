"""The time of a pass, shared out among its sections."""

import time
from collections import defaultdict


class Clock:
    def __init__(self) -> None:
        self.is_running = False
        self.sections = defaultdict[tuple[int | None, str], float](float)
        self._last = 0.0

    def start(self) -> None:
        self.sections = defaultdict(float)
        self.is_running, self._last = True, time.perf_counter()

    def charge(self, layer: int | None, section: str) -> None:
        """Put the time since the last call down to a section."""
        now = time.perf_counter()
        self.sections[layer, section] += now - self._last
        self._last = now

    def excuse(self, seconds: float) -> None:
        """Leave out time that went on the measuring itself."""
        self._last += seconds
