"""Keywords that ask for so long a text that llguidance would take minutes and gigabytes over it."""

import re
from typing import Any

from warmlm import limits

_PART = re.compile(
    r"""(?sx) \{\s*0*(?P<least>\d+)\s*(?:,[\s\d]*)?\} | (?P<open>\((?:\?[\w-]*+:)?) | (?P<mark>[|)])
    | (?P<idle>[\s*+?^$]) | \[(?:\\.|[^\]\\])*+\]? | \\[pPxu]\{\w*\} | \\?."""
)


def asks_too_much(keyword: str, value: Any) -> bool:
    """`value` is well formed."""
    match keyword:
        case "minLength":
            return bool(value > limits.LEAST_LENGTH)
        case "pattern":
            return _is_too_long(value)
        case "patternProperties":
            return any(map(_is_too_long, value))
    return False


def _is_too_long(pattern: str) -> bool:
    """Whether its counts make a part of it, once begun, go on for too long."""
    # For each open group, the length of each alternative; and that of what a count would repeat.
    groups, last = [[0]], 0
    for part in _PART.finditer(pattern):
        if part["open"]:
            groups.append([0])
        elif part["mark"] == "|":
            groups[-1].append(0)
        elif part["least"]:
            more = last * max(0, int(part["least"][:20]) - 1)
            groups[-1][-1], last = groups[-1][-1] + more, last + more
        elif not part["idle"]:
            last = max(groups.pop()) if part["mark"] and len(groups) > 1 else 1
            groups[-1][-1] += last
        if groups[-1][-1] > limits.LEAST_LENGTH:
            return True
    return False
