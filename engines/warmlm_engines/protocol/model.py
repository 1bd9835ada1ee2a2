"""The model that a worker is to serve."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from warmlm_engines.stamps import Stamps
from warmlm_engines.weights import Adapter, Follower, Weights

# Each needs a row of logits.
DRAFT_TOKENS_PER_STEP = 32
# With a drafter, a recurrent layer on llama.cpp keeps so many earlier states to go back to.
RECURRENT_SNAPSHOTS = 3

Quantization = Literal["none", "q8", "q4", "fp8"]
KvType = Literal["f16", "q8", "q4", "turbo3.5", "turbo2.5"]
# Where a mixture's experts lie: with the other weights, in the system's memory, or in their file.
Experts = Literal["device", "host", "disk"]
# How an encoder makes one vector of a text's, or with "rank" one score of a pair of texts.
Pooling = Literal["mean", "cls", "last", "rank"]


class LoadError(Exception):
    """A model or an adapter cannot be loaded. The message is for the user."""


class Unsupported(LoadError):
    """The engine cannot run this model, or not with these settings. Trying again will not help."""


class WriteError(LoadError):
    """The disk is at fault, and not the model or the adapter."""

    @classmethod
    def of(cls, target: object, error: OSError, advice: str) -> "WriteError":
        # numpy reports a short write without its cause.
        cause = error.strerror or "No space left on device"
        hint = "" if isinstance(error, TimeoutError) else f"; {advice}"
        return cls(f"cannot write {target}: {cause}{hint}")


@dataclass(frozen=True, slots=True)
class Recipe:
    """The weights, and what is done to them as they load."""

    weights: Weights
    quantize: Quantization = "none"
    fused: Adapter | None = None
    # None for a model that generates text.
    pooling: Pooling | None = None
    # What turns pictures into the model's input: a GGUF file, or that part of its checkpoint.
    projector: Weights | None = None


@dataclass(frozen=True, slots=True)
class Placement:
    """Where and how an engine runs a model. None leaves the choice to it."""

    device: str = "auto"
    gpu_layers: int | None = None
    threads: int | None = None
    flash_attention: bool | None = None
    mmap: bool | None = None
    mlock: bool | None = None
    experts: Experts = "device"
    # llama.cpp's RPC servers, as host:port.
    rpc: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class KvFormat:
    keys: KvType = "f16"
    values: KvType = "f16"
    # How many numbers share a scale in q8 and q4, on MLX.
    group_size: int = 64

    @property
    def is_plain(self) -> bool:
        return self.keys == self.values == "f16"


@dataclass(frozen=True, slots=True)
class TurnEnd:
    """What a template writes after the model's answer: in the last turn, and in an earlier one."""

    # Stands for the end of text, which is not known before the tokenizer is open.
    EOS: ClassVar[str] = "\0"

    last: str
    earlier: str
    # What it writes between a thought and the answer.
    midway: str


@dataclass(frozen=True, slots=True)
class ModelSpec:
    """The model that a worker serves, in the sizes that the memory budget has granted."""

    engine: str
    recipe: Recipe
    home: Path
    parallel: int
    # How many sequences it holds, running or idle.
    slots: int
    context: int
    kv_tokens: int
    step_tokens: int
    checkpoint_bytes: int
    # The estimate of all that it needs, and the part of that for the temporaries of a step.
    memory_bytes: int
    working_bytes: int
    placement: Placement = Placement()
    # A fixed depth of drafts. None adapts it.
    draft_tokens: int | None = None
    # Where prefixes go when they leave the KV capacity.
    spill_memory_bytes: int = 0
    spill_disk_bytes: int = 0
    kv_format: KvFormat = KvFormat()
    # What drafts, beside the prompt: another model, a follower, or this one's own prediction head.
    draft: "ModelSpec | Follower | Literal['mtp'] | None" = None
    turn_end: TurnEnd | None = None
    # The part of `memory_bytes` for the libraries and the tokenizer.
    runtime_bytes: int = 0
    # The most that a picture may take. None leaves that to the model.
    picture_tokens: int | None = None
    # The engine's own cache of experts that lie on disk.
    expert_bytes: int = 0
    # Its files as the server read them. A worker that finds others does not serve.
    files: Stamps = field(default_factory=Stamps)

    @property
    def weights(self) -> Weights:
        return self.recipe.weights
