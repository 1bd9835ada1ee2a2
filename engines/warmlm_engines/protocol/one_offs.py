"""Commands for a worker that answers once and ends, with their answers."""

from dataclasses import dataclass
from pathlib import Path

from warmlm_engines.protocol.jobs import Sampling
from warmlm_engines.protocol.model import ModelSpec, Recipe
from warmlm_engines.weights import Adapter, AdapterFormat, Weights

# A profile reports the fastest of so many steps after its prompt.
PROFILED_STEPS = 6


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


OneOff = Probe | Profile | ExportModel | ExportAdapter
