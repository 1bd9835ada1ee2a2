"""A device's list of each row's best logits, which spares the host a search of the whole row.

Penalties, bans and masks mostly just lower scores. If a row's top-k then all still score above the
least logit of its shortlist, no other token can be among them. Any other row has to be searched.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from warmlm_engines.sampling.sampler import Floats, Sampler

# Twice the largest top-k that models recommend, since penalties and masks strike some out.
LENGTH = 128

# Scores with their tokens, best first.
Ranked = list[tuple[float, int]]


def fits_shortlist(sampler: Sampler) -> bool:
    """Whether its next pick is among few tokens, and nothing raises a score."""
    options, offsets = sampler.options, sampler.offsets
    if not (sampler.greedy or 0 < options.top_k < LENGTH) or options.repetition_penalty < 1:
        return False
    return not offsets or bool(np.frombuffer(offsets.values, np.float32).max() <= 0)


@dataclass(frozen=True, slots=True)
class Shortlists:
    """The best tokens of each row and their logits, in no order."""

    tokens: NDArray[np.int32]
    logits: Floats

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.tokens[rows], self.logits[rows])

    def over(self, rows: Floats) -> "Candidates":
        """To be called before the rows' logits are adjusted."""
        places = self.tokens + np.arange(0, rows.size, rows.shape[1])[:, None]
        # Some memories make a pass take its sequences in an order of their own. NaN fails too.
        is_own = (rows.take(places) == self.logits).all(1)
        return Candidates(self.tokens, places, np.where(is_own, self.logits.min(1), np.inf))


@dataclass(frozen=True, slots=True)
class Candidates:
    tokens: NDArray[np.int32]
    places: NDArray[np.int64]
    # What no other token of the row scores above.
    floors: Floats

    def rank(self, rows: Floats, counts: Sequence[int]) -> list[Ranked | None]:
        """So many of each row's best tokens, or None where only a search can tell."""
        scores = rows.take(self.places)
        order = scores.argsort(1)[:, : -max(counts) - 2 : -1]
        order += np.arange(0, scores.size, scores.shape[1])[:, None]
        lists = scores.take(order).tolist(), self.tokens.take(order).tolist(), self.floors.tolist()
        return [
            # A tie at the edge is for the search to break.
            sorted(zip(best[:count], tokens, strict=False), reverse=True)
            if best[count - 1] > max(best[count], floor)
            else None
            for count, best, tokens, floor in zip(counts, *lists, strict=True)
        ]
