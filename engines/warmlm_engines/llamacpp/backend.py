"""One llama.cpp context, whose sequences share a single pool of KV cells.

On a GPU, the pass that feeds a step's picks is started before they are handed over, so that the GPU
works while Python does. It is taken back for any sequence that turns out to want something else.
"""

import ctypes
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

import llama_cpp

from warmlm_engines.backend import Checkpoint, Run, Traits
from warmlm_engines.llamacpp.context import context_params
from warmlm_engines.llamacpp.convert import converted_projector
from warmlm_engines.llamacpp.cores import usable_cores
from warmlm_engines.llamacpp.defects import check_servable
from warmlm_engines.llamacpp.followers.opening import open_follower
from warmlm_engines.llamacpp.library import Library
from warmlm_engines.llamacpp.passes import Passes
from warmlm_engines.llamacpp.shortlister import Shortlister, is_worth_listing
from warmlm_engines.llamacpp.state_files import load_sequence, save_sequence
from warmlm_engines.llamacpp.timing import Timer
from warmlm_engines.llamacpp.vision.positions import Positions
from warmlm_engines.llamacpp.vision.shape import pass_tokens
from warmlm_engines.pictures import Layout
from warmlm_engines.protocol import (
    DRAFT_TOKENS_PER_STEP,
    RECURRENT_SNAPSHOTS,
    LoadError,
    LoraSet,
    MemoryUse,
    ModelSpec,
    Picture,
    Unsupported,
)
from warmlm_engines.sampling import NO_TOKEN, Pick

_WHOLE, _PARTIAL = 0, llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
# Beside a GPU the cores are free to share the pass over the logits.
_PICKING_THREADS = 4
# So many steps of one token for each run make it likely that the next is another.
_PLAIN_STEPS = 3
# Under a grammar, it takes so many to show that the text is free, and no short value between keys.
_PLAIN_MASKED_STEPS = 16

_log = logging.getLogger(__name__)


