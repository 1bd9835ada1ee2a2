"""The best tokens of each row of logits, found on the GPU as a part of the pass.

The host gets all the logits as ever, and makes every pick. It only need not search them.

llama.cpp lets a sampler add operations to a pass's graph. Its own samplers take a row each and keep
the rest of it from the host. Ours belongs to no sequence, and ranks all rows in one operation.
"""

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any

import llama_cpp
import numpy as np

from warmlm_engines.llamacpp.library import Gpu
from warmlm_engines.sampling import Floats
from warmlm_engines.sampling.shortlists import LENGTH, Shortlists

_NO_SEQUENCE = -1


class _Tensor(ctypes.Structure):
    """How ggml.h's begins."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("shape", c_int64 * 4),
        ("strides", c_size_t * 4),
        ("operation", c_int * 17),
        ("flags", c_int),
        ("source", c_void_p),
    )


def _ggml(name: str, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(c_void_p, *arguments)((f"ggml_{name}", llama_cpp.llama_cpp._lib))


_top_k = _ggml("top_k", c_void_p, c_void_p, c_int)
_reshape = _ggml("reshape_3d", c_void_p, c_void_p, c_int64, c_int64, c_int64)
_get_rows = _ggml("get_rows", c_void_p, c_void_p, c_void_p)
_set_output = _ggml("set_output", c_void_p)
_expand = _ggml("build_forward_expand", c_void_p, c_void_p)
_download = _ggml("backend_tensor_get", c_void_p, c_void_p, c_size_t, c_size_t)


def is_worth_listing(gpus: Sequence[Gpu], width: int) -> bool:
    """CUDA ranks a row in microseconds. Elsewhere it is unmeasured, and a pass takes far longer."""
    return width >= LENGTH and all(gpu.id.startswith("CUDA") for gpu in gpus)


class Shortlister:
    """It must live as long as the context."""

    def __init__(self, context: llama_cpp.llama_context_p) -> None:
        # In the graph that was built last: how many rows it ranks, and the two tensors.
        self._rows = self._tokens = self._scores = 0
        self._interface = llama_cpp.llama_sampler_i(
            backend_init=llama_cpp.llama_sampler_i_backend_init(lambda *_: True),
            backend_apply=llama_cpp.llama_sampler_i_backend_apply(self._extend),
        )
        chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
        own = llama_cpp.llama_sampler_init(ctypes.pointer(self._interface), None)
        llama_cpp.llama_sampler_chain_add(chain, own)
        llama_cpp.llama_set_sampler(context, _NO_SEQUENCE, chain)

    def read(self, logits: Floats) -> Shortlists | None:
        """For the last pass, which has ended. None if it was split, and its rows with it."""
        if (rows := len(logits)) != self._rows:
            return None
        tokens = np.empty((rows, LENGTH), np.int32)
        _download(self._tokens, tokens.ctypes.data, 0, tokens.nbytes)
        if rows == 1:
            # The scores only serve to tell rows apart, and the GPU idles during a download.
            return Shortlists(tokens, logits.take(tokens))
        scores = np.empty((rows, LENGTH), np.float32)
        _download(self._scores, scores.ctypes.data, 0, scores.nbytes)
        return Shortlists(tokens, scores)

    def _extend(self, _: object, context: int, graph: int, data: Any) -> None:
        logits = data.contents.logits
        # We are handed a row of a padded copy, which need not be made if nobody reads it.
        data.contents.logits = None
        if padded := _Tensor.from_address(logits).source:
            logits = _Tensor.from_address(padded).source
        width, self._rows = _Tensor.from_address(logits).shape[:2]
        self._tokens = _top_k(context, logits, LENGTH)
        each = _reshape(context, logits, 1, width, self._rows)
        self._scores = _get_rows(context, each, self._tokens)
        _set_output(self._tokens)
        _set_output(self._scores)
        _expand(graph, self._scores)
