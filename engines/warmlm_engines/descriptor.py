"""What an engine says of itself: what it reads, the settings it takes, its defaults, its memory.

The server decides everything about a model from this, and never from an engine's name. It imports
descriptors into its own process, so they use the standard library alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

from warmlm_engines.memory_model import MemoryModel
from warmlm_engines.protocol import Device, KvType, Placement, Quantization
from warmlm_engines.weights import AdapterFormat, Follower, Weights, is_expert

# An entry point here names a subclass of `Descriptor`, under the name of its engine.
DESCRIPTOR_GROUP = "warmlm.descriptors"
# The settings that not every engine has. `group_size` is that of `kv_cache`.
_USUAL_SETTINGS = frozenset({"threads", "flash_attention", "gpu_layers", "mmap", "experts", "rpc"})
OPTIONAL_SETTINGS = _USUAL_SETTINGS | {"group_size", "expert_cache"}

# "mlx" is a checkpoint that was quantised by MLX.
Format = Literal["gguf", "mlx", "safetensors"]


@dataclass(frozen=True, slots=True)
class ModelKind:
    format: Format
    architecture: str
    is_quantized: bool = False
    is_encoder: bool = False


@dataclass(frozen=True)
class Descriptor:
    """As it stands, it describes an engine that registers no descriptor."""

    name: str

    # The distribution that it runs on, for `warmlm doctor`.
    package: ClassVar[str | None] = None
    # A module that installs that, for `python -m`. Its output says why it could not.
    installer: ClassVar[str | None] = None
    formats: ClassVar[tuple[Format, ...]] = get_args(Format)
    # The format that it exports, and whose builds `warmlm tune` recommends for it.
    own_format: ClassVar[Format | None] = None
    adapter_formats: ClassVar[tuple[AdapterFormat, ...]] = get_args(AdapterFormat)
    runs_encoders: ClassVar[bool] = True
    # Whether `engine = "auto"` takes it for a model that the more suitable engines cannot run.
    is_last_resort: ClassVar[bool] = False
    settings: ClassVar[frozenset[str]] = _USUAL_SETTINGS
    quantizations: ClassVar[tuple[Quantization, ...]] = ("none", "q8", "q4")
    kv_types: ClassVar[tuple[KvType, ...]] = ("f16", "q8", "q4")
    memory_model: ClassVar[type[MemoryModel]] = MemoryModel

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return self.name

    @property
    def is_installed(self) -> bool:
        """If not, its installer is run when a model first needs it."""
        return True

    def suitability(self, model: ModelKind, *, apple_silicon: bool) -> int:
        """`engine = "auto"` takes the highest. With 0, it is used only when it is named."""
        return 0

    def model_faults(self, model: ModelKind, weights: Weights) -> Iterator[str]:
        """Why it cannot run a model in one of its formats, in words for the user.

        The model may not be downloaded yet: its files then hold their headers alone.
        """
        yield from ()

    def sees(self, projector: Weights) -> bool:
        """Whether its backend is `Seeing`, with this projector."""
        return False

    def encoder_faults(self, weights: Weights) -> Iterator[str]:
        """What this encoder has that it cannot run, in words for the user."""
        yield from ()

    def follower_faults(self, follower: Follower, model: Weights) -> Iterator[str]:
        """Why its backend cannot be `Foreseeing` with this follower, in words for the user."""
        yield f"{self.title} runs no such drafters"

    def default_quantization(self, model: ModelKind) -> Quantization:
        return "none"

    def default_step_tokens(self, device: Device) -> int:
        return 1024 if device.dedicated else 512

    def device_faults(self, device: Device, placement: Placement) -> Iterator[str]:
        """Why it cannot honour the placement on this device, in words for the user."""
        yield from ()

    def expert_faults(self, weights: Weights, quantize: Quantization) -> Iterator[str]:
        """Why it cannot keep this model's experts apart from its other weights."""
        if not any(map(is_expert, weights.tensors)):
            yield "experts is set, but this model is not a mixture of experts"

    def verdict(self, *, chosen: bool, apple_silicon: bool, on_gpu: bool) -> str:
        """Why `warmlm tune` chose it, or did not."""
        return "chosen" if chosen else "not chosen"

    def gpu_build(self, kind: str) -> tuple[str, str] | None:
        """If it is compiled for metal, cuda, rocm or vulkan: what that needs, and its variables."""
        return None
