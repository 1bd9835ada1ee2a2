"""Whether a follower was made for a model, as far as their headers tell.

One that was not would either abort the engine or, worse, only ever draft wrong tokens.
"""

import re
from collections.abc import Iterator

from warmlm.errors import SettingsError
from warmlm.store.card import reading
from warmlm.store.footprint.counts import Counts
from warmlm.store.head import count_heads
from warmlm_engines.weights import Follower, FollowerKind, Weights, gguf_architecture

_KINDS: dict[str, FollowerKind] = {
    "dflash": "dflash",
    "eagle3": "eagle3",
    "gemma4-assistant": "assistant",
    "gemma4_assistant": "assistant",
    "gemma4_unified_assistant": "assistant",
}
# Each has DFlash's architecture, and a head that drafts in another way. Known by a tensor or a key.
_VARIANTS = {"markov": "DSpark", "dspark": "DSpark", "selector": "DFlash 2", "lilicorr": "LiLiCorr"}
_USUAL_BLOCK = 16
_LAYERS = ("block_count", "num_hidden_layers")
_WIDTH = ("embedding_length", "hidden_size")
_CAUSAL = ("attention.causal", "is_causal", "causal", "dflash_query_causal")
_EMBEDDINGS = re.compile(r"token_embd\.weight|(.*\.)?embed_tokens\.weight")


def fit_follower(weights: Weights, model: Weights) -> Follower:
    with reading(weights.path):
        follower = _describe(weights, _kind(weights), model)
        for fault in _mismatches(follower, model):
            raise SettingsError(
                f"the draft {weights.path} is {follower.title} for another model: {fault}"
            )
    return follower


def _kind(weights: Weights) -> FollowerKind:
    shape, classes = weights.shape, str(weights.metadata.get("architectures"))
    names = " ".join([*weights.tensors, *shape, classes.lower()])
    other = next((title for mark, title in _VARIANTS.items() if mark in names), None)
    kind = _KINDS.get(weights.architecture)
    if "dflash_config" in shape:
        kind = "dflash"
    elif "eagle3" in classes.lower() or ("draft_vocab_size" in shape and "DFlash" not in classes):
        kind = "eagle3"
    elif not kind and (shape.get("nextn_predict_layers") or weights.architecture.endswith("_mtp")):
        kind = "mtp"
    if other or kind is None:
        what = other or weights.metadata.get("architectures") or weights.architecture
        raise SettingsError(
            f"the draft {weights.path} is a kind of drafter that warmlm cannot run ({what}); use "
            "DFlash, EAGLE-3, Gemma 4's assistant, a prediction head or a smaller model"
        )
    return kind


