"""Whether an engine can run a model, from its headers. Every command goes by this."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.metadata import entry_points

from warmlm.errors import SettingsError, UnsupportedModel
from warmlm.store.card import ModelCard
from warmlm_engines.descriptor import DESCRIPTOR_GROUP, Descriptor, Format
from warmlm_engines.protocol import ENGINE_GROUP

_FORMATS: dict[Format, str] = {
    "gguf": "a GGUF file",
    "mlx": "a model that was quantised for MLX",
    "safetensors": "a safetensors checkpoint",
}


@cache
def described_engines() -> Mapping[str, Descriptor]:
    engines = {}
    for point in sorted(entry_points(group=DESCRIPTOR_GROUP), key=lambda point: point.name):
        try:
            engines[point.name] = point.load()(point.name)
        except (ImportError, AttributeError) as error:
            raise SettingsError(f"the engine {point.name} is broken: {error}") from error
    return engines


@cache
def _every_engine() -> list[Descriptor]:
    described = described_engines()
    others = sorted(entry_points(group=ENGINE_GROUP).names - described.keys())
    return [*described.values(), *map(Descriptor, others)]


def engines_that(can: Callable[[Descriptor], bool]) -> str:
    return " or ".join(name for name, engine in described_engines().items() if can(engine))


def can_run(engine: Descriptor, card: ModelCard) -> bool:
    return not (any(_kind_faults(engine, card)) or any(_own_faults(engine, card)))


def check_runs_on(engine: Descriptor, card: ModelCard) -> None:
    for fault in _kind_faults(engine, card):
        raise SettingsError(fault)
    for fault in _own_faults(engine, card):
        able = engines_that(lambda other: can_run(other, card))
        raise UnsupportedModel(f"{fault}; the engine {able} can run it" if able else _refusal(card))


def check_runs(card: ModelCard) -> None:
    """On any engine, whatever the settings."""
    if not any(can_run(engine, card) for engine in _every_engine()):
        raise UnsupportedModel(_refusal(card))


def _refusal(card: ModelCard) -> str:
    readers = (each for each in described_engines().values() if not any(_kind_faults(each, card)))
    faults = [next(_own_faults(engine, card)) for engine in readers]
    return ". ".join(faults) or f"no engine runs {_FORMATS[card.format]} for {card.use}"


def _own_faults(engine: Descriptor, card: ModelCard) -> Iterator[str]:
    yield from engine.model_faults(card.kind, card.weights)
    for fault in engine.encoder_faults(card.weights) if card.pooling else ():
        yield f"{engine.title} cannot run {fault}"


def _kind_faults(engine: Descriptor, card: ModelCard) -> Iterator[str]:
    if card.pooling and not engine.runs_encoders:
        able = engines_that(lambda other: other.runs_encoders)
        yield f"a model for {card.use} runs on the engine {able}, not {engine.name}"
    if card.format not in engine.formats:
        able = engines_that(lambda other: card.format in other.formats)
        yield f"{_FORMATS[card.format]} runs on the engine {able}, not {engine.name}"
