"""Sizes and times as people write them."""

import re

_DURATION = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(s|sec|seconds?|m|min|minutes?|h|hours?|)\s*")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def size_text(size: int) -> str:
    for unit, scale, digits in (("GB", 1e9, 2), ("MB", 1e6, 0)):
        if size >= scale:
            return f"{size / scale:.{digits}f} {unit}"
    return f"{size / 1e3:.0f} kB"


def parse_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if match := _DURATION.fullmatch(value.lower()):
        return float(match[1]) * _SECONDS[match[2][:1]]
    raise ValueError(f'{value!r} is not a time such as "90s", "10m" or "2h"')
