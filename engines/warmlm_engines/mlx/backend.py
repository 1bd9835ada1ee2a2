"""An mlx-lm model under our step loop.

A step prefills each chunk in a pass of its own, without logits, and then gives the last token
of every run that wants a pick, with its draft, to a batched pass.
Before the picks are read back, the pass that feeds them is already on the device, so that it works
while Python does.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from itertools import islice
from operator import is_
from pathlib import Path
from typing import Any, cast

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, KVCache, make_prompt_cache

from warmlm_engines.backend import Checkpoint, Run, Traits
from warmlm_engines.lora.factors import Factors
from warmlm_engines.mlx.attention import install_row_attention
from warmlm_engines.mlx.batch import Batch, has_known_caches
from warmlm_engines.mlx.device import memory_use
from warmlm_engines.mlx.experts.layers import tracing
from warmlm_engines.mlx.followers.opening import open_follower
from warmlm_engines.mlx.kv_format import choose_codecs, fingerprint
from warmlm_engines.mlx.lora import BatchedLora
from warmlm_engines.mlx.passes import passes
from warmlm_engines.mlx.recurrence import Recorder
from warmlm_engines.mlx.row import Lookahead, Row
from warmlm_engines.mlx.sampling import LazyPicks
from warmlm_engines.mlx.state_files import SavedRow, filled, read_caches, save_caches
from warmlm_engines.mlx.vision.projector import Projector
from warmlm_engines.pictures import Layout
from warmlm_engines.protocol import LoadError, MemoryUse, ModelSpec, Picture
from warmlm_engines.sampling import Pick

# For a lone run this short, logits that nobody reads cost less than a second pass.
_FEW_TOKENS = 16

_log = logging.getLogger(__name__)


class MlxBackend:
    def __init__(self, model: Any, spec: ModelSpec) -> None:
        install_row_attention()
        self._model = model
        self._adapters = BatchedLora(model)
        # That of the last batched pass, kept for as long as nothing else touches its rows.
        self._batch = Batch([])
        self._codecs = choose_codecs(model, spec)
        probe = self._new_row()
        try:
            width = self._trace().shape[-1]
        except AttributeError as error:
            if not self._codecs:
                raise
            raise LoadError(
                "this architecture reads its cache itself; leave kv_cache out"
            ) from error
        self._looks_ahead = has_known_caches(probe)
        self._batches = self._looks_ahead and self._can_batch()
        # With experts on disk, a pass runs as it is built, and would only hold up the picks.
        self._looks_ahead &= not spec.expert_bytes
        if not self._batches:
            _log.warning(
                "this architecture's attention cannot be batched on MLX: a pass per stream"
            )
        self._recorder = Recorder(model)
        recorded = len(self._recorder.layers) if self._batches else 0
        recurrent = sum(type(leaf) is ArraysCache for leaf in probe.leaves)
        self.traits = Traits(
            vocabulary_size=width,
            slots=spec.slots,
            kv_tokens=spec.kv_tokens,
            step_tokens=spec.step_tokens,
            rewinds=probe.rewinds,
            drops_drafts=has_known_caches(probe) and recurrent == recorded,
            shares_copies=False,
            mixes_adapters=True,
            state_format=version("mlx-lm") + fingerprint(self._codecs)
            if has_known_caches(probe)
            else None,
        )
        self._rows = [self._new_row() for _ in range(self.traits.slots)]
        self._context = spec.context
        # The last batched pass's logits, by row and whole.
        self._logits: tuple[list[mx.array], mx.array] = ([], mx.array([]))
        # By slot: the logits of the last step's draft, and the picks already made within it.
        self._drafted: dict[int, tuple[mx.array, list[Pick]]] = {}
        self._projector: Projector | None = None
        self._follower = open_follower(model, spec, self._trace)

    def run(self, runs: Sequence[Run]) -> dict[int, Pick]:
        for run in runs:
            self._rows[run.slot].lora_set = run.blend
        logits = self._collect_lookaheads(runs)
        running = {run.slot for run in runs}
        for slot, row in enumerate(self._rows):
            row.drafted = None
            if slot in running:
                row.is_sliced = True
            else:
                self._unbatched(row).compact()
        unfed = [run for run in runs if run.slot not in logits]
        if self._follower:
            for run in unfed:
                self._follower.resume(run.slot, run.start)
        if len(unfed) == 1 and unfed[0].sampler and len(unfed[0].tokens) <= _FEW_TOKENS:
            run = unfed.pop()
            (fed,) = self._verify([run], [[*run.tokens, *run.draft]])
            logits[run.slot] = fed[len(run.tokens) - 1 :]
        for run in unfed:
            self._prefill(run)
        pads = self._batches and self.traits.drops_drafts
        for together in passes([run for run in unfed if run.sampler], pads=pads):
            made = self._verify(together, [[run.tokens[-1], *run.draft] for run in together])
            logits |= zip((run.slot for run in together), made, strict=True)

        return self._pick([run for run in runs if run.sampler], logits) if logits else {}

    def pick_after(self, run: Run, drafted: int) -> Pick:
        assert run.sampler
        logits, ready = self._drafted[run.slot]
        if ready and run.sampler.allowed is None:
            return ready[drafted - 1]
        return LazyPicks(logits[drafted][None], [run.sampler], [run.sampler.draw()]).resolve()[0]

    def foresee(self, depths: Sequence[tuple[Run, int]]) -> list[list[int]]:
        assert self._follower
        runs, deepest = [run for run, _ in depths], max(depth for _, depth in depths)
        drafts = []
        for together in [runs] if self._batches else [[run] for run in runs]:
            slots = [run.slot for run in together]
            for run in together:
                self._follower.resume(run.slot, run.start)
            # An adapter may change the output matrix, which a follower borrows.
            self._adapters.use([run.blend for run in together])
            tokens = mx.array([list(run.tokens) for run in together])
            drafts.append(
                self._follower.draft(slots, [*map(self._settled, slots)], tokens, deepest)
            )
        made = cast("list[list[int]]", mx.concatenate(drafts).tolist())
        return [draft[:depth] for draft, (_, depth) in zip(made, depths, strict=True)]

    def checkpoint(self, slot: int) -> Checkpoint:
        return self._settled(slot).checkpoint()

    def copy(self, source: int, target: int, length: int, checkpoint: Checkpoint | None) -> None:
        # The source's lookahead lies past `length`, and the checkpoint has the rest.
        self._settled(target).become(self._unbatched(self._rows[source]), length, checkpoint)
        if self._follower:
            self._follower.copy(source, target, length)

    def truncate(self, slot: int, length: int, checkpoint: Checkpoint | None) -> None:
        row = self._settled(slot)
        if checkpoint or row.rewinds:
            row.become(row, length, checkpoint)
        else:
            row.drop_draft(length)
        if self._follower:
            self._follower.copy(slot, slot, length)

    def clear(self, slot: int) -> None:
        self._settled(slot)
        self._rows[slot] = self._new_row()
        if self._follower:
            self._follower.clear(slot)

    def state_size(self, slot: int) -> int:
        own = sum(leaf.nbytes for leaf in self._unbatched(self._rows[slot]).leaves)
        return int(own + (self._follower.state_size(slot) if self._follower else 0))

    def save(self, slot: int, checkpoints: Sequence[Checkpoint], path: Path) -> None:
        states = (cast("list[Any]", checkpoint.state) for checkpoint in checkpoints)
        row = self._settled(slot)
        groups = [[vars(leaf) for leaf in group] for group in (row.leaves, *states)]
        followed = self._follower.dump(slot) if self._follower else {}
        save_caches(SavedRow(groups, row.shifts, followed), path)

    def load(self, slot: int, path: Path) -> list[Checkpoint]:
        row, ((own, *others), shifts, followed) = self._settled(slot), read_caches(path)
        if self._follower:
            self._follower.restore(slot, followed)
        row.set_shifts(shifts)
        for leaf, attributes in zip(row.leaves, own, strict=True):
            vars(leaf).update(attributes)
        blanks = [leaf for leaf in self._new_row().leaves if type(leaf) is not KVCache]
        states = [filled(blanks, attributes) for attributes in others]
        return [Checkpoint(state, sum(leaf.nbytes for leaf in state)) for state in states]

    def attach(self, key: str, adapter: Mapping[str, Factors]) -> None:
        self._adapters.attach(key, adapter, self._trace)

    def detach(self, key: str) -> None:
        self._adapters.detach(key)

    def load_projector(self, spec: ModelSpec) -> None:
        with tracing(self._model):
            self._projector = Projector(self._model, spec, self._new_row())

    def lay_out(self, picture: Picture, number: int) -> Layout:
        assert self._projector
        return self._projector.tower.lay_out(picture, number)

    def encode_ahead(self, run: Run, meanwhile: Callable[[], None]) -> None:
        assert self._projector and run.tile
        self._projector.encode(run.tile, meanwhile)

    def memory_use(self) -> MemoryUse | None:
        return memory_use()

    def _collect_lookaheads(self, runs: Sequence[Run]) -> dict[int, mx.array]:
        """The logits of the runs that were fed ahead. Every other lookahead is taken back."""
        asked = {run.slot: run.tokens[0] for run in runs if _is_plain(run)}
        logits = {}
        for slot, row in enumerate(self._rows):
            if row.ahead and row.ahead.token == asked.get(slot):
                logits[slot], row.ahead = row.ahead.logits, None
            elif row.ahead:
                self._settled(slot)
        return logits

    def _pick(self, runs: Sequence[Run], logits: Mapping[int, mx.array]) -> dict[int, Pick]:
        """Picks within a draft are made along with the first, unless they depend on it."""
        slots, counts = [run.slot for run in runs], [*map(_independent_picks, runs)]
        rows = [
            logits[s] if len(logits[s]) == n else logits[s][:n]
            for s, n in zip(slots, counts, strict=True)
        ]
        places = [
            (r.sampler, n)
            for r, count in zip(runs, counts, strict=True)
            for n in range(count)
            if r.sampler
        ]
        draws = [sampler.draw(ahead) for sampler, ahead in places]
        lazy = LazyPicks(self._joined(rows), [sampler for sampler, _ in places], draws)
        # A grammar or a draft may add tokens after the pick, which would waste the pass.
        following = []
        if self._looks_ahead and not any(run.draft or _is_masked(run) for run in runs):
            for slot in slots:
                self._rows[slot].prepare_lookahead()
            following = self._forward(slots, lazy.tokens[:, None])
            mx.async_eval(self._joined(following) if self._batches else following)
        resolved, picks, self._drafted = iter(lazy.resolve()), {}, {}
        for run, count in zip(runs, counts, strict=True):
            picks[run.slot], *later = islice(resolved, count)
            if run.draft:
                self._drafted[run.slot] = (logits[run.slot], later)
        for slot, next_logits in zip(slots, following, strict=False):
            self._rows[slot].ahead = Lookahead(picks[slot].token, next_logits)
        return picks

    def _prefill(self, run: Run) -> None:
        row, tokens = self._rows[run.slot], run.tokens[:-1] if run.sampler else run.tokens
        if run.tile:
            assert self._projector
            self._adapters.use([row.lora_set])
            self._projector.feed(self._unbatched(row), run)
            fed = mx.zeros((1, len(tokens)), mx.int32)
        elif tokens:
            self._alone(row, fed := mx.array([list(tokens)]))
        else:
            return
        if self._follower:
            self._follower.follow([run.slot], fed, picks=False)
        row.evaluate()

    def _verify(self, runs: Sequence[Run], lines: list[list[int]]) -> list[mx.array]:
        """A pass whose drafts can be cut off again, as is the padding of lines after the first."""
        slots, longest = [run.slot for run in runs], len(lines[0])
        if not runs[0].draft:
            return self._forward(slots, mx.array(lines))
        padded = [line + line[-1:] * (longest - len(line)) for line in lines]
        with self._recorder.recording() as records:
            logits = self._forward(slots, mx.array(padded))
        for place, (slot, line) in enumerate(zip(slots, lines, strict=True)):
            row = self._rows[slot]
            row.drafted = (place, row.length, records)
            if padding := longest - len(line):
                self._unbatched(row).drop_draft(row.length - padding)
        return logits

    def _forward(self, slots: list[int], tokens: mx.array) -> list[mx.array]:
        """Feed each slot its line of `tokens`, and return the logits after each token."""
        rows = [self._rows[slot] for slot in slots]
        if len(rows) > 1 and not self._batches:
            lines = zip(slots, mx.split(tokens, len(rows)), strict=True)
            return [self._forward([slot], line)[0] for slot, line in lines]
        logits = self._together(rows, tokens) if rows[1:] else [self._alone(rows[0], tokens)]
        if self._follower:
            self._follower.follow(slots, tokens, picks=True)
        return logits

    def _together(self, rows: list[Row], tokens: mx.array) -> list[mx.array]:
        if rows != self._batch.rows:
            self._batch.release()
            self._batch = Batch(rows, self._context)
        self._adapters.use([row.lora_set for row in rows])
        logits = self._model(tokens, cache=self._batch.caches(tokens.shape[1])).flatten(0, 1)
        self._logits = (list(mx.split(logits, len(rows))), logits)
        return self._logits[0]

    def _joined(self, logits: list[mx.array]) -> mx.array:
        parts, whole = self._logits
        is_whole = len(logits) == len(parts) and all(map(is_, logits, parts))
        return whole if is_whole else mx.concatenate(logits)

    def _alone(self, row: Row, tokens: mx.array) -> mx.array:
        """Feed one row in a pass of its own, and return the logits after each token."""
        self._adapters.use([row.lora_set])
        logits: mx.array = self._model(tokens, cache=self._unbatched(row).caches)
        return logits.squeeze(0)

    def _trace(self) -> mx.array:
        """A pass that is built and never run."""
        with tracing(self._model):
            return self._alone(self._new_row(), mx.array([[0]]))

    def _settled(self, slot: int) -> Row:
        row = self._unbatched(self._rows[slot])
        row.settle()
        return row

    def _unbatched(self, row: Row) -> Row:
        if row in self._batch.rows:
            self._batch.release()
            self._batch, self._logits = Batch([]), ([], mx.array([]))
        return row

    def _new_row(self) -> Row:
        return Row(make_prompt_cache(self._model), self._codecs)

    def _can_batch(self) -> bool:
        """Build a batched pass without running it, to see if the model handles keys by itself."""
        try:
            rows = [self._new_row(), self._new_row()]
            with tracing(self._model):
                self._model(mx.array([[0], [0]]), cache=Batch(rows).caches(1))
        except (AttributeError, TypeError, ValueError):
            return False
        return True


def _is_plain(run: Run) -> bool:
    return run.sampler is not None and len(run.tokens) == 1 and not run.draft


def _is_masked(run: Run) -> bool:
    return run.sampler is not None and run.sampler.allowed is not None


def _independent_picks(run: Run) -> int:
    return 1 if (run.sampler and run.sampler.remembers) or _is_masked(run) else 1 + len(run.draft)
