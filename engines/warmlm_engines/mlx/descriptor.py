"""What the server knows of the engine `mlx`."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

from warmlm_engines.descriptor import Descriptor, ModelKind
from warmlm_engines.encoder_layout import read_encoder_layout
from warmlm_engines.mlx.experts.layout import read_layout
from warmlm_engines.mlx.followers.support import faults
from warmlm_engines.mlx.memory import MlxMemory
from warmlm_engines.mlx.vision.shape import read_shape
from warmlm_engines.protocol import Device, KvType, LoadError, Placement, Quantization
from warmlm_engines.weights import Follower, Weights

# The architectures that mlx-lm runs with another's module. A test holds this to the pinned version.
REMAPPED = frozenset(
    {
        *("mistral", "llava", "phi-msft", "falcon_mamba", "joyai_llm_flash", "kimi_k2"),
        *(
            "qwen2_5_vl",
            "minimax_m2",
            "iquestcoder",
            "xverse",
            "gemma4_unified",
            "deepseek_v41_text",
        ),
    }
)
# Those that it lacks, though their text model is a Llama.
WRAPPED_LLAMAS = frozenset({"idefics3", "smolvlm"})
# It runs this one with another's module, going by the model's class.
_BY_CLASS = "bailing_hybrid"
# The other programs' quantisations that it reads.
_PACKINGS = ("awq", "bitnet", "compressed-tensors", "fp8", "gptq", "modelopt", "mxfp4", "mxfp8")


class MlxDescriptor(Descriptor):
    title = "MLX"
    package = "mlx-lm"
    formats = ("mlx", "safetensors")
    own_format = "mlx"
    adapter_formats = ("mlx", "peft")
    is_last_resort = True
    settings = frozenset({"group_size", "experts", "expert_cache"})
    quantizations = get_args(Quantization)
    kv_types = get_args(KvType)
    memory_model = MlxMemory

    def suitability(self, model: ModelKind, *, apple_silicon: bool) -> int:
        if model.is_encoder and model.format == "safetensors":
            # llama.cpp wins the tie.
            return int(find_spec("mlx_lm") is not None)
        is_at_home = apple_silicon and model.format == "safetensors"
        return 2 if model.format == "mlx" or (is_at_home and _has(model.architecture)) else 0

    def encoder_faults(self, weights: Weights) -> Iterator[str]:
        if weights.metadata.get("quantization_config") and not weights.metadata.get("quantization"):
            yield "a checkpoint with quantization_config"
        try:
            read_encoder_layout(weights)
        except LoadError as error:
            yield str(error)

    def model_faults(self, model: ModelKind, weights: Weights) -> Iterator[str]:
        packing = (weights.metadata.get("quantization_config") or {}).get("quant_method")
        if find_spec("mlx_lm") is None:
            yield "MLX is not installed; on Linux, it comes with warmlm's extra `mlx`"
        elif not (model.is_encoder or _has(model.architecture)):
            yield f"MLX has no code for the architecture {model.architecture!r}"
        elif model.format != "mlx" and packing not in (None, *_PACKINGS):
            yield f"MLX cannot read weights that {packing} has quantised"

    def sees(self, projector: Weights) -> bool:
        try:
            read_shape(projector, None)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            return False
        return True

    def follower_faults(self, follower: Follower, model: Weights) -> Iterator[str]:
        return faults(follower, model)

    def default_step_tokens(self, device: Device) -> int:
        """A step cannot be cancelled, and the CPU backend is slow."""
        return 128 if device.memory_bytes is None else 1024

    def device_faults(self, device: Device, placement: Placement) -> Iterator[str]:
        if placement.mlock and (device.memory_bytes is None or device.dedicated):
            yield "MLX can lock memory only on Metal; leave mlock out"
        if placement.experts != "device" and device.dedicated:
            yield "on a GPU with memory of its own, experts is a setting of llamacpp"

    def expert_faults(self, weights: Weights, quantize: Quantization) -> Iterator[str]:
        try:
            read_layout(weights)
        except LoadError as error:
            yield str(error)
        if quantize != "none":
            yield "MLX cannot quantize experts that stay on disk; use a quantised build"

    def verdict(self, *, chosen: bool, apple_silicon: bool, on_gpu: bool) -> str:
        if chosen:
            return "chosen: it is made for this machine, and mixes adapters in one batch"
        if apple_silicon:
            return "not chosen: it is not installed, or cannot run this model"
        return "not chosen: it is fast only on Apple Silicon"


def _has(architecture: str) -> bool:
    """mlx-lm has a module for each. Importing it here would take seconds and hundreds of MB."""
    spec = find_spec("mlx_lm")
    if not (spec and spec.origin):
        return False
    module = Path(spec.origin).parent / "models" / f"{architecture}.py"
    has_own = architecture.isidentifier() and module.exists()
    return has_own or architecture in {*REMAPPED, *WRAPPED_LLAMAS, _BY_CLASS}
