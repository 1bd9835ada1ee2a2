"""What crosses the pipe between the server and a worker.

Both ends import this, so it uses the standard library alone. The server sends a `ModelSpec`, then
any number of `Job` (or for an encoder, `Encode`), `Cancel`, `Attach` and `Detach`, and then
`Close`. The worker sends `Opened`, then `Loaded`; it answers each job with `Accepted` or `Refused`,
and sends a `Step` for each step, and now and then a `MemoryUse`. `Failed` is its last. One that
is sent a `OneOff` answers it once and ends.
"""

import pickle
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from warmlm_engines.weights import Adapter, AdapterFormat, Follower, Weights

ENGINE_GROUP = "warmlm.engines"
FRAME_HEADER = struct.Struct("<Q")
# Each needs a row of logits.
DRAFT_TOKENS_PER_STEP = 32
# With a drafter, a recurrent layer on llama.cpp keeps so many earlier states to go back to.
RECURRENT_SNAPSHOTS = 3
# A profile reports the fastest of so many steps after its prompt.
PROFILED_STEPS = 6

Quantization = Literal["none", "q8", "q4", "fp8"]
KvType = Literal["f16", "q8", "q4", "turbo3.5", "turbo2.5"]
# Where a mixture's experts lie: with the other weights, in the system's memory, or in their file.
Experts = Literal["device", "host", "disk"]
# How an encoder makes one vector of a text's, or with "rank" one score of a pair of texts.
Pooling = Literal["mean", "cls", "last", "rank"]
Ending = Literal["stop", "length", "repetition", "grammar_too_complex", "not_a_number"]
# The keys of attached adapters, in order, each with its scale. Empty for the plain base.
LoraSet = tuple[tuple[str, float], ...]


class LoadError(Exception):
    """A model or an adapter cannot be loaded. The message is for the user."""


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

    @property
    def weights(self) -> Weights:
        return self.recipe.weights


@dataclass(frozen=True, slots=True)
class Span:
    """A piece of a prompt. A literal one stays text even where it spells a marker token."""

    text: str
    literal: bool = False


@dataclass(frozen=True, slots=True)
class Picture:
    """Upright, opaque, and in 8-bit RGB."""

    width: int
    height: int
    # Differs whenever the size or a pixel does.
    digest: bytes
    # Compressed, because an agent sends all its screenshots again in every turn.
    packed: bytes = field(repr=False, compare=False)

    @property
    def pixels(self) -> bytes:
        """Row by row, three bytes each."""
        return zlib.decompress(self.packed)


@dataclass(frozen=True, slots=True)
class TokenIds:
    """Used as they are, with nothing added."""

    ids: tuple[int, ...]


Prompt = tuple[Span | Picture, ...] | TokenIds


@dataclass(frozen=True, slots=True)
class Sampling:
    """How to pick tokens. The defaults leave the model's distribution as it is."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: tuple[tuple[int, float], ...] = ()
    seed: int | None = None
    # How many alternatives to report for each token; None reports no probabilities at all.
    top_logprobs: int | None = None
    # If set, all three penalties count just so many of the last tokens, the prompt's among them.
    penalty_window: int | None = None


@dataclass(frozen=True, slots=True)
class Thinking:
    """The markers of a thought, which may open the reply or come later in it."""

    open: str
    close: str
    # Whether the prompt has opened it already.
    is_open: bool = False
    # After this many tokens, it is closed for the model.
    budget: int | None = None
    # What begins a call. One that is whole, and that the reply ends on, is the answer.
    interruption: str | None = None
    # What follows a thought, and is no part of the answer.
    after: str = ""


PhraseKind = Literal["key", "optional key", "value", "text"]


class Phrase(NamedTuple):
    """A likely spelling, for drafts: an object's key up to its value, a value, or other text."""

    kind: PhraseKind
    text: str


@dataclass(frozen=True, slots=True)
class Grammar:
    """The texts that the reply may be, in llguidance's Lark. It sees a thought as an empty one."""

    lark: str
    # The control tokens that may spell their text in it.
    markers: frozenset[str] = frozenset()
    # Text that it reads first, to judge a reply; and to judge the calls in a thought, if it can.
    entry: str = ""
    calls_entry: str | None = None
    phrases: tuple[Phrase, ...] = ()


@dataclass(frozen=True, slots=True)
class Generation:
    """What to make from each prompt. With no choices, its tokens are only counted."""

    sampling: Sampling = Sampling()
    choices: int = 1
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    stop_loops: bool = False
    thinking: Thinking | None = None
    grammar: Grammar | None = None
    # Its LoRA set.
    blend: LoraSet = ()
    # Report the prompt's pieces, and if the sampling reports probabilities, theirs too.
    echo: bool = False


@dataclass(frozen=True, slots=True)
class Job:
    """Its choices are numbered through all its prompts."""

    id: int
    prompts: tuple[Prompt, ...]
    generation: Generation
    # The marker that opens each message: a later prompt is likely to part from this one there.
    boundary: str | None = None

    @property
    def parts(self) -> int:
        return len(self.prompts) * self.generation.choices