class LlamaCppBackend:
    def __init__(
        self,
        library: Library,
        model: llama_cpp.llama_model_p,
        spec: ModelSpec,
        timer: Timer | None = None,
    ) -> None:
        check_servable(spec)
        self._library, self._model = library, model
        self._placement = spec.placement
        self._adapters: dict[str, Any] = {}
        self._lora_set: LoraSet = ()
        slots, kv_tokens, step_tokens = spec.slots, spec.kv_tokens, spec.step_tokens
        on_gpu = bool(gpus := library.gpus(spec.placement.device))
        window = llama_cpp.llama_model_n_swa(model)
        recurs = llama_cpp.llama_model_is_recurrent(model) or llama_cpp.llama_model_is_hybrid(model)
        flash_attention = spec.placement.flash_attention
        layers = spec.placement.gpu_layers
        all_on_gpu = on_gpu and (layers is None or layers > llama_cpp.llama_model_n_layer(model))
        all_on_gpu &= spec.placement.experts == "device" and not spec.placement.rpc
        self._ahead: dict[int, Run] = {}
        self._plain_steps = 0
        self._positions = Positions()

        if on_gpu and spec.kv_format.keys != spec.kv_format.values:
            _log.warning("kv_cache: keys and values of different types are slow on some GPUs")
        params = context_params(spec)
        # A pass that is ahead has cells that the scheduler knows nothing of.
        longest = pass_tokens(spec.recipe.projector, spec.picture_tokens, step_tokens)
        params.n_ctx = max(kv_tokens, longest) + spec.parallel
        params.n_batch = params.n_ubatch = longest
        params.n_outputs_max = max(slots, spec.parallel + DRAFT_TOKENS_PER_STEP)
        # An architecture that has no use for them ignores this.
        params.n_rs_seq = RECURRENT_SNAPSHOTS if spec.draft else 0
        # llama.cpp keeps a pointer into it.
        self._timer = timer
        if timer:
            params.cb_eval = timer.callback
        context = llama_cpp.llama_init_from_model(model, params)
        if context is None:
            if "cache" in (errors := library.last_errors()) and "alloc" not in errors:
                raise Unsupported(f"llama.cpp cannot use this kv_cache for this model: {errors}")
            raise LoadError(
                f"llama.cpp cannot make room for {kv_tokens} tokens ({errors}); "
                "lower context, kv_tokens or parallel"
            )
        memory = llama_cpp.llama_get_memory(context)
        vocab = llama_cpp.llama_model_get_vocab(model)
        if memory is None or vocab is None:
            raise Unsupported("the model does not generate text")
        self._context, self._memory = context, memory
        # DeepSeek V4's memory compresses each sequence into buffers of its own, and so has a state
        # like a recurrent one. It shows itself by refusing a range even while it is empty.
        self._compresses = not llama_cpp.llama_memory_seq_rm(memory, 0, 0, 1)
        recurs = recurs or self._compresses
        width = llama_cpp.llama_vocab_n_tokens(vocab)
        self._follower = open_follower(library, context, spec, width)
        self.can_look_ahead = not (recurs or self._follower)
        self.looks_ahead = all_on_gpu and self.can_look_ahead
        snapshots = llama_cpp.llama_n_rs_seq(context)
        threads = min(_PICKING_THREADS, usable_cores()) if all_on_gpu else 1
        shortlister = Shortlister(context) if all_on_gpu and is_worth_listing(gpus, width) else None
        self._passes = Passes(context, self._positions, step_tokens, width, threads, shortlister)
        # LongRoPE rotates keys by one table or another, depending on the size of the context.
        rotation = params.n_ctx if "rope_factors_long.weight" in spec.weights.tensors else None
        self.traits = Traits(
            vocabulary_size=width,
            slots=slots,
            kv_tokens=kv_tokens,
            step_tokens=step_tokens,
            rewinds=not (recurs or window),
            # A pass overwrites only cells that had left the window before it.
            drops_drafts=not recurs or snapshots > 0,
            # Runs of unequal length are split into passes, between which the snapshots get lost.
            longest_dropped=snapshots + 1 if snapshots else None,
            # Window cells are never shared, and their pool is no larger than the KV capacity.
            # Unless that holds every slot's window, a copy has to be counted in full.
            shares_copies=params.n_ctx >= window * slots + longest,
            mixes_adapters=False,
            state_format=f"{llama_cpp.__version__} {flash_attention=} {on_gpu=} {rotation=}",
        )

    def run(self, runs: Sequence[Run]) -> dict[int, Pick]:
        ready = [run for run in runs if self._is_ahead(run)]
        picks = self._passes.picks(ready) if ready else {}
        self._take_back(*self._ahead.keys() - picks.keys())
        self._ahead = {}
        # Tiles go first, since each pass replaces the logits of the last.
        for run in runs:
            if run.tile:
                self._feed_tile(run)
        if others := [run for run in runs if run.slot not in picks and not run.tile]:
            self._start(others)
            picks |= self._passes.picks(others)
            if self._follower:
                self._follower.follow(others)
        if self.looks_ahead:
            self._look_ahead(runs, picks)
        return picks

    def pick_after(self, run: Run, drafted: int) -> Pick:
        return self._passes.pick_after(run, drafted)

    def foresee(self, depths: Sequence[tuple[Run, int]]) -> list[list[int]]:
        assert self._follower
        return self._follower.draft(depths)

    def checkpoint(self, slot: int) -> Checkpoint:
        self._take_back(slot)
        return self._read_state(slot, _PARTIAL)

    def copy(self, source: int, target: int, length: int, checkpoint: Checkpoint | None) -> None:
        """The whole is copied and then cut: some memories abort when they are given a range."""
        self._take_back(*self._ahead)
        if self._compresses:
            # llama.cpp would put its own copy off until the next pass, and undo the checkpoint.
            self._restore(target, self._read_state(source, _WHOLE), _WHOLE)
        else:
            llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        self._positions.copy(source, target, length)
        self._cut(target, length, checkpoint)
        if self._follower:
            self._follower.copy(source, target, length)

    def truncate(self, slot: int, length: int, checkpoint: Checkpoint | None) -> None:
        self._take_back(*self._ahead if checkpoint else [slot])
        self._cut(slot, length, checkpoint)
        if self._follower:
            self._follower.truncate(slot, length)

    def clear(self, slot: int) -> None:
        self._take_back(slot)
        llama_cpp.llama_memory_seq_rm(self._memory, slot, -1, -1)
        self._positions.restore(slot, ())
        if self._follower:
            self._follower.truncate(slot, 0)

    def state_size(self, slot: int) -> int:
        own = int(llama_cpp.llama_state_seq_get_size(self._context, slot))
        return own + (self._follower.state_size(slot) if self._follower else 0)

    def save(self, slot: int, checkpoints: Sequence[Checkpoint], path: Path) -> None:
        self._take_back(slot)
        lags, follower = self._positions.dump(slot), self._follower and self._follower.dump(slot)
        if not save_sequence(self._context, slot, lags, follower or (), checkpoints, path):
            raise OSError(f"llama.cpp cannot write {path}: {self._library.last_errors()}")

    def load(self, slot: int, path: Path) -> list[Checkpoint]:
        self._take_back(*self._ahead)
        if not (loaded := load_sequence(self._context, slot, path)):
            raise OSError(f"llama.cpp cannot read {path}: {self._library.last_errors()}")
        self._positions.restore(slot, loaded.lags)
        if self._follower:
            self._follower.restore(slot, loaded.follower)
        return loaded.checkpoints

    def load_projector(self, spec: ModelSpec) -> None:
        try:
            from warmlm_engines.llamacpp.vision.feeder import TileFeeder
            from warmlm_engines.llamacpp.vision.projector import MtmdProjector
        except (OSError, RuntimeError) as error:
            raise LoadError(f"this build of llama.cpp lacks mtmd: {error}") from error
        path = converted_projector(spec.recipe, spec.home)
        projector = MtmdProjector(self._library, self._model, path, spec)
        self._tiles = TileFeeder(projector, self._context, self._positions)

    def lay_out(self, picture: Picture, number: int) -> Layout:
        return self._tiles.lay_out(picture, number)

    def encode_ahead(self, run: Run, meanwhile: Callable[[], None]) -> None:
        self._tiles.encode(run, meanwhile)

    def attach(self, key: str, adapter: IO[bytes]) -> None:
        with adapter:
            loaded = llama_cpp.llama_adapter_lora_init(self._model, os.fsencode(adapter.name))
        if loaded is None or not loaded:
            raise LoadError(f"llama.cpp cannot load it: {self._library.last_errors()}")
        self._adapters[key] = loaded

    def detach(self, key: str) -> None:
        # A pass that uses it may still be running.
        llama_cpp.llama_synchronize(self._context)
        if key in dict(self._lora_set):
            self._apply(())
        llama_cpp.llama_adapter_lora_free(self._adapters.pop(key))

    def memory_use(self) -> MemoryUse | None:
        return self._library.memory_use(self._placement)

    def _apply(self, lora_set: LoraSet) -> None:
        """A change makes the next pass plan its graph anew, but leaves the KV as it is."""
        if lora_set == self._lora_set:
            return
        count = len(lora_set)
        adapters = (llama_cpp.llama_adapter_lora_p_ctypes * count)(
            *(self._adapters[key] for key, _ in lora_set)
        )
        scales = (ctypes.c_float * count)(*(scale for _, scale in lora_set))
        if llama_cpp.llama_set_adapters_lora(self._context, adapters, count, scales):
            raise self._failure("apply adapters")
        self._lora_set = lora_set

    def _start(self, runs: Sequence[Run]) -> None:
        self._apply(runs[0].blend)
        self._check_pass(self._passes.start(runs))

    def _feed_tile(self, run: Run) -> None:
        self._apply(run.blend)
        self._check_pass(self._tiles.feed(run))
        if self._follower:
            self._follower.follow([replace(run, tokens=[0] * len(run.tokens))])

    def _check_pass(self, code: int) -> None:
        if code:
            raise self._failure("find free KV cells" if code == 1 else f"decode (code {code})")

    def _look_ahead(self, runs: Sequence[Run], picks: Mapping[int, Pick]) -> None:
        """Feed the picks before they are asked for, unless the next step may well have more.

        That is a draft, what a grammar forces, or the prompts of requests that come together.
        """
        masked = any(run.sampler and run.sampler.allowed is not None for run in runs)
        is_plain = all(len(run.tokens) == 1 and not run.draft for run in runs)
        self._plain_steps = self._plain_steps + 1 if is_plain else 0
        if self._plain_steps >= (_PLAIN_MASKED_STEPS if masked else _PLAIN_STEPS) and all(
            r.sampler and picks[r.slot].token != NO_TOKEN for r in runs
        ):
            self._ahead = {
                r.slot: Run(
                    r.slot, r.start + len(r.tokens), [picks[r.slot].token], r.sampler, r.blend
                )
                for r in runs
            }
            self._start(list(self._ahead.values()))

    def _is_ahead(self, run: Run) -> bool:
        ahead = self._ahead.get(run.slot)
        if not (ahead and run.sampler) or run.draft or len(run.tokens) > 1:
            return False
        return run.tokens[0] == ahead.tokens[0]

    def _take_back(self, *slots: int) -> None:
        for slot in slots:
            if ahead := self._ahead.pop(slot, None):
                position = self._positions.of(slot, ahead.start)
                llama_cpp.llama_memory_seq_rm(self._memory, slot, position, -1)

    def _cut(self, slot: int, length: int, checkpoint: Checkpoint | None) -> None:
        """The checkpoint replaces the slot's window or recurrent state.

        This also gives a copy window cells of its own. llama.cpp never recycles shared ones, and
        its small pool of them would run dry.
        """
        if checkpoint:
            self._restore(slot, checkpoint, _PARTIAL)
        self._positions.copy(slot, slot, length)
        position = self._positions.of(slot, length)
        if not llama_cpp.llama_memory_seq_rm(self._memory, slot, position, -1):
            raise self._failure("rewind a sequence")

    def _read_state(self, slot: int, part: int) -> Checkpoint:
        size = llama_cpp.llama_state_seq_get_size_ext(self._context, slot, part)
        state = (ctypes.c_uint8 * size)()
        if not llama_cpp.llama_state_seq_get_data_ext(self._context, state, size, slot, part):
            raise self._failure("take a checkpoint")
        return Checkpoint(state, size)

    def _restore(self, slot: int, checkpoint: Checkpoint, part: int) -> None:
        state, size = cast("ctypes.Array[ctypes.c_uint8]", checkpoint.state), checkpoint.size
        if not llama_cpp.llama_state_seq_set_data_ext(self._context, state, size, slot, part):
            raise self._failure("restore a checkpoint")

    def _failure(self, action: str) -> RuntimeError:
        return RuntimeError(f"llama.cpp could not {action}: {self._library.last_errors()}")
