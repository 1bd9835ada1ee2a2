"""What steps cost: a plain one in seconds, and one with drafts as a multiple of that.

Each number of drafted tokens has its own cost, because no line fits them all: a block drafter costs
the same at any depth, and kernels work in tiles.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from warmlm_engines.backend import Run
from warmlm_engines.protocol import DRAFT_TOKENS_PER_STEP

# One more token for every run, as a share of a plain step, before anything is measured.
_FIRST_PRICE = 0.2
# A token beyond those that were measured, as a share of their average. Part of that was fixed.
_FURTHER_PRICE = 0.75
# A hiccup only ever adds time, so a step counts as no more than this many times what was expected.
_HICCUP, _HICCUP_WEIGHT = 1.5, 0.25
_NEIGHBOUR_WEIGHT = 0.25
_REMEMBERED_STEPS = 16
# A cost with less evidence may be that of compiling a kernel, or of a busy moment.
_TRUSTED_STEPS = 2.5
# In steps: when such costs are first forgotten, and the longest that they are ever kept.
_FIRST_PATIENCE, _LONGEST_PATIENCE = 500, 4000
# The share that is taken off a draft's cost after one measurement, so that it is tried again.
_HOPE = 0.2
_FRESH_STEPS = 128
_HOPED_AFRESH_EVERY = 32


@dataclass(slots=True)
class _Plain:
    seconds: float
    step: int | None = None


class PlainSteps:
    """Their seconds, by the number of runs and the rough length of their contexts."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], _Plain] = {}

    def seconds(self, runs: Collection[Run], step: int) -> float | None:
        """None if it should be measured, or measured again."""
        known = self._known.get(_shape(runs))
        if known is None or known.step is None or step - known.step > _FRESH_STEPS:
            return None
        return known.seconds

    def observe(self, runs: Collection[Run], seconds: float, step: int) -> None:
        known = self._known.get(_shape(runs))
        if known is None:
            # The first step of a shape may compile kernels, so it is not trusted alone.
            self._known[_shape(runs)] = _Plain(seconds)
            return
        if self.seconds(runs, step) is None and seconds < known.seconds / _HICCUP:
            known.seconds = seconds
        known.seconds += 0.3 * (min(seconds, _HICCUP * known.seconds) - known.seconds)
        known.step = step


def _shape(runs: Collection[Run]) -> tuple[int, int]:
    return len(runs), int(2 * math.log2(1024 + sum(run.start for run in runs)))


class DraftCosts:
    """One drafter's steps at one size of batch, by how many tokens are drafted in all."""

    def __init__(self, runs: int, half_life: int) -> None:
        """Evidence fades over `half_life` steps, so that what did not pay is tried again."""
        self._sizes = np.arange(DRAFT_TOKENS_PER_STEP + 1)
        self._half_life = half_life
        self._first_price = _FIRST_PRICE / runs
        self._costs = 1 + self._first_price * self._sizes
        scale = np.log(self._sizes + runs)
        apart = np.abs(scale[:, None] - scale)
        # How much a measurement of one size says about another.
        self._likeness = np.where(apart, _NEIGHBOUR_WEIGHT * np.exp(-2 * apart), 1)
        self._evidence = np.zeros(len(self._sizes))
        self._step = 0
        self._was_slow = False
        self._patience, self._waited = _FIRST_PATIENCE, 0
        self._hoped: list[float] = []

    def hoped(self, step: int) -> list[float]:
        """The least that each may well cost. The less it was measured, the lower that is."""
        if not self._hoped or step - self._step >= _HOPED_AFRESH_EVERY:
            self._age(step - self._step)
            doubt = _HOPE / np.sqrt(self._likeness @ self._evidence + 0.5)
            self._hoped = (self._costs - doubt * np.maximum(self._costs - 1, 0)).tolist()
            self._step = step
        return self._hoped

    def observe(self, drafted: int, cost: float) -> None:
        expected = self._costs[drafted]
        is_slow, weight = cost > _HICCUP * expected, 1.0
        # Two in a row are no hiccup, but a cost that is well known still moves only so fast.
        if is_slow and not self._was_slow:
            cost, weight = _HICCUP * expected, _HICCUP_WEIGHT
        elif is_slow and self._evidence[drafted] >= _TRUSTED_STEPS:
            cost = _HICCUP * expected
        self._was_slow = is_slow
        evidence = min(self._evidence[drafted] + weight, _REMEMBERED_STEPS)
        self._costs[drafted] += (cost - expected) * weight / evidence
        self._evidence[drafted] = evidence
        self._fill_in()

    def _age(self, steps: int) -> None:
        if not self._evidence.any():
            return
        self._evidence *= 0.5 ** (steps / self._half_life)
        self._waited += steps
        if self._waited >= self._patience:
            self._patience, self._waited = min(2 * self._patience, _LONGEST_PATIENCE), 0
            self._evidence[self._evidence < _TRUSTED_STEPS] = 0
            self._fill_in()

    def _fill_in(self) -> None:
        """The others lie between their measured neighbours, or go on from the last."""
        measured = [0, *np.flatnonzero(self._evidence)]
        last = measured[-1]
        price = max(0, self._costs[last] - 1) / last * _FURTHER_PRICE if last else self._first_price
        between = np.interp(self._sizes, measured, self._costs[measured])
        self._costs = between + price * np.maximum(self._sizes - last, 0)
        self._hoped = []
