"""A LoRA adapter's files, in PEFT's format, mlx-lm's or GGUF, read without their numbers."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, FiniteFloat

from warmlm.errors import AdapterError, SourceError
from warmlm.store.gguf_header import read_gguf_header
from warmlm.store.json_file import read_json
from warmlm.store.safetensors_header import read_safetensors_header
from warmlm.store.selection import ADAPTER_CONFIG, MLX_ADAPTER, PEFT_ADAPTER
from warmlm_engines.weights import (
    Adapter,
    AdapterFormat,
    Delta,
    Stored,
    module_name,
    serves_pictures,
    serves_text,
)

_FACTOR = re.compile(r"(.+?)(?:\.weight)?\.lora_([AaBb])(?:\.weight)?")
# Options of PEFT with which an adapter is more than a sum of low-rank products.
_BEYOND_LORA = (
    *("use_dora", "lora_bias", "modules_to_save", "trainable_token_indices", "fan_in_fan_out"),
    *("alora_invocation_tokens", "layer_replication", "target_parameters", "use_qalora"),
    *("use_bdlora", "arrow_config", "kasa_config"),
)
# The others, such as PiSSA, change the base model's weights as well.
_HARMLESS_STARTS = (True, False, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True, slots=True)
class AdapterCard:
    adapter: Adapter
    # What it says of the model that it was made for.
    base_name: str | None = None
    architecture: str | None = None
    reaches_last_layer: bool = False


class _PeftConfig(BaseModel):
    model_config = ConfigDict(extra="allow")

    base_model_name_or_path: str | None = None
    lora_alpha: FiniteFloat
    alpha_pattern: dict[re.Pattern[str], FiniteFloat] | None = None
    use_rslora: bool = False
    init_lora_weights: bool | str = True
    target_modules: list[str] | str | None = None
    exclude_modules: Any = None
    layers_to_transform: Any = None


class _MlxParameters(BaseModel):
    scale: FiniteFloat
    keys: list[str] | None = None


class _MlxConfig(BaseModel):
    fine_tune_type: str = "lora"
    model: str | None = None
    lora_parameters: _MlxParameters


def adapter_key(path: Path) -> str:
    """A digest of the files' identities. Copying over one changes it, even with its old date."""
    names = (ADAPTER_CONFIG, PEFT_ADAPTER, MLX_ADAPTER)
    files = [path / name for name in names if (path / name).exists()] if path.is_dir() else [path]
    try:
        marks = [(s.st_dev, s.st_ino, s.st_size, s.st_ctime_ns) for s in map(Path.stat, files)]
    except OSError as error:
        raise AdapterError(f"cannot read {error.filename}: {error.strerror}") from error
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]


def read_adapter(path: Path) -> AdapterCard:
    key = adapter_key(path)
    try:
        if path.suffix == ".safetensors" and path.is_file():
            raise AdapterError(
                f"copy {path.name} to {MLX_ADAPTER} or {PEFT_ADAPTER}, beside its {ADAPTER_CONFIG}"
            )
        if not path.is_dir():
            return _read_gguf(path, key)
        return (_read_peft if (path / PEFT_ADAPTER).exists() else _read_mlx)(path, key)
    except OSError as error:
        raise AdapterError(f"cannot read {error.filename}: {error.strerror}") from error
    except SourceError as error:
        raise AdapterError(str(error)) from error


