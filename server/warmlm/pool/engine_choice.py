"""Which engine runs a model, and whether it can honour the model's settings."""

import platform
from collections.abc import Collection, Iterator
from importlib.metadata import entry_points

from warmlm.errors import SettingsError
from warmlm.settings import ModelSettings
from warmlm.store.card import ModelCard
from warmlm.store.follower_fit import fit_follower
from warmlm.store.judgement import can_run, check_runs_on, engines_that
from warmlm.store.judgement import described_engines as described_engines
from warmlm_engines.descriptor import OPTIONAL_SETTINGS, Descriptor, ModelKind
from warmlm_engines.protocol import ENGINE_GROUP, Device
from warmlm_engines.weights import Follower, Weights

_NOT_FOR_ENCODERS = {"adapters", "draft", "draft_tokens", "kv_tokens", "kv_cache"}


def check_engine_name(name: str) -> None:
    if name != "auto" and name not in (known := entry_points(group=ENGINE_GROUP).names):
        raise SettingsError(
            f"there is no engine {name!r}; use auto, {', '.join(sorted(known))} or remote"
        )


def on_apple_silicon() -> bool:
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def best_engine(
    model: ModelKind, *, apple_silicon: bool, avoid: Collection[str] = ()
) -> Descriptor:
    """One of `avoid` is chosen only if no other suits."""

    def rank(engine: Descriptor) -> tuple[bool, bool, int]:
        suitability = engine.suitability(model, apple_silicon=apple_silicon)
        return suitability > 0, engine.name not in avoid, suitability

    return max(described_engines().values(), key=rank)


def choose_engine(card: ModelCard, settings: ModelSettings, *, apple_silicon: bool) -> Descriptor:
    if settings.engine == "auto":
        engine = _able_engine(card, apple_silicon=apple_silicon)
    else:
        engine = described_engines().get(settings.engine) or Descriptor(settings.engine)
    check_settings(engine, card, settings)
    return engine


def _able_engine(card: ModelCard, *, apple_silicon: bool) -> Descriptor:
    """Failing any, the most suitable."""
    engines = described_engines().values()
    unable = [engine.name for engine in engines if not can_run(engine, card)]
    best = best_engine(card.kind, apple_silicon=apple_silicon, avoid=unable)
    last_resorts = (each for each in engines if each.is_last_resort and each.name not in unable)
    return next(last_resorts, best) if best.name in unable else best


def check_settings(engine: Descriptor, card: ModelCard, settings: ModelSettings) -> None:
    check_runs_on(engine, card)
    for fault in (*_engine_faults(engine, card, settings), *_model_faults(card, settings)):
        raise SettingsError(fault)


def usable_follower(
    engine: Descriptor, weights: Weights, model: Weights, depth: int | None = None
) -> Follower:
    follower = fit_follower(weights, model)
    for fault in engine.follower_faults(follower, model):
        able = engines_that(lambda other: not any(other.follower_faults(follower, model)))
        advice = f"; it needs the engine {able}" if able else ""
        raise SettingsError(f"the draft {weights.path} is {follower.title}, and {fault}{advice}")
    if depth and depth > (follower.longest or depth):
        raise SettingsError(
            f"draft_tokens is {depth}, but this draft makes {follower.longest} at most"
        )
    return follower


def check_device(device: Device, engine: Descriptor, settings: ModelSettings) -> None:
    if device.memory_bytes is None and settings.gpu_layers:
        raise SettingsError("gpu_layers is set, but the model runs on the CPU")
    if settings.experts == "host" and not device.dedicated:
        raise SettingsError('experts = "host" is for a GPU with memory of its own; try "disk"')
    for fault in engine.device_faults(device, settings.placement):
        raise SettingsError(fault)


def _engine_faults(engine: Descriptor, card: ModelCard, settings: ModelSettings) -> Iterator[str]:
    kv, quantize = settings.kv_cache, settings.quantize
    given = set(settings.model_dump(exclude_defaults=True))
    if foreign := sorted(given & OPTIONAL_SETTINGS - engine.settings):
        able = engines_that(lambda other: foreign[0] in other.settings)
        yield f"{foreign[0]} is a setting of {able}; {engine.title} has none"
    if quantize and quantize not in engine.quantizations:
        able = engines_that(lambda other: quantize in other.quantizations)
        yield f"{quantize} weights need the engine {able}"
    if lacking := [kind for kind in (kv.keys, kv.values) if kind not in engine.kv_types]:
        able = engines_that(lambda other: lacking[0] in other.kv_types)
        own = ", ".join(engine.kv_types)
        kind = "TurboQuant" if lacking[0].startswith("turbo") else lacking[0]
        yield f"{kind} needs the engine {able}; {engine.title}'s kv_cache may be {own}"
    if kv.group_size and not (
        "group_size" in engine.settings and {kv.keys, kv.values} & {"q8", "q4"}
    ):
        titles = (e.title for e in described_engines().values() if "group_size" in e.settings)
        yield f"kv_cache's group_size is for q8 and q4 on {' or '.join(titles)}"
    if "experts" in given:
        yield from engine.expert_faults(card.weights, quantize or "none")
    wanted = "projector" if settings.projector_source else "picture_tokens"
    if card.projector and wanted in given and not engine.sees(card.projector):
        yield f"{wanted} is set, but {engine.title} takes no pictures with {card.projector.path}"


def _model_faults(card: ModelCard, settings: ModelSettings) -> Iterator[str]:
    given = {key for key, value in settings.model_dump(exclude_defaults=True).items() if value}
    tensors, heads = card.weights.tensors, card.weights.shape.get("nextn_predict_layers")
    if card.pooling and (useless := given & _NOT_FOR_ENCODERS):
        yield f"a model for {card.use} takes no {min(useless)}"
    if settings.truncate and not card.pooling:
        yield "truncate is for a model that embeds or reranks; a prompt is never cut"
    if card.pooling and settings.projector_source:
        yield f"a model for {card.use} takes no projector"
    if settings.picture_tokens and not card.projector:
        yield "picture_tokens is set, but this model has no projector"
    if card.quantized and settings.quantize not in (None, "none"):
        yield "quantize is for unquantised safetensors; this model is served as it is"
    if settings.expert_cache and settings.experts != "disk":
        yield 'expert_cache needs experts = "disk"'
    has_head = card.head or (heads == 1 and any(".nextn." in name for name in tensors))
    if settings.draft == "mtp" and not has_head:
        yield (
            'draft = "mtp" needs a model with one multi-token-prediction head; for a build that '
            "was stripped of its own, name the head instead, such as org/name:mtp"
        )
