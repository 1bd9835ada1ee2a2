"""A follower's own context, whose KV goes through every copy and cut that the model's does.

A token's position here is its index, even where a picture makes the model's positions lag.
"""

import ctypes
from dataclasses import dataclass
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from warmlm_engines.llamacpp.library import Library
from warmlm_engines.protocol import LoadError
from warmlm_engines.sampling import Floats


@dataclass(frozen=True, slots=True)
class Rows:
    """The input of a pass. Each row has a token, a hidden state, or both."""

    slots: ArrayLike
    positions: ArrayLike
    tokens: ArrayLike | None = None
    states: Floats | None = None


class FollowerContext:
    def __init__(
        self,
        library: Library,
        model: llama_cpp.llama_model_p,
        params: llama_cpp.llama_context_params,
    ) -> None:
        handle = llama_cpp.llama_init_from_model(model, params)
        memory = handle and llama_cpp.llama_get_memory(handle)
        vocab = llama_cpp.llama_model_get_vocab(model)
        if not (handle and memory and vocab):
            raise LoadError(f"llama.cpp cannot run the drafter: {library.last_errors()}")
        self.handle, self._library, self._memory = handle, library, memory
        self.vocabulary_size: int = llama_cpp.llama_vocab_n_tokens(vocab)
        # That of the hidden states which it puts out.
        self.width: int = llama_cpp.llama_model_n_embd_out(model)
        self._longest: int = params.n_batch
        self._slots = np.arange(params.n_seq_max, dtype=np.int32)

    def feed(self, rows: Rows) -> None:
        count = np.size(rows.slots)
        for start in range(0, count, self._longest):
            self._pass(llama_cpp.llama_decode, rows, slice(start, start + self._longest), False)

    def predict(self, rows: Rows) -> list[int]:
        """The likeliest token for each row. They must fit in one pass."""
        self._pass(llama_cpp.llama_decode, rows, slice(None), True)
        shape = (np.size(rows.slots), self.vocabulary_size)
        logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits(self.handle), shape)
        return [int(token) for token in logits.argmax(axis=1)]

    def encode(self, states: Floats) -> Floats:
        """Pass states through its encoder, which has no KV and no use for positions."""
        parts, after = [], llama_cpp.llama_memory_seq_pos_max(self._memory, 0) + 1
        for start in range(0, len(states), self._longest):
            places = np.arange(len(part := states[start : start + self._longest]))
            rows = Rows(0 * places, after + places, None, part)
            self._pass(llama_cpp.llama_encode, rows, slice(None), True)
            parts.append(self.states(len(part)))
        return np.concatenate(parts)

    def states(self, count: int) -> Floats:
        """Those that the last pass put out."""
        address = llama_cpp.llama_get_embeddings_nextn(self.handle)
        return np.array(np.ctypeslib.as_array(address, (count, self.width)))

    def copy(self, source: int, target: int, length: int) -> None:
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        self.truncate(target, length)

    def truncate(self, slot: int, length: int) -> None:
        llama_cpp.llama_memory_seq_rm(self._memory, slot, length or -1, -1)

    def state_size(self, slot: int) -> int:
        return int(llama_cpp.llama_state_seq_get_size(self.handle, slot))

    def dump(self, slot: int) -> bytearray:
        data = bytearray(self.state_size(slot))
        llama_cpp.llama_state_seq_get_data(self.handle, _array(data), len(data), slot)
        return data

    def restore(self, slot: int, data: memoryview) -> None:
        if not llama_cpp.llama_state_seq_set_data(self.handle, _array(data), len(data), slot):
            raise OSError(f"llama.cpp cannot read a drafter's KV: {self._library.last_errors()}")

    def _pass(self, call: Any, rows: Rows, part: slice, wanted: bool) -> None:
        slots = np.asarray(rows.slots, np.uintp)[part]
        count = len(slots)
        # A pass without tokens has all four of M-RoPE's positions read, and any other the first.
        positions = np.zeros((4, count), np.int32)
        positions[:3] = np.asarray(rows.positions)[part]
        tokens = None if rows.tokens is None else np.asarray(rows.tokens, np.int32)[part]
        states = None if rows.states is None else np.ascontiguousarray(rows.states[part], "f4")
        addresses = self._slots.ctypes.data + self._slots.itemsize * slots
        counts, outputs = np.ones(count, np.int32), np.full(count, wanted, np.int8)
        batch = llama_cpp.llama_batch(
            n_tokens=count,
            token=_pointer(tokens, ctypes.c_int32),
            embd=_pointer(states, ctypes.c_float),
            pos=_pointer(positions, ctypes.c_int32),
            n_seq_id=_pointer(counts, ctypes.c_int32),
            seq_id=_pointer(addresses, ctypes.POINTER(ctypes.c_int32)),
            logits=_pointer(outputs, ctypes.c_int8),
        )
        if code := call(self.handle, batch):
            raise RuntimeError(f"the drafter's pass failed ({code}): {self._library.last_errors()}")


def _pointer(values: NDArray[Any] | None, kind: Any) -> Any:
    return None if values is None else values.ctypes.data_as(ctypes.POINTER(kind))


def _array(data: bytearray | memoryview) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * len(data)).from_buffer(data)