@dataclass(frozen=True, slots=True)
class Encode:
    """A job for an encoder. An input is one text, or for ranking a query and a document."""

    id: int
    inputs: tuple[tuple[str, ...] | TokenIds, ...]
    truncate: bool = False
    dimensions: int | None = None

    @property
    def parts(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True, slots=True)
class Cancel:
    job: int


@dataclass(frozen=True, slots=True)
class Attach:
    """Load an adapter. Jobs may use it once it is `Attached`."""

    adapter: Adapter


@dataclass(frozen=True, slots=True)
class Detach:
    """Free an adapter that no job uses."""

    key: str


@dataclass(frozen=True, slots=True)
class Close:
    """Save the prefixes that are worth it, and end."""


@dataclass(frozen=True, slots=True)
class Attached:
    key: str
    fault: str | None = None


@dataclass(frozen=True, slots=True)
class Probe:
    """Ask for an engine's `Device`."""

    engine: str
    device: str = "auto"
    rpc: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    # What a GPU lets us use, and whether that is apart from the system's memory.
    memory_bytes: int | None = None
    dedicated: bool = False
    # Tells one such memory from another.
    id: str = ""


@dataclass(frozen=True, slots=True)
class ExportModel:
    engine: str
    recipe: Recipe
    sampling: Sampling
    target: Path


@dataclass(frozen=True, slots=True)
class ExportAdapter:
    adapter: Adapter
    base: Weights
    base_name: str
    format: AdapterFormat
    target: Path


@dataclass(frozen=True, slots=True)
class Profile:
    """Ask for the `Timings` of reading so many tokens, and of one step after them."""

    spec: ModelSpec
    prompt_tokens: int


@dataclass(frozen=True, slots=True)
class Phase:
    # With nothing forced.
    plain_seconds: float
    # By layer and section. A layer of None is what lies outside them.
    sections: dict[tuple[int | None, str], float]


@dataclass(frozen=True, slots=True)
class Timings:
    prefill: Phase
    decode: Phase


@dataclass(frozen=True, slots=True)
class Exported:
    pass


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """What a template needs to know of a tokenizer."""

    size: int
    bos: str
    eos: str
    # Tokens that are matched whole, wherever their text appears. Control tokens are among them.
    added: frozenset[str]
    control: frozenset[str]


@dataclass(frozen=True, slots=True)
class Opened:
    """The tokenizer is ready, so jobs can be judged. The weights are still to come."""

    vocabulary: Vocabulary


@dataclass(frozen=True, slots=True)
class Loaded:
    # Why its projector cannot be used. The model then serves text alone.
    picture_fault: str | None = None


@dataclass(frozen=True, slots=True)
class MemoryUse:
    """The bytes that a worker has on its GPU, and the most that it has had."""

    now: int
    peak: int


@dataclass(frozen=True, slots=True)
class Failed:
    reason: str


@dataclass(frozen=True, slots=True)
class Accepted:
    job: int
    # Of all its prompts or inputs.
    prompt_tokens: int
    # For an echo: each prompt's tokens, as bytes.
    pieces: tuple[tuple[bytes, ...], ...] = ()


@dataclass(frozen=True, slots=True)
class Refused:
    """The grammar has a fault; or else the prompt at `place` is empty, too long or unreadable."""

    job: int
    prompt_tokens: int
    grammar_fault: str | None = None
    place: int = 0
    # The text of a token that the tokenizer has and the model lacks.
    foreign_token: str | None = None
    picture_fault: str | None = None


@dataclass(frozen=True, slots=True)
class Logprob:
    piece: bytes
    logprob: float
    alternatives: tuple["Logprob", ...] = ()


@dataclass(frozen=True, slots=True)
class Finish:
    """Why a choice ended, and what it took."""

    reason: Ending
    completion_tokens: int
    reasoning_tokens: int
    cached_tokens: int
    forward_passes: int
    drafted_tokens: int
    accepted_tokens: int
    queue_seconds: float
    prefill_seconds: float
    decode_seconds: float
    # The stop string that ended it.
    stop: str | None = None


class Output(NamedTuple):
    """What one step added to one choice. A tuple is several times faster to make and to pickle."""

    job: int
    choice: int
    reasoning: str
    text: str
    logprobs: tuple[Logprob, ...]
    tokens: int
    tokens_left: int
    finish: Finish | None = None


class Vector(NamedTuple):
    """For one input, as float32: an embedding of length 1, or a relevance from 0 to 1."""

    job: int
    place: int
    values: bytes


@dataclass(frozen=True, slots=True)
class Step:
    outputs: tuple[Output | Vector, ...]


OneOff = Probe | Profile | ExportModel | ExportAdapter
Command = ModelSpec | Job | Encode | Cancel | Attach | Detach | Close | OneOff
Event = (
    Opened
    | Loaded
    | Failed
    | Accepted
    | Refused
    | Step
    | MemoryUse
    | Attached
    | Device
    | Timings
    | Exported
)


# The names that these were released under.
Blend, Errand = LoraSet, OneOff


def frame(message: Command | Event) -> bytes:
    """A length, then a pickle. The pipe is private to a parent and its child."""
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return FRAME_HEADER.pack(len(body)) + body
