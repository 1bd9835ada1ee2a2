"""One llama.cpp context, whose sequences share a single pool of KV cells."""

import ctypes
import os
from collections.abc import Sequence
from typing import IO, Any, cast

import llama_cpp
import numpy as np
import psutil

from warmlm_engines.backend import Checkpoint, Run, Traits
from warmlm_engines.llamacpp.library import Library
from warmlm_engines.protocol import Blend, LoadError, ModelSpec
from warmlm_engines.sampling import Pick, pick

_PARTIAL = llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


class LlamaCppBackend:
    def __init__(self, library: Library, model: llama_cpp.llama_model_p, spec: ModelSpec) -> None:
        self._library, self._model = library, model
        self._adapters: dict[str, Any] = {}
        self._blend: Blend = ()
        slots, kv_tokens, step_tokens = spec.slots, spec.kv_tokens, spec.step_tokens
        window = llama_cpp.llama_model_n_swa(model)
        rewinds = not (
            llama_cpp.llama_model_is_recurrent(model)
            or llama_cpp.llama_model_is_hybrid(model)
            or window
        )

        params = llama_cpp.llama_context_default_params()
        params.n_ctx = max(kv_tokens, step_tokens)
        params.n_batch = params.n_ubatch = step_tokens
        params.n_seq_max = params.n_outputs_max = slots
        params.n_threads = params.n_threads_batch = spec.threads or _usable_cores()
        params.kv_unified = True
        params.swa_full = False
        context = llama_cpp.llama_init_from_model(model, params)
        if context is None:
            raise LoadError(
                f"llama.cpp cannot make room for {kv_tokens} tokens ({library.last_errors()}); "
                "lower context, kv_tokens or parallel"
            )
        memory = llama_cpp.llama_get_memory(context)
        vocab = llama_cpp.llama_model_get_vocab(model)
        if memory is None or vocab is None:
            raise LoadError("the model does not generate text")
        self._context, self._memory = context, memory
        self._batch = llama_cpp.llama_batch_init(step_tokens, 0, 1)
        self.traits = Traits(
            vocabulary_size=llama_cpp.llama_vocab_n_tokens(vocab),
            slots=slots,
            kv_tokens=kv_tokens,
            step_tokens=step_tokens,
            rewinds=rewinds,
            # Window cells are never shared, and their pool is no larger than the KV room. Unless
            # that holds every slot's window, a copy has to be counted in full.
            shares_copies=params.n_ctx >= window * slots + step_tokens,
            mixes_adapters=False,
        )

    def run(self, runs: Sequence[Run]) -> dict[int, Pick]:
        self._apply(runs[0].blend)
        last_rows = self._decode(runs)
        shape = (self.traits.vocabulary_size,)
        picks = {}
        for run, row in zip(runs, last_rows, strict=True):
            if run.sampler:
                logits = llama_cpp.llama_get_logits_ith(self._context, row)
                picks[run.slot] = pick(np.ctypeslib.as_array(logits, shape), run.sampler)
        if not picks:
            # A GPU is still at work, and the scheduler paces prompts by how long a step takes.
            llama_cpp.llama_synchronize(self._context)
        return picks

    def checkpoint(self, slot: int) -> Checkpoint:
        size = llama_cpp.llama_state_seq_get_size_ext(self._context, slot, _PARTIAL)
        state = (ctypes.c_uint8 * size)()
        if not llama_cpp.llama_state_seq_get_data_ext(self._context, state, size, slot, _PARTIAL):
            raise self._failure("take a checkpoint")
        return Checkpoint(state, size)

    def copy(self, source: int, target: int, length: int, checkpoint: Checkpoint | None) -> None:
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, 0, length)
        self._restore(target, checkpoint)

    def truncate(self, slot: int, length: int, checkpoint: Checkpoint | None) -> None:
        self._restore(slot, checkpoint)
        if not llama_cpp.llama_memory_seq_rm(self._memory, slot, length, -1):
            raise self._failure("rewind a sequence")

    def clear(self, slot: int) -> None:
        llama_cpp.llama_memory_seq_rm(self._memory, slot, -1, -1)

    def attach(self, key: str, adapter: IO[bytes]) -> None:
        with adapter:
            loaded = llama_cpp.llama_adapter_lora_init(self._model, os.fsencode(adapter.name))
        if loaded is None or not loaded:
            raise LoadError(f"llama.cpp cannot load it: {self._library.last_errors()}")
        self._adapters[key] = loaded

    def detach(self, key: str) -> None:
        if key in dict(self._blend):
            self._apply(())
        llama_cpp.llama_adapter_lora_free(self._adapters.pop(key))

    def _apply(self, blend: Blend) -> None:
        """A change makes the next pass plan its graph anew, but leaves the KV as it is."""
        if blend == self._blend:
            return
        count = len(blend)
        adapters = (llama_cpp.llama_adapter_lora_p_ctypes * count)(
            *(self._adapters[key] for key, _ in blend)
        )
        scales = (ctypes.c_float * count)(*(scale for _, scale in blend))
        if llama_cpp.llama_set_adapters_lora(self._context, adapters, count, scales):
            raise self._failure("apply adapters")
        self._blend = blend

    def _decode(self, runs: Sequence[Run]) -> list[int]:
        """Feed all runs in one call, and return the batch row at which each ends."""
        batch, tokens, positions = self._batch, self._batch.token, self._batch.pos
        counts, slots, wanted = batch.n_seq_id, batch.seq_id, batch.logits
        row, last_rows = 0, []
        for run in runs:
            for position, token in enumerate(run.tokens, run.start):
                tokens[row], positions[row], wanted[row] = token, position, False
                counts[row], slots[row][0] = 1, run.slot
                row += 1
            wanted[row - 1] = run.sampler is not None
            last_rows.append(row - 1)
        batch.n_tokens = row
        if code := llama_cpp.llama_decode(self._context, batch):
            raise self._failure("find KV room" if code == 1 else f"decode (code {code})")
        return last_rows

    def _restore(self, slot: int, checkpoint: Checkpoint | None) -> None:
        """Replace the slot's window or recurrent state.

        This also gives a copy window cells of its own. llama.cpp never recycles shared ones, and
        its small pool of them would run dry.
        """
        if checkpoint is None:
            return
        state = cast("ctypes.Array[ctypes.c_uint8]", checkpoint.state)
        size = checkpoint.size
        if not llama_cpp.llama_state_seq_set_data_ext(self._context, state, size, slot, _PARTIAL):
            raise self._failure("restore a checkpoint")

    def _failure(self, action: str) -> RuntimeError:
        return RuntimeError(f"llama.cpp could not {action}: {self._library.last_errors()}")


def _usable_cores() -> int:
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores
