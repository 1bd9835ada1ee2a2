"""What the server asks of a worker that serves a model."""

import zlib
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from warmlm_engines.weights import Adapter

# The keys of attached adapters, in order, each with its scale. Empty for the plain base.
LoraSet = tuple[tuple[str, float], ...]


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
    # Whether their sender is known to tokenise for OpenAI's models.
    are_suspect: bool = False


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
    # The rest are llama.cpp's, and mean what they do there.
    typical_p: float = 1.0
    top_n_sigma: float = 0.0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_penalty_last_n: int = 64
    dry_sequence_breakers: tuple[str, ...] = ("\n", ":", '"', "*")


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
    # A request's own grammar, which `lark` calls `@given`.
    given: str | None = None
    # If set, it never sees a thought: it reads this, and then the answer to the character.
    answer_entry: str | None = None
    # Whether a stop may cut into its text. Otherwise one applies only where the text may end.
    may_be_cut: bool = False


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
    # So many tokens come before anything may stop it, unless its grammar ends sooner.
    min_tokens: int = 0
    stop_tokens: frozenset[int] = frozenset()
    bad_words: tuple[str, ...] = ()
    # What the reply is likely to be, for drafts.
    prediction: str = ""
    # If true, control tokens leave no text, but for stop strings and the `markers` of a parser.
    skip_special: bool | None = None
    markers: frozenset[str] = frozenset()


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
class Tokenize:
    """Ask for a text's tokens and their bytes, or the bytes alone. `Accepted` has them."""

    id: int
    given: tuple[Span, ...] | TokenIds
    # With the tokens that the model has around any text, such as BOS.
    framed: bool = False

    @property
    def parts(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class ExpectGrammars:
    """Comes before any job: grammars will have these markers."""

    markers: frozenset[str]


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
