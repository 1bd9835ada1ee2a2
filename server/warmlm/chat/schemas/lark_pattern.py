"""A Lark grammar as a regular expression, which a schema's `pattern` enforces in any notation."""

import json
import re
from collections.abc import Mapping

from warmlm.chat.syntax.patterns import escape

_LONGEST = 20_000
_DEFINITION = re.compile(r"[?!]?([A-Za-z_]\w*)(?:\.-?\d+)?\s*:(.*)")
_IMPORT = re.compile(r"%import\s+common\.(\w+)")
_TOKEN = re.compile(
    r"""\s*(?:(?P<comment>//.*|->\s*\w+) | (?P<text>"(?:[^"\\]|\\.)*")(?!\w)
    | /(?P<regex>(?:[^/\\]|\\.)+)/(?P<flags>[is]*) | (?P<name>[A-Za-z_]\w*) | (?P<mark>\S))""",
    re.VERBOSE,
)
_MARKS = {"(": "(?:", "[": "(?:", "]": ")?", **{mark: mark for mark in ")|?*+"}}
# The simpler terminals of Lark's library.
_COMMON = {
    "LF": r"\n",
    "CR": r"\r",
    "NEWLINE": r"(?:\r?\n)+",
    "WS": r"[ \t\f\r\n]+",
    "WS_INLINE": r"[ \t]+",
    "DIGIT": "[0-9]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "LETTER": "[A-Za-z]",
    "WORD": "[A-Za-z]+",
    "CNAME": "[A-Za-z_][A-Za-z0-9_]*",
}


def lark_pattern(grammar: str) -> str | None:
    """None if a rule refers to itself, or the grammar has more of Lark than is known here."""
    bodies: dict[str, str] = {}
    known: dict[str, str] = {}
    for line in map(str.strip, grammar.splitlines()):
        if (imported := _IMPORT.fullmatch(line)) and imported[1] in _COMMON:
            known[imported[1]] = _COMMON[imported[1]]
        elif definition := _DEFINITION.fullmatch(line):
            bodies[definition[1]] = definition[2]
        elif line.startswith("|") and bodies:
            bodies[next(reversed(bodies))] += f"\n{line}"
        elif line and not line.startswith("//"):
            return None
    try:
        return _expand("start", bodies, known)
    except (KeyError, ValueError, RecursionError):
        return None


def _expand(name: str, bodies: Mapping[str, str], known: dict[str, str]) -> str:
    if name not in known:
        parts, size, depth = [], 0, 0
        for token in _TOKEN.finditer(bodies[name]):
            if token["name"]:
                parts.append(f"(?:{_expand(token['name'], bodies, known)})")
            elif token["text"]:
                parts.append(f"(?:{escape(json.loads(token['text']))})")
            elif token["regex"]:
                parts.append(f"(?{token['flags']}:{token['regex']})")
            else:
                parts.append("" if token["comment"] else _MARKS[token["mark"]])
            depth += (token["mark"] in ("(", "[")) - (token["mark"] in (")", "]"))
            if depth < 0:
                raise ValueError("a bracket is closed and never opened")
            if (size := size + len(parts[-1])) > _LONGEST:
                raise ValueError("the expression is too long")
        known[name] = "".join(parts)
    return known[name]