def _describe(weights: Weights, kind: FollowerKind, model: Weights) -> Follower:
    shape = {**weights.shape, **weights.shape.get("dflash_config", {})}
    own, its = Counts(shape), Counts(model.shape)
    count, width = _ordinary_layers(its), its.most(*_WIDTH)
    layers = shape.get("target_layers") or [n + 1 for n in shape.get("target_layer_ids", ())]
    if kind == "eagle3" and not layers:
        named = {**shape.get("eagle_config", {}), **shape}.get("eagle_aux_hidden_state_layer_ids")
        layers = named or [2, count // 2, count - 3]
    # A head's file may come with no configuration, and its layer is like the model's.
    own = its if kind == "mtp" and not weights.is_gguf else own
    heads = own.most("attention.head_count", "num_attention_heads")
    kv_heads = own.most("attention.head_count_kv", "num_key_value_heads", default=heads)
    size = own.most("attention.key_length", "head_dim", default=own.most(*_WIDTH) // (heads or 1))
    kv_layers = {"assistant": 0, "mtp": 1}.get(kind, own.layers(*_LAYERS))
    return Follower(
        weights,
        kind,
        model_layers=count,
        model_width=width,
        vocabulary=_vocabulary(model),
        layers=tuple(map(int, layers)),
        kv_bytes_per_token=4 * kv_layers * kv_heads * size,
        longest=own.most("block_size", default=_USUAL_BLOCK) - 1 if kind == "dflash" else None,
        mask_token=int(shape.get("tokenizer.ggml.mask_token_id", shape.get("mask_token_id", -1))),
        is_causal=next((bool(shape[key]) for key in _CAUSAL if shape.get(key) is not None), None),
        embedding_scale=width**0.5 if model.architecture.startswith("gemma") else 1.0,
    )


def _mismatches(follower: Follower, model: Weights) -> Iterator[str]:
    weights, kind, count = follower.weights, follower.kind, follower.model_layers
    own, architecture = Counts(weights.shape), gguf_architecture(model)
    wanted = {"assistant": "gemma4", "mtp": _made_for(weights)}
    if wanted.get(kind) not in (None, "", architecture.removesuffix("_unified")):
        yield f"it is for the architecture {wanted[kind]}, and this one is {architecture}"
    stated = ("embedding_length_out", "backbone_hidden_size") if kind == "assistant" else ()
    width = own.most(*stated, "target_hidden_size", *_WIDTH)
    width = width or next(
        (t.shape[0] for n, t in weights.tensors.items() if "norm_hidden" in n or "hnorm" in n), 0
    )
    if width != follower.model_width:
        yield f"it reads hidden states of {width} numbers, and these have {follower.model_width}"
    made_for = _ordinary_layers(own) if kind == "mtp" else own.most("num_target_layers")
    if made_for not in (0, count):
        yield f"it was made for {made_for} layers, and this one has {count}"
    if beyond := [layer for layer in follower.layers if not 0 <= layer <= count]:
        yield f"it reads layer {beyond[0]}, and this one has {count}"
    if (size := _vocabulary(weights)) and follower.vocabulary not in (0, size):
        yield f"it has a vocabulary of {size} tokens, and this one has {follower.vocabulary}"
    if kind == "dflash" and not 0 <= follower.mask_token < (follower.vocabulary or 2**31):
        yield "it names no mask token that this one has"
    if kind == "dflash" and not (follower.layers and follower.longest):
        yield "it names no layers to read, or no block to fill"
    heads = own.most("nextn_predict_layers") if weights.is_gguf else count_heads(weights)
    if kind == "mtp" and heads > 1:
        yield f"it has {heads} heads, and only a single one can be run"
    if kind == "assistant":
        its = _last_attention(model)
        for slides, needed in _last_attention(weights).items():
            if needed != (found := its.get(slides)):
                yield f"its KV heads, their size and window are {needed}, and this one's {found}"


def _made_for(head: Weights) -> str:
    """The architecture in GGUF's terms, or "" if it is not stated."""
    if head.is_gguf:
        return head.architecture
    stated = re.sub(r"(_mtp)+$", "", str(head.shape.get("model_type", "")))
    return gguf_architecture(Weights(head.path, {"model_type": stated}, {}))


def _last_attention(gemma: Weights) -> dict[bool, tuple[int, int, int]]:
    """That of its last layer with a window and its last without, whose KV an assistant reads."""
    header, found = Counts(gemma.shape), {}
    for n in range(header.layers(*_LAYERS)):
        if gemma.is_gguf:
            slides = bool(header.at(n, "attention.sliding_window_pattern"))
            size = header.at(n, f"attention.key_length{'_swa' if slides else ''}")
            heads = header.at(n, "attention.head_count_kv")
        else:
            slides = gemma.shape["layer_types"][n] == "sliding_attention"
            size = (
                header.most("head_dim") if slides else header.most("global_head_dim", default=512)
            )
            is_narrow = not slides and gemma.shape.get("attention_k_eq_v")
            heads = header.most(
                *["num_global_key_value_heads"] * bool(is_narrow), "num_key_value_heads"
            )
        window = header.most("attention.sliding_window", "sliding_window") if slides else 0
        found[slides] = heads, size, window
    return found


def _ordinary_layers(header: Counts) -> int:
    return header.layers(*_LAYERS) - header.most("nextn_predict_layers")


def _vocabulary(weights: Weights) -> int:
    """0 if it is not stated."""
    tables = (t.shape[0] for name, t in weights.tensors.items() if _EMBEDDINGS.fullmatch(name))
    return next(tables, 0) or Counts(weights.shape).most("vocab_size")
