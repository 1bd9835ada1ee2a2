"""What a source of drafts implements. `worker/generator.py` makes the one that a model uses."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import mul
from typing import Protocol
from weakref import WeakKeyDictionary

from warmlm_engines.backend import Run
from warmlm_engines.protocol import DRAFT_TOKENS_PER_STEP
from warmlm_engines.request import Request

# It counts as this many tries. Real ones fade at every step, so an idle drafter is tried again.
_FIRST_RATE, _GUESS_WEIGHT, _KEPT = 0.75, 12, 0.998
_OFFSET_RATE, _OFFSET_DRIFT = 0.02, 0.01


class Drafter(Protocol):
    def acceptance(self, request: Request, run: Run, most: int, least: float) -> Sequence[float]:
        """For each token that it could draft, how likely it and all before it are accepted."""

    def draft(
        self, depths: Mapping[Request, int], runs: Mapping[Request, Run]
    ) -> dict[Request, Sequence[int]]: ...

    def learn(self, request: Request, drafted: int, accepted: int) -> None: ...


class CostlyDrafter:
    """A draft has to be paid for before it is seen, so it is judged by earlier ones.

    Each place in a draft has a rate of its own, which all requests share. A request has how far
    its own drafts have lately been from those.
    """

    def __init__(self) -> None:
        self._tried = [0.0] * DRAFT_TOKENS_PER_STEP
        self._right = [0.0] * DRAFT_TOKENS_PER_STEP
        self._unused = 0
        self._offsets = WeakKeyDictionary[Request, float]()

    def acceptance(self, request: Request, run: Run, most: int, least: float) -> Sequence[float]:
        self._unused += 1
        self._offsets[request] = self._offsets.get(request, 0) * (1 - _OFFSET_DRIFT)
        return [p for p in self.probabilities(request, most) if p >= least]

    def probabilities(self, request: Request, most: int) -> list[float]:
        offset = self._offsets.get(request, 0)
        rates = (min(max(rate + offset, 0), 1) for rate in self._rates(most))
        return list(accumulate(rates, mul))

    def learn(self, request: Request, drafted: int, accepted: int) -> None:
        kept, self._unused = _KEPT**self._unused, 0
        self._tried = [kept * count for count in self._tried]
        self._right = [kept * count for count in self._right]
        for place, rate in enumerate(self._rates(min(drafted, accepted + 1))):
            is_right, offset = place < accepted, self._offsets.get(request, 0)
            self._offsets[request] = offset + _OFFSET_RATE * (is_right - rate - offset)
            self._tried[place] += 1
            self._right[place] += is_right

    def _rates(self, most: int) -> list[float]:
        """A place that was seldom reached is taken to be like the one before."""
        kept, rate, rates = _KEPT**self._unused, _FIRST_RATE, []
        for tried, right in zip(self._tried[:most], self._right, strict=False):
            rate = (kept * right + _GUESS_WEIGHT * rate) / (kept * tried + _GUESS_WEIGHT)
            rates.append(rate)
        return rates
