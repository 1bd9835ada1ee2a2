"""The name that was probably meant."""

import difflib
import re
from collections.abc import Iterable
from contextlib import suppress

from warmlm.store.inventory import find_everything

# A request may name a model in megabytes.
_LONGEST = 512


def suggestion(text: str, names: Iterable[str]) -> str:
    """The end of a sentence, or nothing. A name is often typed without its owner or its tag."""
    spellings: dict[str, str] = {}
    for name in names:
        short = re.sub(r"^(?:ollama|lmstudio):", "", name.rpartition("/")[2])
        for spelling in (name, short, short.partition(":")[0]):
            spellings.setdefault(spelling.lower(), name)
    close = difflib.get_close_matches(text[:_LONGEST].lower(), spellings, 1, 0.7)
    meant = spellings[close[0]] if close else None
    return f"; did you mean {meant}?" if meant and meant != text else ""


def suggestion_from_disk(text: str) -> str:
    with suppress(OSError):
        return suggestion(text, (f.name for f in find_everything() if f.place != "converted"))
    return ""
