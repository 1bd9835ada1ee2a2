"""How much to draft: whatever promises the most tokens a second, which may be nothing."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from warmlm_engines.backend import Run
from warmlm_engines.protocol import DRAFT_TOKENS_PER_STEP
from warmlm_engines.request import Request
from warmlm_engines.speculative.drafter import CostlyDrafter, Drafter
from warmlm_engines.speculative.spelling import SpellingDrafter
from warmlm_engines.speculative.step_costs import DraftCosts, PlainSteps

_DEEPEST = 15
_LEAST_PROBABILITY = 0.02
# A step with drafts must promise this much more than a plain one, since its cost is a hopeful one.
_MARGIN = 1.03
# In steps. Trying a costly drafter again costs more, since it may have to catch up first.
_HALF_LIFE, _COSTLY_HALF_LIFE = 400, 2000


@dataclass(frozen=True, slots=True)
class _Plan:
    # Over plain steps.
    speed: float
    drafter: Drafter
    depths: Mapping[Request, int]


@dataclass(frozen=True, slots=True)
class _Measured:
    costs: DraftCosts
    drafted: int
    cost: float


class DraftPlanner:
    """A step's drafts all come from one drafter."""

    def __init__(self, fixed_depth: int | None, other: Drafter | None) -> None:
        self._fixed = fixed_depth
        # A fixed depth is for the drafter that was asked for.
        free = [] if other and fixed_depth else [SpellingDrafter()]
        self._drafters: list[Drafter] = [*free, *filter(None, [other])]
        self._latest = self._drafters[0]
        self._step = 0
        self._plain = PlainSteps()
        self._draft_costs: dict[tuple[Drafter, int], DraftCosts] = {}
        self._last_draft: _Measured | None = None

    def choose(
        self, runs: Mapping[Request, Run], most: Mapping[Request, int], room: int, *, evenly: bool
    ) -> dict[Request, Sequence[int]]:
        """Drafts for a step in which these requests run, each with a limit, `room` in all."""
        room = min(room, DRAFT_TOKENS_PER_STEP)
        if self._fixed:
            depths = self._fixed_depths(self._fixed, runs, most, room, evenly=evenly)
        elif self._plain.seconds(runs.values(), self._step):
            plans = [self._plan(d, runs, most, room, evenly=evenly) for d in self._drafters]
            best = max(plans, key=lambda plan: plan.speed)
            self._latest, depths = best.drafter, best.depths
        else:
            return {}
        drafts = self._latest.draft(depths, runs) if depths else {}
        lengths = {len(drafts.get(request, ())) for request in runs}
        return {} if evenly and len(lengths) > 1 else drafts

    def may_pay(self, drafter: Drafter, runs: int, probabilities: Sequence[float]) -> bool:
        """Whether it would be asked, if it offered these for every run."""
        if self._fixed:
            return True
        offers = [p for p in probabilities for _ in range(runs)][:DRAFT_TOKENS_PER_STEP]
        return max(self._speeds(drafter, runs, offers)) >= _MARGIN

    def learn(self, request: Request, drafted: int, accepted: int) -> None:
        self._latest.learn(request, drafted, accepted)

    def observe(self, runs: Collection[Run], seconds: float) -> None:
        """Time a step with no prefill."""
        if self._fixed or not runs:
            return
        plain, drafted = self._plain.seconds(runs, self._step), sum(len(r.draft) for r in runs)
        last, self._last_draft = self._last_draft, None
        if last:
            # A plain step after a draft pays for it too: a change of shape, or tokens fed again.
            after = seconds / plain - 1 if plain and not drafted else 0
            last.costs.observe(last.drafted, last.cost + after)
        if drafted and plain:
            costs = self._costs(self._latest, len(runs))
            self._last_draft = _Measured(costs, drafted, seconds / plain)
        elif not drafted and not last and all(len(run.tokens) == 1 for run in runs):
            self._plain.observe(runs, seconds, self._step)
        self._step += 1

    def _fixed_depths(
        self,
        depth: int,
        runs: Mapping[Request, Run],
        most: Mapping[Request, int],
        room: int,
        *,
        evenly: bool,
    ) -> Mapping[Request, int]:
        depth = min(depth, max(1, room // len(runs)))
        depths = {
            request: len(self._latest.acceptance(request, run, min(depth, most[request]), 0))
            for request, run in list(runs.items())[:room]
        }
        if evenly:
            depths = dict.fromkeys(runs, min(depths.get(request, 0) for request in runs))
        return {request: depth for request, depth in depths.items() if depth}

    def _plan(
        self,
        drafter: Drafter,
        runs: Mapping[Request, Run],
        most: Mapping[Request, int],
        room: int,
        *,
        evenly: bool,
    ) -> _Plan:
        offered = {
            r: drafter.acceptance(r, run, min(_DEEPEST, most[r]), _LEAST_PROBABILITY)
            for r, run in runs.items()
        }
        if evenly:
            depth = min(map(len, offered.values()))
            offers = [(offered[r][place], r) for place in range(depth) for r in runs]
        else:
            offers = [(probability, r) for r in runs for probability in offered[r]]
            offers.sort(key=lambda offer: -offer[0])
        if not offers[:room]:
            return _Plan(1, drafter, {})
        speeds = self._speeds(drafter, len(runs), [p for p, _ in offers[:room]])
        size = max(range(0, len(speeds), len(runs) if evenly else 1), key=speeds.__getitem__)
        if speeds[size] < _MARGIN:
            return _Plan(1, drafter, {})
        return _Plan(speeds[size], drafter, Counter(request for _, request in offers[:size]))

    def _speeds(self, drafter: Drafter, runs: int, offers: Sequence[float]) -> list[float]:
        """With none of the offers, with the first, with the first two, and so on."""
        costs = self._costs(drafter, runs).hoped(self._step)
        made = accumulate(offers, initial=float(runs))
        return [tokens / runs / cost for tokens, cost in zip(made, costs, strict=False)]

    def _costs(self, drafter: Drafter, runs: int) -> DraftCosts:
        key = drafter, runs.bit_length()
        if key not in self._draft_costs:
            half_life = _COSTLY_HALF_LIFE if isinstance(drafter, CostlyDrafter) else _HALF_LIFE
            self._draft_costs[key] = DraftCosts(runs, half_life)
        return self._draft_costs[key]
