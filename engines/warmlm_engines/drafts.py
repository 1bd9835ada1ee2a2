"""How much to draft: as much as pays, by the measured cost of steps with and without drafts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from warmlm_engines.protocol import DRAFT_TOKENS_PER_STEP
from warmlm_engines.request import Request

_DEEPEST = 15
# A step with drafts must promise this much more than a plain one, since the estimates are rough.
_MARGIN = 1.1
_FIRST_PRICE = 0.2
# A plain step's time is measured again after this many steps, as contexts grow.
_STALE_STEPS = 96


@dataclass(slots=True)
class _Price:
    """One more token for every run, as a share of a plain step. Both sums decay."""

    extra_time: float = 0
    extra_tokens: float = 0

    @property
    def value(self) -> float:
        # With little evidence left it drifts back to a hopeful guess, and so gets tried again.
        return max(0.01, (self.extra_time + _FIRST_PRICE) / (self.extra_tokens + 1))

    def decay(self, factor: float) -> None:
        self.extra_time *= factor
        self.extra_tokens *= factor


class Drafts:
    def __init__(self, fixed_depth: int | None) -> None:
        self._fixed = fixed_depth
        self._steps = 0
        self._just_drafted = False
        # By the number of runs: a plain step's seconds, and the step at which that was measured.
        self._plain: dict[int, tuple[float, int]] = {}
        self._prices = defaultdict[int, _Price](_Price)

    def choose(self, most: Mapping[Request, int], room: int) -> dict[Request, Sequence[int]]:
        """Drafts for a step in which these requests run, each with a limit, `room` in all."""
        room, runs = min(room, DRAFT_TOKENS_PER_STEP), len(most)
        if self._fixed is not None:
            depth = min(self._fixed, max(1, room // runs))
            drafts = {r: r.lookup.draft(min(depth, most[r]), 0)[0] for r in list(most)[:room]}
            return {request: draft for request, draft in drafts.items() if draft}
        if self._steps - self._plain.get(runs, (0, -_STALE_STEPS))[1] >= _STALE_STEPS:
            return {}

        price = self._prices[runs.bit_length()].value
        offers = {r: r.lookup.draft(min(_DEEPEST, most[r]), _MARGIN * price) for r in most}
        ranked = [(chance, r) for r, (_, chances) in offers.items() for chance in chances]
        ranked.sort(key=lambda offer: -offer[0])
        # In units of a plain step's tokens and time.
        tokens = time = 1.0
        depths = defaultdict[Request, int](int)
        for chance, request in ranked[:room]:
            if chance / price <= tokens / time:
                break
            tokens, time = tokens + chance / runs, time + price / runs
            depths[request] += 1
        if tokens / time < _MARGIN:
            return {}
        return {request: offers[request][0][:depth] for request, depth in depths.items()}

    def observe(self, runs: int, fed: int, drafted: int, seconds: float) -> None:
        """Time a step in which no prompt was read. `fed` counts its tokens, apart from drafts."""
        self._steps += 1
        price, known = self._prices[runs.bit_length()], self._plain.get(runs)
        price.decay(0.9 if drafted else 0.995)
        if known and (drafted or self._just_drafted):
            # The step after pays too: for a change of shape, or for feeding tokens again.
            price.extra_time += seconds / known[0] - 1
            price.extra_tokens += drafted / runs
        elif fed == runs and not drafted:
            # A hiccup only ever adds time.
            recent = known and self._steps - known[1] < _STALE_STEPS // 2
            plain = known[0] + 0.2 * (min(seconds, 1.5 * known[0]) - known[0]) if known else seconds
            self._plain[runs] = (min(plain, seconds) if not recent else plain, self._steps)
        self._just_drafted = drafted > 0
