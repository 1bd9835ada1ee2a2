"""Whether a wheel's libraries work here. They may crash, so a process of its own tries them.

It uses ctypes alone, since the bindings' own dependencies may not be installed yet.
"""

import ctypes
import signal
import sys
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from warmlm_engines.llamacpp.install.steps import Workshop

_SIDE = 256
_LONGEST_SECONDS = 120


def works(shop: Workshop, wheel: Path, *, on_gpu: bool) -> bool:
    with TemporaryDirectory(dir=shop.folder) as scratch:
        command = [sys.executable, "-P", "-m", __name__, str(wheel), scratch]
        return shop.run("checking llama.cpp", [*command, *["gpu"] * on_gpu])


class _Memory(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def _try(wheel: str, folder: str, on_gpu: bool) -> None:
    with ZipFile(wheel) as archive:
        archive.extractall(folder)
    suffix = "dylib" if sys.platform == "darwin" else "so"
    llama, _ = (ctypes.CDLL(f"{folder}/llama_cpp/lib/lib{n}.{suffix}") for n in ("llama", "mtmd"))

    def call(name: str, *arguments: object, result: Any = c_void_p) -> Any:
        function = llama[name]
        function.restype = result
        value = function(*arguments)
        return c_void_p(value) if result is c_void_p else value

    call("llama_backend_init", result=None)
    if on_gpu and not call("llama_supports_gpu_offload", result=c_bool):
        sys.exit("error: it finds no GPU")
    # Only a kernel shows whether the processor has the instructions that it was built for.
    context = call("ggml_init", _Memory(2**24, None, False))
    matrix = call("ggml_new_tensor_2d", context, 0, c_int64(_SIDE), c_int64(_SIDE))
    product = call("ggml_mul_mat", context, call("ggml_set_f32", matrix, c_float(2)), matrix)
    call("ggml_build_forward_expand", graph := call("ggml_new_graph", context), product)
    call("ggml_graph_compute_with_ctx", context, graph, 1, result=c_int)
    if call("ggml_get_f32_1d", product, 0, result=c_float) != 4 * _SIDE:
        sys.exit("error: it multiplies wrongly")


if __name__ == "__main__":
    signal.alarm(_LONGEST_SECONDS)
    _try(sys.argv[1], sys.argv[2], "gpu" in sys.argv[3:])
