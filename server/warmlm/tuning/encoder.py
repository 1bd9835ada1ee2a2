"""The settings of a model for embeddings or reranking, which has few to choose."""

from dataclasses import dataclass

from warmlm.errors import SettingsError
from warmlm.pool.engine_choice import choose_engine
from warmlm.pool.memory.estimate import Estimator
from warmlm.settings import ModelSettings
from warmlm.store.card import Use
from warmlm.store.preview import Preview
from warmlm.tuning.doctor import Audit
from warmlm.tuning.fit import Build
from warmlm.tuning.machine_class import classify
from warmlm.units import size_text

_SHORTEST_CONTEXT = 512


@dataclass(frozen=True, slots=True)
class TunedEncoder:
    source: str
    use: Use
    engine: str
    device: str
    context: int
    disk_bytes: int
    memory_bytes: int
    truncate: bool = True


def tune_encoder(audit: Audit, source: str, seen: Preview) -> TunedEncoder:
    """It usually runs beside a chat model, so long inputs may take only what that leaves."""
    machine, settings = classify(audit), ModelSettings(source=source)
    engine = choose_engine(seen.card, settings, apple_silicon=audit.hardware.is_apple_silicon)
    build = Build(source, Estimator(seen.card, engine, machine.device, settings), seen.disk_bytes)
    context, room = build.sizes(machine.budget).context, machine.budget * (1 - machine.share)

    def need(context: int) -> int:
        return build.estimate(build.sizes(machine.budget, context=context)).total

    while need(context) > room and context // 2 >= _SHORTEST_CONTEXT:
        context //= 2
    if need(context) > machine.budget:
        raise SettingsError(
            f"{source} needs {size_text(need(context))}, and this machine can give "
            f"{size_text(machine.budget)}; choose a smaller model"
        )
    device = machine.device.name
    return TunedEncoder(
        source, seen.card.use, engine.name, device, context, seen.disk_bytes, need(context)
    )
