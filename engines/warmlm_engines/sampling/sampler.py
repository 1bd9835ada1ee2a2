"""One choice's sampling state.

The order is that of transformers: penalties and bias, temperature, top-k, top-p, min-p.
Top-n-sigma comes before the temperature, and typical-p or XTC put that last, as llama.cpp does.
"""

from array import array
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warmlm_engines.protocol import Sampling
from warmlm_engines.sampling.rules import BANNED, Rule

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

# Below this a temperature means greedy, and dividing by it could overflow.
_COLDEST = 1e-5
_DRAWS_AT_ONCE = 64
# The token of a pick from logits that are not numbers.
NO_TOKEN = -1


@dataclass(frozen=True, slots=True)
class Pick:
    """A token. Log-probabilities are the model's own, before any sampling option."""

    token: int
    logprob: float | None = None
    alternatives: tuple[tuple[int, float], ...] = ()


class Sparse:
    """Numbers for a few tokens, so that a pick need not touch the whole vocabulary for them."""

    def __init__(self) -> None:
        self.tokens, self.values = array("i"), array("f")
        self._places: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, token: int, value: float = 0) -> None:
        if (place := self._places.setdefault(token, len(self.tokens))) == len(self.tokens):
            self.tokens.append(token)
            self.values.append(0)
        self.values[place] += value

    def copy(self) -> "Sparse":
        other = Sparse()
        other.tokens, other.values = self.tokens[:], self.values[:]
        other._places = self._places.copy()
        return other

    def remove(self, token: int) -> None:
        place = self._places.pop(token)
        last, value = self.tokens.pop(), self.values.pop()
        if last != token:
            self.tokens[place], self.values[place], self._places[last] = last, value, place


class Sampler:
    """Holds what a pick depends on besides the logits, in a form that any device can apply.

    Each place in the reply has one draw from the choice's own generator. So a seeded reply does
    not depend on what else is in the batch, on being paused, or on drafts.
    """

    def __init__(
        self,
        options: Sampling,
        width: int,
        prompt: Sequence[int] = (),
        banned: Collection[int] = (),
        choice: int = 0,
        rules: Sequence[Rule] = (),
    ) -> None:
        self.options = options
        self.greedy = options.temperature < _COLDEST or options.top_k == 1
        self._xtc = options.xtc_probability if options.xtc_threshold <= 0.5 else 0
        # Whether the filters come before the temperature. They then apply to a greedy pick too.
        self.filters_first = options.typical_p < 1 or self._xtc > 0
        # Top-n-sigma, or 0 where it could change nothing.
        self.sigmas = max(0, options.top_n_sigma) if self.filters_first or not self.greedy else 0
        seed = None if options.seed is None else [options.seed % 2**64, choice]
        self._random = np.random.default_rng(seed)
        self._draws = deque[float]()
        self._seen, self._window = Counter[int](), deque[int]()
        self._width = width
        self._counts = bool(options.frequency_penalty or options.presence_penalty)
        self._penalizes = self._counts or options.repetition_penalty != 1
        self._rules, self._banned = rules, banned
        # Whether a token changes the picks after it, other than through the model.
        self.remembers = self._penalizes or bool(rules)
        # The tokens that may be picked next, or None for all.
        self.allowed: Mask | None = None

        # Bias, bans, and the frequency and presence penalties so far; and those with the rules'.
        self._lasting = Sparse()
        self._ruled: Sparse | None = None
        for token, offset in (*options.logit_bias, *((token, BANNED) for token in banned)):
            self._lasting.add(token, offset)
        # The repetition penalty divides their logits if positive, and multiplies them if not.
        self.repeated = Sparse()
        if options.penalty_window is None:
            for token in set(prompt) if options.repetition_penalty != 1 else ():
                self.repeated.add(token)
        else:
            for token in prompt[max(0, len(prompt) - options.penalty_window) :]:
                self._remember(token)

    @property
    def offsets(self) -> Sparse:
        """Added to the next logits."""
        if self._rules and self._ruled is None:
            self._ruled = self._with_rules()
        return self._lasting if self._ruled is None else self._ruled

    @property
    def needs_whole_row(self) -> bool:
        """False if the next pick follows from the best raw logits: one if greedy, or else top-k.

        It can change from one token to the next.
        """
        options = self.options
        adjusts = bool(self._lasting or self.repeated or self.remembers) or self.allowed is not None
        adjusts = adjusts or self.filters_first or self.sigmas > 0
        return adjusts or options.top_logprobs is not None or not (self.greedy or options.top_k > 0)

    def draw(self, ahead: int = 0) -> float:
        """For the next token, or a later one. In (0, 1], so that no weightless token is reached."""
        while len(self._draws) <= ahead:
            self._draws.extend((1 - self._random.random(_DRAWS_AT_ONCE)).tolist())
        return self._draws[ahead]

    def toss_for_xtc(self, draw: float) -> tuple[bool, float]:
        """Whether XTC applies, and a draw that is independent of that. So a place needs but one."""
        if draw <= self._xtc:
            return True, draw / self._xtc
        return False, (draw - self._xtc) / (1 - self._xtc)

    def restrict(self, allowed: Mask | None) -> None:
        if allowed is not None and len(allowed) < self._width:
            allowed = np.pad(allowed, (0, self._width - len(allowed)))
        self.allowed, self._ruled = allowed, None

    def accept(self, token: int) -> None:
        self.draw()
        self._draws.popleft()
        self._remember(token)
        self._ruled = None
        for rule in self._rules:
            rule.accept(token)

    def _with_rules(self) -> Sparse:
        """Their bans give way to a mask that allows nothing else."""
        offsets = [each for rule in self._rules for each in rule.offsets().items()]
        if self.allowed is not None and offsets:
            banned = list({*self._banned, *(token for token, value in offsets if value == BANNED)})
            if np.count_nonzero(self.allowed[banned]) == np.count_nonzero(self.allowed):
                offsets = [(token, value) for token, value in offsets if value != BANNED]
        ruled = self._lasting.copy()
        for token, value in offsets:
            ruled.add(token, value)
        return ruled

    def _remember(self, token: int) -> None:
        if not self._penalizes:
            return
        self._count(token, 1)
        if (size := self.options.penalty_window) is not None:
            self._window.append(token)
            if len(self._window) > size:
                self._count(self._window.popleft(), -1)

    def _count(self, token: int, step: int) -> None:
        options, before = self.options, self._seen[token]
        self._seen[token] += step
        presence = (before + step > 0) - (before > 0)
        if self._counts:
            penalty = step * options.frequency_penalty + presence * options.presence_penalty
            self._lasting.add(token, -penalty)
        if presence and options.repetition_penalty != 1:
            (self.repeated.add if presence > 0 else self.repeated.remove)(token)
