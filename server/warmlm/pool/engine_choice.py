"""Which engine runs a model, and whether it can honour the model's settings."""

import ast
import platform
from collections.abc import Iterator
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from warmlm.errors import SettingsError
from warmlm.settings import ModelSettings
from warmlm.store.card import ModelCard
from warmlm_engines.protocol import ENGINE_GROUP, Device
from warmlm_engines.weights import is_expert

_ONLY_LLAMACPP = {"threads", "flash_attention", "gpu_layers", "mmap", "experts", "rpc"}
_NOT_FOR_ENCODERS = {"adapters", "draft", "draft_tokens", "kv_tokens", "kv_cache"}


def check_engine_name(name: str) -> None:
    if name != "auto" and name not in (known := entry_points(group=ENGINE_GROUP).names):
        raise SettingsError(
            f"there is no engine {name!r}; use auto, {', '.join(sorted(known))} or remote"
        )


def on_apple_silicon() -> bool:
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def choose_engine(card: ModelCard, settings: ModelSettings, *, apple_silicon: bool) -> str:
    engine = settings.engine
    if engine == "auto":
        plain = card.format == "safetensors"
        native = (
            plain and apple_silicon and not card.pooling and _mlx_has(card.weights.architecture)
        )
        engine = "mlx" if card.format == "mlx" or native else "llamacpp"
    for fault in (*_engine_faults(engine, card, settings), *_model_faults(card, settings)):
        raise SettingsError(fault)
    return engine


def check_device(device: Device, engine: str, settings: ModelSettings) -> None:
    if device.memory_bytes is None and settings.gpu_layers:
        raise SettingsError("gpu_layers is set, but the model runs on the CPU")
    if settings.experts == "host" and not device.dedicated:
        raise SettingsError('experts = "host" is for a GPU with memory of its own; try "disk"')
    if device.memory_bytes is None and settings.mlock and engine == "mlx":
        raise SettingsError("MLX can lock memory only on Metal; leave mlock out")


def _engine_faults(engine: str, card: ModelCard, settings: ModelSettings) -> Iterator[str]:
    kv, given = settings.kv_cache, settings.model_dump(exclude_defaults=True).keys()
    if card.pooling and engine != "llamacpp":
        yield f"a model for {card.use} runs on the engine llamacpp, not {engine}"
    if engine == "llamacpp" and card.format == "mlx":
        yield "this model was quantised for MLX; use the engine mlx, or a GGUF build"
    if engine == "mlx":
        if card.format == "gguf":
            yield "a GGUF file runs on the engine llamacpp, not mlx"
        if foreign := given & _ONLY_LLAMACPP:
            yield f"{min(foreign)} is a setting of llamacpp; MLX has none"
    elif settings.quantize == "fp8":
        yield "fp8 weights need the engine mlx"
    elif "turbo" in kv.keys + kv.values:
        yield "TurboQuant needs the engine mlx; llama.cpp's kv_cache may be q8 or q4"
    if kv.group_size and not (engine == "mlx" and {kv.keys, kv.values} & {"q8", "q4"}):
        yield "kv_cache's group_size is for q8 and q4 on MLX"


def _model_faults(card: ModelCard, settings: ModelSettings) -> Iterator[str]:
    given = {key for key, value in settings.model_dump(exclude_defaults=True).items() if value}
    tensors, heads = card.weights.tensors, card.weights.shape.get("nextn_predict_layers")
    if card.pooling and (useless := given & _NOT_FOR_ENCODERS):
        yield f"a model for {card.use} takes no {min(useless)}"
    if card.quantized and settings.quantize not in (None, "none"):
        yield "quantize is for unquantised safetensors; this model is served as it is"
    if "experts" in given and not any(map(is_expert, tensors)):
        yield "experts is set, but this model is not a mixture of experts"
    if settings.draft == "mtp" and not (heads == 1 and any(".nextn." in name for name in tensors)):
        yield 'draft = "mtp" needs a GGUF file with one multi-token-prediction head'


def _mlx_has(architecture: str) -> bool:
    """Ask mlx-lm's files, since importing it here would take seconds and hundreds of MB."""
    spec = find_spec("mlx_lm")
    if spec is None or spec.origin is None:
        return False
    package = Path(spec.origin).parent
    for statement in ast.parse((package / "utils.py").read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="MODEL_REMAPPING")], value=table):
                architecture = ast.literal_eval(table).get(architecture, architecture)
    return architecture.isidentifier() and (package / "models" / f"{architecture}.py").exists()
