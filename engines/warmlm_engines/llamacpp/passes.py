"""A forward pass: starting it, and picking tokens from its logits."""

import ctypes
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby

import llama_cpp
import numpy as np

from warmlm_engines.backend import Run
from warmlm_engines.llamacpp.shortlister import Shortlister
from warmlm_engines.llamacpp.vision.positions import Positions
from warmlm_engines.sampling import Floats, Pick, Sampler
from warmlm_engines.sampling.picking import pick_rows
from warmlm_engines.sampling.shortlists import Shortlists, fits_shortlist

_ROWS_PER_THREAD = 6


class Passes:
    def __init__(
        self,
        context: llama_cpp.llama_context_p,
        positions: Positions,
        step_tokens: int,
        width: int,
        threads: int,
        shortlister: Shortlister | None,
    ) -> None:
        self._context, self._width, self._threads = context, width, threads
        self._positions, self._shortlister = positions, shortlister
        self._batch = llama_cpp.llama_batch_init(step_tokens, 0, 1)
        self._pickers = ThreadPoolExecutor(threads)
        # For the last pass: where each slot's logits begin, and how many rows there are.
        self._first_rows: dict[int, int] = {}
        self._rows = 0
        self._shortlists: Shortlists | None = None

    def start(self, runs: Sequence[Run]) -> int:
        """Returns llama.cpp's error code. A GPU works on after that."""
        batch, tokens, positions = self._batch, self._batch.token, self._batch.pos
        counts, slots, wanted = batch.n_seq_id, batch.seq_id, batch.logits
        self._first_rows, self._rows, self._shortlists, place = {}, 0, None, 0
        for run in runs:
            first = self._positions.of(run.slot, run.start)
            for position, token in enumerate((*run.tokens, *run.draft), first):
                tokens[place], positions[place], wanted[place] = token, position, False
                counts[place], slots[place][0] = 1, run.slot
                place += 1
            if run.sampler:
                for output in range(place - len(run.draft) - 1, place):
                    wanted[output] = True
                self._first_rows[run.slot] = self._rows
                self._rows += 1 + len(run.draft)
        batch.n_tokens = place
        return int(llama_cpp.llama_decode(self._context, batch))

    def picks(self, runs: Sequence[Run]) -> dict[int, Pick]:
        """For runs of the last pass, once it has ended."""
        rows = {run.slot: self._first_rows[run.slot] for run in runs if run.sampler}
        if not rows:
            # The scheduler paces prompts by how long a step takes.
            llama_cpp.llama_synchronize(self._context)
            return {}
        samplers = {rows[run.slot]: run.sampler for run in runs if run.sampler}
        picks = self._pick(samplers)
        return {slot: picks[row] for slot, row in rows.items()}

    def pick_after(self, run: Run, drafted: int) -> Pick:
        assert run.sampler
        row = self._first_rows[run.slot] + drafted
        return self._pick({row: run.sampler})[row]

    def _pick(self, samplers: Mapping[int, Sampler]) -> dict[int, Pick]:
        """By row. What needs no logits comes first, while a GPU is still at work."""
        lister = self._shortlister
        short = [row for row, own in samplers.items() if fits_shortlist(own)] if lister else []
        logits = self._logits()
        if lister and short and not self._shortlists:
            self._shortlists = lister.read(logits)
        lists = self._shortlists
        picks = _pick_neighbours(logits, samplers, short, lists) if lists else {}
        rest = {row: own for row, own in samplers.items() if row not in picks}
        return picks | self._search(logits, rest) if rest else picks

    def _search(self, logits: Floats, samplers: Mapping[int, Sampler]) -> dict[int, Pick]:
        # Only a pick without top-k spends long enough outside the GIL to gain from threads.
        heavy = sum(not own.greedy and own.options.top_k <= 0 for own in samplers.values())
        rows, pick = list(samplers), partial(_pick_neighbours, logits, samplers)
        if (parts := min(self._threads, heavy // _ROWS_PER_THREAD)) < 2:
            return pick(rows)
        shares = [rows[len(rows) * n // parts : len(rows) * (n + 1) // parts] for n in range(parts)]
        later = self._pickers.map(pick, shares[1:])
        return pick(shares[0]) | {row: each for part in later for row, each in part.items()}

    def _logits(self) -> Floats:
        address = ctypes.addressof(llama_cpp.llama_get_logits(self._context).contents)
        memory = (ctypes.c_float * (self._rows * self._width)).from_address(address)
        return np.ndarray((self._rows, self._width), np.float32, memoryview(memory))


def _pick_neighbours(
    logits: Floats,
    samplers: Mapping[int, Sampler],
    rows: Sequence[int],
    shortlists: Shortlists | None = None,
) -> dict[int, Pick]:
    """Rows that lie side by side are picked from together."""
    picks: list[Pick] = []
    for _, numbered in groupby(enumerate(rows), lambda pair: pair[1] - pair[0]):
        together = [row for _, row in numbered]
        span, own = slice(together[0], together[-1] + 1), [samplers[row] for row in together]
        picks += pick_rows(logits[span], own, shortlists[span] if shortlists else None)
    return dict(zip(rows, picks, strict=True))
