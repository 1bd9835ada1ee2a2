"""What the server knows of the engine `llamacpp`."""

from collections.abc import Iterator
from importlib.util import find_spec

from warmlm_engines.descriptor import Descriptor, ModelKind
from warmlm_engines.encoder_layout import DECODERS
from warmlm_engines.llamacpp import install
from warmlm_engines.llamacpp.architectures import is_unknown
from warmlm_engines.llamacpp.convertible import CannotConvert, read_config
from warmlm_engines.llamacpp.defects import DEFECTS
from warmlm_engines.llamacpp.encoder_support import convertible_layout
from warmlm_engines.llamacpp.followers.support import faults
from warmlm_engines.llamacpp.memory import LlamaCppMemory
from warmlm_engines.llamacpp.vision import smolvlm
from warmlm_engines.protocol import LoadError, Quantization
from warmlm_engines.weights import Follower, Weights

# ggml's switch for each, and what the build needs.
_GPU_BUILDS = {
    "metal": ("METAL", "a Python built for arm64"),
    "cuda": ("CUDA", "the CUDA toolkit"),
    "rocm": ("HIP", "ROCm"),
    "vulkan": ("VULKAN", "the Vulkan SDK"),
}


class LlamaCppDescriptor(Descriptor):
    title = "llama.cpp"
    package = install.PACKAGE
    installer = install.__name__
    formats = ("gguf", "safetensors")
    own_format = "gguf"
    is_last_resort = True
    memory_model = LlamaCppMemory

    @property
    def is_installed(self) -> bool:
        return install.is_installed()

    def suitability(self, model: ModelKind, *, apple_silicon: bool) -> int:
        if model.is_encoder and model.format == "safetensors":
            # Another engine that is there can do as well.
            return int(model.architecture != "mpnet" and find_spec("llama_cpp") is not None)
        return int(model.format in self.formats)

    def model_faults(self, model: ModelKind, weights: Weights) -> Iterator[str]:
        try:
            if not weights.is_gguf:
                read_config(weights)
            elif model.architecture in DEFECTS and not model.is_encoder:
                yield DEFECTS[model.architecture]
            elif is_unknown(model.architecture):
                yield f"llama.cpp cannot read the architecture {model.architecture!r}"
        except CannotConvert as error:
            yield str(error)
        except (LookupError, TypeError, ValueError) as error:
            yield f"its config.json is not as llama.cpp's converter expects: {error!r}"

    def sees(self, projector: Weights) -> bool:
        return projector.is_gguf or projector.architecture in smolvlm.MODEL_TYPES

    def encoder_faults(self, weights: Weights) -> Iterator[str]:
        if not weights.is_gguf and weights.architecture not in DECODERS:
            try:
                convertible_layout(weights)
            except LoadError as error:
                yield str(error)

    def follower_faults(self, follower: Follower, model: Weights) -> Iterator[str]:
        return faults(follower, model)

    def default_quantization(self, model: ModelKind) -> Quantization:
        """An encoder is small, and its vectors are kept for long."""
        return "none" if model.is_quantized or model.is_encoder else "q8"

    def verdict(self, *, chosen: bool, apple_silicon: bool, on_gpu: bool) -> str:
        if not chosen:
            return "not chosen: another suits this model here; it still serves any GGUF file"
        if apple_silicon:
            return "chosen: it runs this model on Metal"
        return f"chosen: it has quantised kernels for this {'GPU' if on_gpu else 'CPU'}"

    def gpu_build(self, kind: str) -> tuple[str, str]:
        switch, need = _GPU_BUILDS[kind]
        return need, f"CMAKE_ARGS=-DGGML_{switch}=on"
