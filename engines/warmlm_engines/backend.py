"""What an engine gives the worker and the scheduler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from warmlm_engines.clock import Clock
from warmlm_engines.encoding import Encoder, Frame
from warmlm_engines.pictures import Layout, Tile
from warmlm_engines.protocol import Blend as Blend
from warmlm_engines.protocol import Device, ExportModel, LoraSet, MemoryUse, ModelSpec, Picture
from warmlm_engines.sampling import Pick, Sampler
from warmlm_engines.tokenizer import Tokenizer
from warmlm_engines.weights import Adapter


@dataclass(frozen=True, slots=True)
class Traits:
    """What a backend can do. The scheduler plans from this, never from an engine's name."""

    # The width of the logits, which may exceed the tokenizer's vocabulary.
    vocabulary_size: int
    # How many sequences it holds, running or idle; at least the model's `parallel`.
    slots: int
    kv_tokens: int
    step_tokens: int
    # Whether a sequence can be cut at any length. If not, only where a checkpoint was taken.
    rewinds: bool
    # Whether a draft can be cut off right after its step. If not, it needs a checkpoint too.
    drops_drafts: bool
    # Whether a copy shares its source's KV capacity.
    shares_copies: bool
    # Whether the runs of one step may have different LoRA sets.
    mixes_adapters: bool
    # Differs whenever saved states are not interchangeable. None if it cannot save any.
    state_format: str | None
    # If set, drafts can be cut off only when a step's runs, with their drafts, are of one length
    # and no longer than this.
    longest_dropped: int | None = None


@dataclass(slots=True)
class Run:
    """Feed `tokens` to the sequence in `slot`, which holds `start` tokens so far.

    With a sampler, pick the token that follows them. A draft is fed after them.
    """

    slot: int
    start: int
    tokens: Sequence[int]
    sampler: Sampler | None = None
    # Its LoRA set.
    blend: LoraSet = ()
    draft: Sequence[int] = ()
    # If set, the tokens are this tile's from `tile_offset` on, and there is no sampler or draft.
    # A whole tile may be longer than `step_tokens`.
    tile: Tile | None = None
    tile_offset: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Checkpoint:
    """The part of a sequence's state that cannot be rewound, as it stood at one length."""

    state: object
    size: int


class Backend(Protocol):
    """A loaded model. Every call comes from the thread that loaded it."""

    traits: Traits

    def run(self, runs: Sequence[Run]) -> dict[int, Pick]:
        """Do one step, at most one run a slot, and return the picks by slot."""

    def pick_after(self, run: Run, drafted: int) -> Pick:
        """Pick what follows that many tokens of a draft of the last step, which were accepted."""

    def checkpoint(self, slot: int) -> Checkpoint:
        """Save the sequence's present length as one to come back to."""

    def copy(self, source: int, target: int, length: int, checkpoint: Checkpoint | None) -> None:
        """Fill the empty `target` with the first `length` tokens of `source`.

        A backend that does not rewind is given the checkpoint taken at that length.
        """

    def truncate(self, slot: int, length: int, checkpoint: Checkpoint | None) -> None:
        """Keep the first `length` tokens, more than none. The checkpoint is as for `copy`."""

    def clear(self, slot: int) -> None: ...

    def state_size(self, slot: int) -> int:
        """About how many bytes `save` writes for the sequence itself."""

    def save(self, slot: int, checkpoints: Sequence[Checkpoint], path: Path) -> None:
        """Write a sequence and some of its checkpoints to a file, or raise `OSError`."""

    def load(self, slot: int, path: Path) -> list[Checkpoint]:
        """Fill an empty slot from such a file, or raise `OSError`."""

    def attach(self, key: str, adapter: Any) -> None:
        """Take what `Engine.read_adapter` returned. A `LoadError` refuses just the adapter."""

    def detach(self, key: str) -> None: ...


@runtime_checkable
class Foreseeing(Backend, Protocol):
    """A backend that drafts from its model's hidden states: with its own head, or a `Follower`."""

    def foresee(self, depths: Sequence[tuple[Run, int]]) -> list[list[int]]:
        """A draft for each run, which is of one token and has not been fed yet."""


@runtime_checkable
class Seeing(Backend, Protocol):
    """A backend that takes runs of tiles. It owns positions, which are not always indices."""

    def load_projector(self, spec: ModelSpec) -> None:
        """Called once, before any run. After a `LoadError` the backend still serves text."""

    def lay_out(self, picture: Picture, number: int) -> Layout:
        """Called from an intake thread, for a prompt's picture `number`. It reads no pixels.

        A `PictureError` refuses just the request.
        """


@runtime_checkable
class EncodingAhead(Seeing, Protocol):
    """A backend that can let replies go on while it encodes a tile."""

    def encode_ahead(self, run: Run, meanwhile: Callable[[], None]) -> None:
        """Encode the tile that `run` begins, unless that is done, and keep it for the run.

        `meanwhile` is called often while it works, and may do steps of other slots, without tiles.
        """


@runtime_checkable
class Metered(Protocol):
    """A backend or an encoder that can ask its device."""

    def memory_use(self) -> MemoryUse | None:
        """That of the whole process. None on the CPU, or if the device cannot tell."""


class Engine(Protocol):
    """What an entry point in the group `warmlm.engines` returns when it is called."""

    def device(self, name: str) -> Device:
        """Describe what a `Placement`'s device means here."""

    def tokenizer(self, spec: ModelSpec) -> Tokenizer:
        """Open the tokenizer without waiting for the weights."""

    def load(self, spec: ModelSpec) -> Backend: ...

    def read_adapter(self, spec: ModelSpec, adapter: Adapter) -> object:
        """Do the slow part of attaching, on a thread of its own."""

    def export(self, order: ExportModel) -> None:
        """Write a model in this engine's format."""


@runtime_checkable
class EncodingEngine(Engine, Protocol):
    """An engine that also runs recipes with a `pooling`."""

    def frame(self, spec: ModelSpec, tokenizer: Tokenizer) -> Frame: ...

    def load_encoder(self, spec: ModelSpec) -> Encoder: ...


@runtime_checkable
class SpreadingEngine(Engine, Protocol):
    def connect(self, servers: Sequence[str]) -> None:
        """Add other machines' devices to those of this one."""


@runtime_checkable
class ProfilingEngine(Engine, Protocol):
    def load_timed(self, spec: ModelSpec, clock: Clock) -> tuple[Backend, Backend]:
        """A plain backend, and one that finishes each section and tells the running clock."""
