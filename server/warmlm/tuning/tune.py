"""Choosing an engine, models and their sizes for a machine: one for speed and one for quality."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from warmlm.errors import SettingsError
from warmlm.pool.engine_choice import best_engine, check_settings
from warmlm.pool.memory.estimate import Estimator
from warmlm.pool.memory.sizing import AGENT_CONTEXT, step_tokens
from warmlm.settings import KvCache, ModelSettings
from warmlm.store.preview import Preview
from warmlm.tuning.catalogue import CATALOGUE, ORIGINAL
from warmlm.tuning.doctor import Audit
from warmlm.tuning.fit import USUAL_CONTEXT, Build, builds_of
from warmlm.tuning.machine_class import MachineClass, classify, verdicts, vllm_is_better
from warmlm.units import size_text
from warmlm_engines.descriptor import Descriptor
from warmlm_engines.memory_model import Sizes
from warmlm_engines.protocol import KvType, Quantization

_SHORTEST_CONTEXT = 2048
# By the free disk.
_PREFIX_DISK = ((40 * 10**9, 10**10), (10**10, 2 * 10**9), (0, 0))
# The quality profile may be this much slower.
_PATIENCE = 3


@dataclass(frozen=True, slots=True)
class TunedModel:
    source: str
    quantization: str
    quantize: Quantization | None
    context: int
    parallel: int
    queue: int
    kv_tokens: int
    batch_tokens: int
    kv_cache: KvType
    disk_bytes: int
    memory_bytes: int


@dataclass(frozen=True, slots=True)
class Tuning:
    engine: str
    device: str
    on_gpu: bool
    why: str
    engines: Mapping[str, str]
    recommends_vllm: bool
    budget_bytes: int
    # What the budget leaves to the system and other programs.
    reserve_bytes: int
    prefix_disk_bytes: int
    chat: TunedModel
    quality: TunedModel
    risks: tuple[str, ...]
    # Values for `draft` from the model's repository, and what each is.
    drafts: Mapping[str, str] = field(default_factory=dict)


def tune(audit: Audit, given: tuple[str, Preview] | None, parallel: int | None = None) -> Tuning:
    machine = classify(audit)
    halved = [machine.parallel >> n for n in range(machine.parallel.bit_length())]
    streams = [parallel] if parallel else halved
    engine = best_engine(
        given[1].card.kind if given else ORIGINAL,
        apple_silicon=audit.hardware.is_apple_silicon,
        avoid=[name for name, installed in audit.engines.items() if installed.device is None],
    )
    if given:
        everyday, finer = _of_source(*given, engine, machine)
    else:
        everyday, finer = _of_catalogue(engine, machine)
    build, chat = _everyday(everyday, machine, streams)
    better = finer[: finer.index(build.having(kv_cache=KvCache())) + 1]
    least = min(USUAL_CONTEXT, chat.context)
    best = next(_fitting(better, machine.budget, [1], least, AGENT_CONTEXT, ["f16"]), None)
    quality = _profile(*best, machine.budget) if best else chat
    memory = (
        machine.device.memory_bytes if machine.device.dedicated else audit.hardware.memory_bytes
    )
    return Tuning(
        engine=engine.name,
        device=machine.device.name,
        on_gpu=machine.device.memory_bytes is not None,
        why=machine.why,
        engines=verdicts(audit, engine, chat.parallel),
        recommends_vllm=vllm_is_better(audit, chat.parallel),
        budget_bytes=machine.budget,
        reserve_bytes=(memory or 0) - machine.budget,
        prefix_disk_bytes=next(
            size for free, size in _PREFIX_DISK if audit.home.free_bytes >= free
        ),
        chat=chat,
        quality=quality,
        risks=tuple(_risks(audit, chat, quality, given)),
    )


def _of_catalogue(engine: Descriptor, machine: MachineClass) -> tuple[list[Build], list[Build]]:
    """The candidates for each profile, the best first. Every day, 4 bits will do."""
    builds = {known: list(known.builds(engine, machine.device)) for known in reversed(CATALOGUE)}
    everyday = [own[0] for known, own in builds.items() if known.active <= machine.active]
    patient = (own for known, own in builds.items() if known.active <= _PATIENCE * machine.active)
    return everyday, [build for own in patient for build in reversed(own)]


def _of_source(
    source: str, seen: Preview, engine: Descriptor, machine: MachineClass
) -> tuple[list[Build], list[Build]]:
    """Every day, the build that was named, or for a checkpoint 8 bits; or else a smaller one."""
    settings = ModelSettings(source=source, quantize=None if seen.card.quantized else "q8")
    check_settings(engine, seen.card, settings)
    own = Build(source, Estimator(seen.card, engine, machine.device, settings), seen.disk_bytes)

    def size(build: Build) -> int:
        return build.need(min(_SHORTEST_CONTEXT, own.trained_context), 1).weights

    offered = (build for build in builds_of(own, seen) if build.quantization != "fp8")
    builds = sorted(offered, key=size, reverse=True)
    return [build for build in builds if size(build) <= size(own)], builds


def _everyday(
    builds: Sequence[Build], machine: MachineClass, streams: Sequence[int]
) -> tuple[Build, TunedModel]:
    """It gives up its share of the budget, and then its context, only if nothing fits."""
    kinds: list[KvType] = ["f16", "q8"]
    context = machine.context
    for room, least in (
        (int(machine.budget * machine.share), context),
        (machine.budget, context),
        (machine.budget, min(context, USUAL_CONTEXT)),
        (machine.budget, _SHORTEST_CONTEXT),
    ):
        for build, sizes in _fitting(builds, room, streams, least, context, kinds):
            return build, _profile(build, sizes, machine.budget)
    need = builds[-1].need(
        min(_SHORTEST_CONTEXT, builds[-1].trained_context), streams[-1], _SHORTEST_CONTEXT
    )
    raise SettingsError(
        f"{builds[-1].source} needs {size_text(need.total)} even at {builds[-1].quantization}, and "
        f"this machine can give {size_text(machine.budget)}; "
        "choose a smaller model, or lower --parallel"
    )


def _fitting(
    builds: Iterable[Build],
    room: int,
    streams: Sequence[int],
    least: int,
    most: int,
    kinds: Sequence[KvType],
) -> Iterator[tuple[Build, Sizes]]:
    """The better build first, then the longer context, then more streams, then the finer KV."""
    for build in builds:
        longest = min(most, build.trained_context)
        halved = (longest >> n for n in range(longest.bit_length()))
        contexts = [each for each in halved if each >= min(least, longest)]
        for context, parallel, kind in product(contexts, streams, kinds):
            typed = build.having(kv_cache=KvCache(keys=kind, values=kind))
            for count in range(parallel, 0, -1):
                # A shorter step is the last resort for keeping the longest context.
                is_last = count == 1 and context == longest
                step = None if is_last else step_tokens(typed.estimator, parallel)
                stated = {"context": context, "parallel": parallel, "kv_tokens": context * count}
                sizes = typed.sizes(room, batch_tokens=step, **stated)
                if typed.estimate(sizes).total <= room:
                    yield typed, sizes


def _profile(build: Build, sizes: Sizes, budget: int) -> TunedModel:
    estimator = build.estimator
    stated = {
        "context": sizes.context,
        "parallel": sizes.parallel,
        "kv_tokens": sizes.kv_tokens,
        "batch_tokens": sizes.step_tokens,
    }
    return TunedModel(
        source=build.source,
        quantization=build.quantization,
        quantize=None if estimator.card.quantized else estimator.quantize,
        queue=8 * sizes.parallel,
        kv_cache=estimator.settings.kv_cache.keys,
        disk_bytes=build.disk_bytes,
        memory_bytes=build.estimate(build.sizes(budget, **stated)).total,
        **stated,
    )


def _risks(
    audit: Audit, chat: TunedModel, quality: TunedModel, given: tuple[str, Preview] | None
) -> Iterator[str]:
    for problem in audit.problems:
        yield " Run: ".join(filter(None, [problem.text, problem.fix]))
    if given is None:
        yield f"The sizes are estimates. `warmlm fit {chat.source}` reads the real files."
    if not (given and given[1].downloaded) and chat.disk_bytes > audit.downloads.free_bytes:
        yield f"{audit.downloads.path} has no room for the {size_text(chat.disk_bytes)} download."
    if chat.kv_cache != "f16":
        yield "The KV cache is quantised, which saves memory and may cost speed."
    if chat.context < AGENT_CONTEXT:
        yield f"A context of {chat.context} tokens will do for chat, but not for a coding agent."
    if (quality.source, quality.quantization) == (chat.source, chat.quantization):
        yield "No better build fits, so the quality profile differs only in its context and KV."
    if audit.hardware.accelerators and classify(audit).device.memory_bytes is None:
        yield "The GPU's memory is small or unknown, so it is not used. To try it, delete device."
    if audit.hardware.laptop:
        yield "A laptop is slower on its battery, and when it is hot."
    if audit.hardware.is_apple_silicon:
        yield "warmlm has not been run on Metal. Check it with `warmlm smoke`."
    yield "Speed was not measured, and other programs may need more than the reserve."
