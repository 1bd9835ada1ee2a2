"""Sections of llama.cpp's graph, found by the names that its models give their tensors."""

import ctypes
import re
import time

import llama_cpp

from warmlm_engines.clock import Clock

# The tensor with which each section ends. A family has one or both names for the end of attention.
_ENDS = re.compile(
    r"(?P<start>attn_norm)-0|(?P<name>ffn_norm|attn_post_norm|l_out)-(?P<layer>\d+)|result_output"
)
# Two questions in a row have only Python between them, unless the graph changes device there.
_LONGEST_QUESTION_SECONDS = 2e-5


class Timer:
    """llama.cpp asks it of each tensor whether to stop there, and tells it when it has."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._asked = clock, 0.0
        self._name = llama_cpp.llama_cpp._lib.ggml_get_name
        self._name.restype, self._name.argtypes = ctypes.c_char_p, [ctypes.c_void_p]
        self.callback = llama_cpp.ggml_backend_sched_eval_callback(self._visit)

    def _visit(self, tensor: int, asks: bool, _: object) -> bool:
        clock, now = self._clock, time.perf_counter()
        if asks and now - self._asked < _LONGEST_QUESTION_SECONDS:
            clock.excuse(now - self._asked)
        self._asked = now if asks else 0.0
        if not (clock.is_running and (end := _ENDS.fullmatch(self._name(tensor).decode()))):
            return not asks
        if asks:
            return True
        if end["layer"] is None:
            clock.charge(None, "embedding" if end["start"] else "output")
        elif (layer := int(end["layer"]), "attention") in clock.sections:
            clock.charge(layer, "feed-forward")
        else:
            clock.charge(layer, "whole layer" if end["name"] == "l_out" else "attention")
        return True
