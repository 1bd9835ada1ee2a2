"""Which runs share a pass. Its rows are of one length, so shorter drafts are padded."""

from collections.abc import Sequence
from itertools import groupby

from warmlm_engines.backend import Run

# Another pass reads all the weights again, which costs about as much as this many more tokens.
_TOKENS_PER_PASS = 8


def passes(runs: Sequence[Run], *, pads: bool) -> list[list[Run]]:
    """Each has its longest draft first."""
    found = list[list[Run]]()
    by_length = sorted(runs, key=lambda run: -len(run.draft))
    for length, group in groupby(by_length, lambda run: len(run.draft)):
        alike = list(group)
        if pads and found and len(alike) * (len(found[-1][0].draft) - length) <= _TOKENS_PER_PASS:
            found[-1] += alike
        else:
            found.append(alike)
    return found