def _read_peft(folder: Path, key: str) -> AdapterCard:
    kind = read_json(folder / ADAPTER_CONFIG, dict[str, Any]).get("peft_type", "LORA")
    if kind != "LORA":
        raise AdapterError(f"it is of the kind {kind}, and only LoRA is supported")
    config = read_json(folder / ADAPTER_CONFIG, _PeftConfig)
    if used := [option for option in _BEYOND_LORA if (config.model_extra or {}).get(option)]:
        raise AdapterError(f"it uses {used[0]}, which is more than LoRA; merge it with PEFT")
    if config.init_lora_weights not in _HARMLESS_STARTS:
        raise AdapterError(
            f"init_lora_weights={config.init_lora_weights} changed the base model too; "
            "save it with PEFT's path_initial_model_for_weight_conversion, or merge it"
        )

    def multiplier(path: str, rank: int) -> float:
        path, patterns = path.removeprefix("base_model.model."), config.alpha_pattern or {}
        own = (a for p, a in patterns.items() if re.fullmatch(rf"(.*\.)?({p.pattern})", path))
        return next(own, config.lora_alpha) / (math.sqrt(rank) if config.use_rslora else rank)

    tensors = read_safetensors_header(folder / PEFT_ADAPTER)
    # PEFT saves a frozen copy of the output layer beside its adapter.
    tensors = {name: t for name, t in tensors.items() if not name.endswith("base_layer.weight")}
    targets = config.target_modules
    picks_layers = config.layers_to_transform is not None or config.exclude_modules
    plain = isinstance(targets, list) and not any(re.search(r"\d\.", name) for name in targets)
    return AdapterCard(
        _adapter(key, "peft", tensors, multiplier),
        config.base_model_name_or_path,
        reaches_last_layer=plain and not picks_layers,
    )


def _read_mlx(folder: Path, key: str) -> AdapterCard:
    config = read_json(folder / ADAPTER_CONFIG, _MlxConfig)
    if config.fine_tune_type != "lora":
        raise AdapterError(f"its fine_tune_type is {config.fine_tune_type}, not lora")
    parameters, tensors = config.lora_parameters, read_safetensors_header(folder / MLX_ADAPTER)
    return AdapterCard(
        _adapter(key, "mlx", tensors, lambda *_: parameters.scale),
        config.model,
        reaches_last_layer=not any(re.search(r"\d\.", name) for name in parameters.keys or ()),
    )


def _read_gguf(file: Path, key: str) -> AdapterCard:
    header, tensors = read_gguf_header(file)
    if header.get("adapter.type") != "lora":
        raise AdapterError(f"{file} is not a LoRA adapter")
    if "adapter.alora.invocation_tokens" in header:
        raise AdapterError("it is an activated LoRA, which applies to only a part of the prompt")
    alpha = header.get("adapter.lora.alpha")
    adapter = _adapter(key, "gguf", tensors, lambda _, rank: alpha / rank if alpha else 1.0)
    return AdapterCard(adapter, architecture=header.get("general.architecture"))


def _adapter(
    key: str,
    format: AdapterFormat,
    tensors: Mapping[str, Stored],
    multiplier: Callable[[str, int], float],
) -> Adapter:
    pairs: dict[str, dict[str, Stored]] = {}
    for name in filter(serves_text, tensors):
        factor = _FACTOR.fullmatch(name)
        if factor is None or len(tensors[name].shape) != 2 or not _is_plain(factor[1], format):
            raise AdapterError(
                f"it holds {name}, and only LoRA on plain matrices is supported: "
                "not on embeddings, norms, biases or experts"
            )
        pairs.setdefault(factor[1], {})[factor[2].lower()] = tensors[name]
    if not pairs:
        raise AdapterError("it changes nothing in a text model")

    deltas, rank_axis = [], int(format == "mlx")
    for path, pair in pairs.items():
        a, b = pair.get("a"), pair.get("b")
        if not (a and b and 0 < a.shape[rank_axis] == b.shape[1 - rank_axis]):
            raise AdapterError(f"its A and B for {path} do not make a pair")
        deltas.append(Delta(module_name(path), a, b, multiplier(path, a.shape[rank_axis])))
    return Adapter(key, format, tuple(deltas), any(map(serves_pictures, tensors)))


def _is_plain(path: str, format: AdapterFormat) -> bool:
    """Outside the layers, llama.cpp would ignore an adapter on most matrices."""
    if format == "gguf":
        return path.startswith("blk.") or path == "output"
    return not re.search(r"embed_tokens|wte", path)
