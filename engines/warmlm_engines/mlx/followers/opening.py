"""The follower that a model's `draft` asks for."""

import hashlib
from collections.abc import Callable
from typing import Any, cast

import mlx.core as mx
from mlx.nn.layers.quantized import quantize
from mlx_lm.utils import infer_quant_config

from warmlm_engines.mlx.followers.assistant import Assistant
from warmlm_engines.mlx.followers.dflash import DFlash
from warmlm_engines.mlx.followers.eagle import Eagle
from warmlm_engines.mlx.followers.head import Head
from warmlm_engines.mlx.followers.network import Network, Tensors
from warmlm_engines.mlx.followers.tap import LayerTap
from warmlm_engines.mlx.followers.tracker import Tracker
from warmlm_engines.mlx.loading import settle_weights
from warmlm_engines.protocol import LoadError, ModelSpec
from warmlm_engines.weights import Follower, module_name

_KINDS: dict[str, Callable[[LayerTap, Follower], Network]] = {
    "dflash": DFlash,
    "eagle3": Eagle,
    "assistant": Assistant,
}


def open_follower(model: Any, spec: ModelSpec, trace: Callable[[], object]) -> Tracker | None:
    """`trace` builds a pass of one token."""
    if not isinstance(follower := spec.draft, Follower):
        return None
    try:
        tap = LayerTap(model, follower.layers)
        is_head = follower.kind == "mtp"
        network = (
            Head(tap, spec.recipe.weights) if is_head else _KINDS[follower.kind](tap, follower)
        )
        _fill(network, network.renamed(_read(follower)))
        settle_weights(network, {}, spec.recipe.quantize)
        trace()
        blank = mx.zeros_like(network.encode(tap.take())).reshape(1, 1, follower.model_width)
    except (LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise LoadError(
            f"the draft {follower.weights.path} is not {follower.title} that MLX can run with "
            f"this model: {cause}"
        ) from error
    return Tracker(network, blank, _identity(follower), spec.slots)


def _read(follower: Follower) -> Tensors:
    wanted, found = follower.weights.tensors, Tensors()
    for file in {tensor.file for tensor in wanted.values()}:
        found |= cast(Tensors, mx.load(str(file), format="safetensors"))
    return {module_name(name): found[name] for name in wanted if "rotary_emb" not in name}


def _fill(network: Network, tensors: Tensors) -> None:
    """In the float type of the model's states. A router's bias keeps its own."""

    def packing(path: str, module: Any) -> Any:
        return f"{path}.scales" in tensors and infer_quant_config(path, module, tensors)

    quantize(network, class_predicate=packing)
    floats = {
        name: tensor.astype(network.tap.dtype)
        for name, tensor in tensors.items()
        if mx.issubdtype(tensor.dtype, mx.floating) and not name.endswith("correction_bias")
    }
    network.load_weights(list((tensors | floats).items()))
    network.eval()


def _identity(follower: Follower) -> str:
    files = sorted({tensor.file.resolve() for tensor in follower.weights.tensors.values()})
    stamps = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(ascii((follower.kind, follower.layers, stamps)).encode()).hexdigest()
