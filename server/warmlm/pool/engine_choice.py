"""Which engine runs a model, and whether it can honour the model's settings."""

import ast
import platform
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from warmlm.errors import SettingsError
from warmlm.settings import ModelSettings
from warmlm.store.card import ModelCard
from warmlm_engines.protocol import ENGINE_GROUP


def check_engine_name(name: str) -> None:
    if name != "auto" and name not in (known := entry_points(group=ENGINE_GROUP).names):
        raise SettingsError(f"there is no engine {name!r}; use auto, {', '.join(sorted(known))}")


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
    _check(engine, card, settings)
    return engine


def _check(engine: str, card: ModelCard, settings: ModelSettings) -> None:
    if card.pooling and engine != "llamacpp":
        raise SettingsError(f"a model for {card.use} runs on the engine llamacpp, not {engine}")
    if card.pooling and (settings.adapters or settings.draft_tokens or settings.kv_tokens):
        raise SettingsError(f"a model for {card.use} takes no adapters, drafts or kv_tokens")
    if engine == "mlx" and card.format == "gguf":
        raise SettingsError("a GGUF file runs on the engine llamacpp, not mlx")
    if engine == "llamacpp" and card.format == "mlx":
        raise SettingsError("this model was quantised for MLX; use the engine mlx, or a GGUF build")
    for key in ("threads", "flash_attention", "gpu_layers", "mmap"):
        if engine == "mlx" and getattr(settings, key) is not None:
            raise SettingsError(f"{key} is a setting of llamacpp; MLX has none")
    if engine == "mlx" and not settings.kv_cache.format.is_plain:
        raise SettingsError("MLX has no quantised kv_cache")
    if card.quantized and settings.quantize not in (None, "none"):
        raise SettingsError(
            "quantize is for unquantised safetensors; this model is served as it is"
        )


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
