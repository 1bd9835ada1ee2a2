"""Telling the owner of keys that clients send and nothing reads, once each."""

import logging
from collections.abc import Iterable
from itertools import islice

_MOST_KEYS, _MOST_AT_ONCE, _LONGEST_KEY = 1_000, 20, 80

_log = logging.getLogger(__name__)


class UnknownKeys:
    def __init__(self) -> None:
        self._named: set[str] = set()

    def name(self, keys: Iterable[str]) -> None:
        cut = dict.fromkeys(key[:_LONGEST_KEY] for key in islice(keys, _MOST_KEYS))
        room = min(_MOST_AT_ONCE, _MOST_KEYS - len(self._named))
        if new := [key for key in cut if key not in self._named][:room]:
            self._named.update(new)
            last = "; no more will be named" if len(self._named) == _MOST_KEYS else ""
            _log.warning("unknown in a request, and ignored: %s%s", ascii(new)[1:-1], last)
