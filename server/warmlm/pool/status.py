"""What the pool reports of a model."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from warmlm.pool.memory.estimate import Estimate
from warmlm.store.card import Use
from warmlm_engines.protocol import Output

# "waiting" is for memory, or for another process.
State = Literal["unloaded", "waiting", "loading", "ready", "failed"]
# A wait with no progress for so long is called stuck.
STUCK_SECONDS = 10


@dataclass(slots=True)
class Tally:
    """Since the server started. Apart from `generated_tokens`, only finished replies count."""

    load_count: int = 0
    load_seconds: float | None = None
    replies: int = 0
    cache_hits: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    # Loads that failed, and workers that died.
    failures: int = 0

    def count_output(self, output: Output) -> None:
        self.generated_tokens += output.tokens
        if output.finish:
            self.drafted_tokens += output.finish.drafted_tokens
            self.accepted_tokens += output.finish.accepted_tokens

    def count_reply(self, prompt_tokens: int, cached_tokens: int) -> None:
        self.replies += 1
        self.cache_hits += cached_tokens > 0
        self.prompt_tokens += prompt_tokens
        self.cached_tokens += cached_tokens


@dataclass(frozen=True, slots=True)
class AdapterStatus:
    name: str
    default: bool
    fused: bool
    loaded: bool


@dataclass(frozen=True, slots=True)
class WaitStatus:
    what: str
    seconds: int
    # Since it last made progress.
    stalled_seconds: int


@dataclass(frozen=True, slots=True)
class Status:
    name: str
    state: State
    error: str | None
    aliases: tuple[str, ...]
    pinned: bool
    # These are None until the model is on disk.
    use: Use | None
    engine: str | None
    device: str | None
    quantization: str | None
    context: int | None
    kv_tokens: int | None
    estimate: Estimate | None
    # What it holds of the budget, and what its process has in the system's memory.
    memory_bytes: int
    resident_bytes: int
    running: int
    queued: int
    idle_seconds: float | None
    adapters: tuple[AdapterStatus, ...]
    tally: Tally
    # As it was sized.
    parallel: int | None = None
    batch_tokens: int | None = None
    # What it has on its GPU, now and at most, if its engine can tell.
    device_bytes: int | None = None
    device_peak_bytes: int | None = None
    # For a name made by copy or create, the model whose figures these are.
    base: str | None = None
    # When it will be unloaded, if no request comes.
    expires_at: datetime | None = None
    waits: tuple[WaitStatus, ...] = ()
