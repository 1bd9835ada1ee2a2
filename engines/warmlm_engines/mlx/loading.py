"""Weights into memory and out again, and MLX's device and memory limits."""

import shutil
from contextlib import redirect_stdout
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_unflatten
from mlx_lm.utils import load_model, quantize_model, save_config, save_model

from warmlm_engines.lora.factors import read_factors
from warmlm_engines.mlx.architectures import model_classes
from warmlm_engines.mlx.cuda_products import install_cuda_products
from warmlm_engines.mlx.device import is_on_cuda, limit_memory
from warmlm_engines.mlx.experts.layers import cache_experts
from warmlm_engines.mlx.lora import fuse
from warmlm_engines.mlx.vision.tensors import read_tower
from warmlm_engines.protocol import (
    ExportModel,
    LoadError,
    ModelSpec,
    Quantization,
    Recipe,
    Unsupported,
)

_MODES = {"q8": (8, "affine"), "q4": (4, "affine"), "fp8": (8, "mxfp8")}
_COMPANIONS = (
    *("tokenizer*", "tekken.json", "special_tokens_map.json"),
    *("generation_config.json", "chat_template.*", "*processor_config.json"),
)


def configure(spec: ModelSpec) -> None:
    if spec.placement.device.lower() == "cpu":
        mx.set_default_device(mx.Device(mx.cpu))
    if is_on_cuda():
        install_cuda_products()
    limit_memory(spec)
    # A growing KV cache frees buffers of ever new sizes, which MLX would otherwise keep for reuse.
    mx.set_cache_limit(spec.working_bytes // 2)
    if mx.metal.is_available() and spec.placement.mlock is not False:
        # Wired memory is faster, but the system cannot reclaim it: wire what this model can use.
        allowed = int(mx.device_info()["max_recommended_working_set_size"])
        mx.set_wired_limit(min(spec.memory_bytes, allowed))


def load_weights(recipe: Recipe, expert_bytes: int = 0) -> tuple[Any, dict[str, Any]]:
    """The model and its configuration. With `expert_bytes`, its experts stay on disk."""
    try:
        model, config = load_model(
            recipe.weights.path, lazy=True, get_model_classes=model_classes, trust_remote_code=False
        )
    except (ValueError, RuntimeError) as error:
        # MLX raises the other for a file that it cannot read, and for a lack of memory.
        kind = Unsupported if isinstance(error, ValueError) else LoadError
        raise kind(f"mlx-lm cannot load {recipe.weights.path}: {error}") from error
    if expert_bytes:
        cache_experts(model, recipe.weights, expert_bytes)
    if recipe.fused:
        fuse(model, read_factors(recipe.fused))
    return model, settle_weights(model, config, recipe.quantize)


def settle_weights(model: Any, config: dict[str, Any], quantize: Quantization) -> dict[str, Any]:
    """Read them, quantised if that is wanted. Returns the configuration that says so."""
    if quantize in _MODES:
        with redirect_stdout(None):
            config = quantize_model(model, config, None, *_MODES[quantize])[1]
    # One at a time, so that the unquantised weights are never all in memory.
    for _, parameter in list(tree_flatten(model.parameters())):
        mx.eval(parameter)
    mx.clear_cache()
    return config


def export(order: ExportModel) -> None:
    model, config = load_weights(order.recipe)
    if projector := order.recipe.projector:
        for name, part in tree_unflatten(list(read_tower(projector).items())).items():
            model[name] = part
    save_model(order.target, model)
    save_config(config, order.target / "config.json", keep_vision_config=bool(projector))
    for pattern in _COMPANIONS:
        for file in order.recipe.weights.path.glob(pattern):
            shutil.copyfile(file, order.target / file.name)
