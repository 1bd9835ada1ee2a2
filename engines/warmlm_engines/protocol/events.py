"""What a worker that serves a model tells the server."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Ending = Literal["stop", "length", "repetition", "grammar_too_complex", "not_a_number"]


@dataclass(frozen=True, slots=True)
class Attached:
    key: str
    fault: str | None = None
    blames_disk: bool = False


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
    is_permanent: bool = False


@dataclass(frozen=True, slots=True)
class Accepted:
    job: int
    # Of all its prompts or inputs.
    prompt_tokens: int
    # For an echo: each prompt's tokens, as bytes.
    pieces: tuple[tuple[bytes, ...], ...] = ()
    # For `Tokenize`: the ids, and their text without a space that the tokenizer puts first.
    tokens: tuple[int, ...] = ()
    text: str = ""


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
    # Whether an encoder was given ids that may be another tokenizer's.
    foreign_ids: bool = False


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
