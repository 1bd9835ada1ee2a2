"""What the worker asks of this engine: its device, a tokenizer, and a loaded model."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

import llama_cpp
import psutil

from warmlm_engines.backend import Backend
from warmlm_engines.clock import Clock
from warmlm_engines.encoding import Encoder, Frame
from warmlm_engines.llamacpp.backend import LlamaCppBackend
from warmlm_engines.llamacpp.convert import converted, export
from warmlm_engines.llamacpp.convert.architecture import read_architecture
from warmlm_engines.llamacpp.encoder import LlamaCppEncoder
from warmlm_engines.llamacpp.library import Library
from warmlm_engines.llamacpp.timing import Timer
from warmlm_engines.llamacpp.tokenizer import GgufTokenizer
from warmlm_engines.lora.gguf_layout import GgufLayout
from warmlm_engines.protocol import Device, ExportModel, ModelSpec, Placement, WriteError
from warmlm_engines.tokenizer import Tokenizer
from warmlm_engines.tokenizer.huggingface import JsonTokenizer
from warmlm_engines.weights import Adapter


class LlamaCppEngine:
    def __init__(self) -> None:
        self._library = Library()

    def device(self, name: str) -> Device:
        if not (gpus := self._library.gpus(name)):
            return Device("CPU")
        name, free = ", ".join(gpu.name for gpu in gpus), sum(gpu.free_bytes for gpu in gpus)
        dedicated = not any(gpu.shares_memory for gpu in gpus)
        return Device(
            name,
            free,
            dedicated,
            ",".join(sorted(gpu.name if "RPC" in gpu.id else gpu.id for gpu in gpus)),
        )

    def tokenizer(self, spec: ModelSpec) -> Tokenizer:
        if spec.weights.is_gguf:
            return GgufTokenizer(
                self._library.load_model(spec.weights.path, Placement(), vocabulary_only=True)
            )
        # Refuse what cannot be converted now, before any request has been accepted.
        read_architecture(spec.weights)
        return JsonTokenizer(spec.weights.path)

    def connect(self, servers: Sequence[str]) -> None:
        self._library.connect(servers)

    def load(self, spec: ModelSpec) -> Backend:
        return LlamaCppBackend(self._library, self._model(spec), spec)

    def load_timed(self, spec: ModelSpec, clock: Clock) -> tuple[Backend, Backend]:
        """A context that has a timer is slower even while the clock stands."""
        backend = partial(LlamaCppBackend, self._library, self._model(spec), spec)
        return backend(), backend(Timer(clock))

    def frame(self, spec: ModelSpec, tokenizer: Tokenizer) -> Frame:
        assert isinstance(tokenizer, GgufTokenizer | JsonTokenizer)
        return tokenizer.frame(pair=spec.recipe.pooling == "rank")

    def load_encoder(self, spec: ModelSpec) -> Encoder:
        return LlamaCppEncoder(self._library, self._model(spec), spec)

    def _model(self, spec: ModelSpec) -> llama_cpp.llama_model_p:
        path = converted(spec.recipe, spec.home)
        # A CPU reads weights a few percent faster from huge pages, which Linux does not give to a
        # mapped file. Only mapping lets a model that nearly fills the memory run at all.
        roomy = spec.memory_bytes < psutil.virtual_memory().available
        placement, on_gpu = spec.placement, bool(self._library.gpus(spec.placement.device))
        is_free = placement.mmap is None and placement.experts != "disk"
        if is_free and sys.platform == "linux" and roomy and not on_gpu:
            placement = replace(placement, mmap=False)
        return self._library.load_model(path, placement, with_head=spec.draft == "mtp")

    def read_adapter(self, spec: ModelSpec, adapter: Adapter) -> object:
        """Converting is about as fast as copying, so the file lasts only until it is dropped."""
        try:
            file = NamedTemporaryFile(suffix=".gguf")  # noqa: SIM115
            GgufLayout(spec.weights).write(adapter, Path(file.name))
        except OSError as error:
            raise WriteError.of("its temporary copy", error, "TMPDIR says where it goes") from error
        return file

    def export(self, order: ExportModel) -> None:
        export(order)
