"""Whether an adapter was made for a model, judged from the headers of both."""

import re
from dataclasses import replace

from warmlm.errors import AdapterError
from warmlm.store.adapter import AdapterCard
from warmlm_engines.weights import Adapter, Weights, gguf_architecture, module_name, split_module

_BUILD = re.compile(r"(?:[-_.](?:gguf|mlx|bnb|unsloth|\d+bit|b?fp?\d+|qat|dwq))+$")


def fit_adapter(card: AdapterCard, base: Weights) -> Adapter:
    """The part of the adapter that the model can use, or why it is not this model's."""
    adapter, matrices = card.adapter, _matrices(base)
    if card.architecture and card.architecture != gguf_architecture(base):
        raise _mismatch(
            card, f"it is for {card.architecture}, and the model is {base.architecture}"
        )
    deltas = tuple(delta for delta in adapter.deltas if not _is_unused(delta.module, base))
    for delta in deltas:
        a, b = delta.a.shape, delta.b.shape
        shape = (b[1], a[0]) if adapter.format == "mlx" else (b[0], a[1])
        if delta.module not in matrices:
            if delta.module == "lm_head":
                raise AdapterError("it changes lm_head, which this model ties to its embeddings")
            raise _mismatch(card, f"it changes {delta.module}, which this model does not have")
        if shape != matrices[delta.module]:
            sizes = "{} by {} in it, and {} by {}".format(*shape, *matrices[delta.module])
            raise _mismatch(card, f"{delta.module} is {sizes} in this model")

    changed = [split_module(delta.module) for delta in deltas]
    last = max((layer for layer, _ in changed if layer is not None), default=None)
    if card.reaches_last_layer and last is not None:
        parts = {part for _, part in changed}
        for module in matrices:
            layer, part = split_module(module)
            if (layer or 0) > last and part in parts and not _is_unused(module, base):
                raise _mismatch(card, f"it ends at layer {last}, and this model has more layers")
    return replace(adapter, deltas=deltas)


def names_another_base(card: AdapterCard, repository: str) -> bool:
    """Siblings have the same shapes, so that only a name can tell them apart."""
    stated, served = (
        _BUILD.sub("", name.rstrip("/").rpartition("/")[2].lower())
        for name in (card.base_name or repository, repository)
    )
    return not (stated.endswith(served) or served.endswith(stated))


def _matrices(base: Weights) -> dict[str, tuple[int, int]]:
    """Each module's outputs and inputs."""
    matrices = {}
    for name, tensor in base.tensors.items():
        path = name.removesuffix(".weight")
        if path != name and len(tensor.shape) == 2:
            rows, columns = tensor.shape
            if f"{path}.scales" in base.tensors and tensor.type == "U32":
                packing = base.shape.get("quantization") or {}
                columns = columns * 32 // (packing.get(path) or packing).get("bits", 4)
            for part, height in _unstacked(path, rows, base):
                matrices[module_name(part)] = (height, columns)
    return matrices


def _unstacked(path: str, rows: int, base: Weights) -> list[tuple[str, int]]:
    stem, _, part = path.rpartition(".")
    if part == "attn_qkv_gate":
        gate = base.shape["ssm.inner_size"]
        return [(f"{stem}.attn_qkv", rows - gate), (f"{stem}.attn_gate", gate)]
    if part == "ssm_beta_alpha":
        return [(f"{stem}.ssm_beta", rows // 2), (f"{stem}.ssm_alpha", rows // 2)]
    return [(path, rows)]


def _is_unused(module: str, base: Weights) -> bool:
    """Gemma's last layers read earlier layers' KV, and Qwen3.5's last only drafts."""
    layer, part = split_module(module)
    if not base.is_gguf:
        layers, shared = base.shape.get("num_hidden_layers"), base.shape.get("num_kv_shared_layers")
    else:
        layers, shared = base.shape.get("block_count"), base.shape.get("attention.shared_kv_layers")
    if layer is None or layers is None or layer >= layers:
        return False
    reads_shared = layer >= layers - (shared or 0) and part.endswith(("k_proj", "v_proj"))
    return reads_shared or layer >= layers - base.shape.get("nextn_predict_layers", 0)


def _mismatch(card: AdapterCard, detail: str) -> AdapterError:
    base = f" ({card.base_name})" if card.base_name else ""
    return AdapterError(f"it was made for another base model{base}: {detail}")
