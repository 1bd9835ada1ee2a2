"""Tiny random followers for the tiny models, in the forms in which they are published."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

from tests.support.layouts import add_vocabulary, describe_gemma4, describe_qwen35
from tests.support.loading import reporting
from tests.support.tiny_models import VOCABULARY

# What llama.cpp's own drafting code makes of `TEXT`. `reference_drafts.py` writes it.
REFERENCE = Path(__file__).with_name("reference_drafts.json")
TEXT = [10 + (7 * n * n + 13 * n) % 241 for n in range(72)]
PROMPT, DEPTH = 30, 3
# Each one's kind and model.
CASES = [
    *[(kind, model) for kind in ("dflash", "eagle3") for model in ("qwen3_5", "gemma4")],
    ("assistant", "gemma4"),
    ("mtp", "qwen3_5"),
]

_WIDTH, _DRAFTED = 64, 96
_CONFIG = {
    "hidden_size": _WIDTH,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 500.0,
    "vocab_size": VOCABULARY,
}
# By GGUF's names.
_LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_HEAD_NAMES = {
    **{theirs: f"{{}}.{ours}.weight" for theirs, ours in _LAYER_NAMES.items()},
    "nextn.enorm": "pre_fc_norm_embedding.weight",
    "nextn.hnorm": "pre_fc_norm_hidden.weight",
    "nextn.eh_proj": "fc.weight",
    "output_norm": "norm.weight",
}
_ASSISTANT_NAMES = {
    **{theirs: f"model.{{}}.{ours}.weight" for theirs, ours in _LAYER_NAMES.items()},
    "layer_output_scale": "model.{}.layer_scalar",
    "token_embd": "model.embed_tokens.weight",
    "output_norm": "model.norm.weight",
    **{f"nextn.{end}_projection": f"{end}_projection.weight" for end in ("pre", "post")},
}


def write_follower(kind, model, folder, **changes):
    """A checkpoint's folder, or a GGUF file in it. `changes` are to a checkpoint's config."""
    folder.mkdir(parents=True, exist_ok=True)
    if kind in ("assistant", "mtp"):
        return (_write_head if kind == "mtp" else _write_assistant)(model, folder / f"{kind}.gguf")
    config, shapes = (_dflash if kind == "dflash" else _eagle3)(model.config["model_type"])
    tensors = _random(shapes)
    # Attention is made sharp and loud. Or else every mask would come out as the same token.
    gains = {"q_norm": 3, "o_proj": 10} if kind == "dflash" else {"q_proj": 2}
    tensors = {name: t * gains.get(name.split(".")[-2], 1) for name, t in tensors.items()}
    if kind == "eagle3":
        tensors["d2t"] = 3 * np.arange(_DRAFTED, dtype=np.int64)
        tensors["t2d"] = np.arange(VOCABULARY) % 4 == 0
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def write_checkpoint(kind, model, folder, **changes):
    """The same follower as its maker publishes it. A head is a file, with no configuration."""
    if kind not in ("assistant", "mtp"):
        return write_follower(kind, model, folder, **changes)
    file = write_follower(kind, model, folder)
    tensors = {t.name: np.array(t.data) for t in gguf.GGUFReader(file).tensors}
    file.unlink()
    names = _HEAD_NAMES if kind == "mtp" else _ASSISTANT_NAMES
    named = {}
    for name, tensor in tensors.items():
        layer, part = re.fullmatch(r"(?:blk\.(\d+)\.)?(.+)\.weight", name).groups()
        if part in names:
            place = f"layers.{0 if kind == 'mtp' else layer}"
            named[names[part].format(place)] = tensor - (kind == "mtp" and tensor.ndim == 1)
    if kind == "mtp":
        save_file({f"mtp.{name}": t for name, t in named.items()}, folder / "mtp.safetensors")
        return folder / "mtp.safetensors"
    text = model.config["text_config"]
    own = {"hidden_size": 32, "num_hidden_layers": 2, "layer_types": text["layer_types"][:2]}
    own |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    config = {"model_type": "gemma4_assistant", "backbone_hidden_size": _WIDTH}
    if changes.get("use_ordered_embeddings"):
        named |= _random({"masked_embedding.centroids": (changes["num_centroids"], 32)})
        named["masked_embedding.token_ordering"] = np.random.default_rng(0).permutation(VOCABULARY)
    save_file(named, folder / "model.safetensors")
    own |= changes.pop("text_config", {})
    (folder / "config.json").write_text(json.dumps(config | {"text_config": text | own} | changes))
    return folder


def differences(drafts, kind, name):
    """Another CPU may round a near tie the other way, so one is allowed."""
    expected = json.loads(REFERENCE.read_text())[f"{kind}-{name}"]
    assert len({tuple(draft) for draft in expected}) > len(expected) // 2
    return sum(ours != theirs for ours, theirs in zip(drafts, expected, strict=True))


def rounds(length=PROMPT):
    """The sequence's length at each draft, and how many of its tokens then count as right."""
    number = 0
    while length + DEPTH < len(TEXT):
        yield length, (accepted := number % (DEPTH + 1))
        length, number = length + 1 + accepted, number + 1


def drafts_along(backend, slots, fed=0):
    """Each slot's drafts. The slots hold `fed` tokens of the text, and go on with it together."""
    for start in range(fed, PROMPT, 11):
        backend.run([reporting(backend, s, start, TEXT[start:PROMPT][:11]) for s in slots])
    made = []
    for length, accepted in rounds():
        runs = [reporting(backend, slot, length, TEXT[length : length + 1]) for slot in slots]
        made.append(backend.foresee([(run, DEPTH) for run in runs]))
        for run, draft in zip(runs, made[-1], strict=True):
            run.draft = TEXT[length + 1 :][:accepted] + draft[accepted:]
        backend.run(runs)
        for slot in slots if accepted < DEPTH else ():
            backend.truncate(slot, length + 1 + accepted, None)
    return [list(own) for own in zip(*made, strict=True)]


def _random(shapes):
    random = np.random.default_rng(0)
    return {
        f"{name}.weight": (
            random.normal(0, shape[1] ** -0.5, shape) if shape[1:] else random.normal(1, 0.2, shape)
        ).astype("f4")
        for name, shape in shapes.items()
    }


def _layer(prefix, inputs, norms):
    shapes = {
        "self_attn.q_proj": (128, inputs),
        **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (64, inputs)),
        "self_attn.o_proj": (_WIDTH, 128),
        **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (96, _WIDTH)),
        "mlp.down_proj": (_WIDTH, 96),
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (_WIDTH,)),
        **norms,
    }
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _dflash(model):
    """As z-lab publishes it. Gemma's has a window."""
    is_gemma = model == "gemma4"
    config = _CONFIG | {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "block_size": 8,
        "dflash_config": {"mask_token_id": 380, "target_layer_ids": [0, 4 if is_gemma else 2]},
        "num_hidden_layers": 2,
        "num_target_layers": 6 if is_gemma else 4,
        "layer_types": ["sliding_attention" if is_gemma else "full_attention", "full_attention"],
        "use_sliding_window": is_gemma,
        "sliding_window": 12 if is_gemma else None,
        "tie_word_embeddings": True,
        # llama.cpp has one mask for all layers.
        "is_causal": False,
    }
    norms = dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), (32,))
    shapes = {"fc": (_WIDTH, 2 * _WIDTH), "hidden_norm": (_WIDTH,), "norm": (_WIDTH,)}
    return config, shapes | _layer("layers.0", _WIDTH, norms) | _layer("layers.1", _WIDTH, norms)


def _eagle3(model):
    """Qwen's is as SpecForge saves it, and Gemma's as `speculators` does."""
    shape = _CONFIG | {"model_type": "llama", "num_hidden_layers": 1}
    shapes = {"fc": (_WIDTH, 3 * _WIDTH), "norm": (_WIDTH,), "lm_head": (_DRAFTED, _WIDTH)}
    if model == "gemma4":
        config = {
            "architectures": ["Eagle3Speculator"],
            "transformer_layer_config": shape,
            "norm_before_residual": True,
            "eagle_aux_hidden_state_layer_ids": [1, 2, 3],
        }
        shapes["embed_tokens"], prefix = (VOCABULARY, _WIDTH), "layers.0"
    else:
        config = shape | {
            "architectures": ["LlamaForCausalLMEagle3"],
            "eagle_aux_hidden_state_layer_ids": [1, 2, 4],
        }
        prefix = "midlayer"
    layer = _layer(prefix, 2 * _WIDTH, {"hidden_norm": (_WIDTH,)})
    return config | {"draft_vocab_size": _DRAFTED}, shapes | layer


def _write_head(model, path):
    text = model.config["text_config"]
    norms = ("attn_norm", "post_attention_norm", "nextn.enorm", "nextn.hnorm")
    layer = {
        **dict.fromkeys((*norms, "attn_q_norm", "attn_k_norm"), (_WIDTH,)),
        **dict.fromkeys(("attn_k", "attn_v", "ffn_gate", "ffn_up"), (128, _WIDTH)),
        **dict.fromkeys(("ffn_down", "nextn.eh_proj"), (_WIDTH, 128)),
        "attn_q": (512, _WIDTH),
        "attn_output": (_WIDTH, 256),
    }
    shapes = {f"blk.{text['num_hidden_layers']}.{name}": shape for name, shape in layer.items()}
    shapes |= dict.fromkeys(("token_embd", "output"), (VOCABULARY, _WIDTH))
    writer = _begin(model, path, "qwen35", text["num_hidden_layers"] + 1, 1, _WIDTH)
    describe_qwen35(writer, text)
    add_vocabulary(writer, model, "qwen35")
    # As in a published head, these two are the model's.
    tables = {
        "token_embd.weight": model.module.get_input_embeddings().weight.detach().numpy(),
        "output.weight": model.module.lm_head.weight.detach().numpy(),
    }
    return _finish(writer, shapes | {"output_norm": (_WIDTH,)}, tables)


def _write_assistant(model, path):
    text, width = model.config["text_config"], 32
    shapes = {
        "token_embd": (VOCABULARY, width),
        "output_norm": (width,),
        "nextn.pre_projection": (width, 2 * _WIDTH),
        "nextn.post_projection": (_WIDTH, width),
    }
    for n, size in enumerate((text["head_dim"], text["global_head_dim"])):
        norms = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        layer = {
            **dict.fromkeys(norms, (width,)),
            **dict.fromkeys(("ffn_gate", "ffn_up"), (128, width)),
            "ffn_down": (width, 128),
            "attn_q": (4 * size, width),
            "attn_output": (width, 4 * size),
            "attn_q_norm": (size,),
            "layer_output_scale": (1,),
        }
        shapes |= {f"blk.{n}.{name}": shape for name, shape in layer.items()}
    writer = _begin(model, path, "gemma4-assistant", 2, 2, width)
    writer.add_uint32("gemma4-assistant.embedding_length_out", _WIDTH)
    own = {"layer_types": text["layer_types"][:2], "hidden_size_per_layer_input": 0}
    describe_gemma4(writer, text | own)
    add_vocabulary(writer, model, "gemma4")
    return _finish(writer, shapes)


def _begin(model, path, architecture, layers, heads, width):
    text, writer = model.config["text_config"], gguf.GGUFWriter(path, architecture)
    writer.add_block_count(layers)
    writer.add_nextn_predict_layers(heads)
    writer.add_embedding_length(width)
    writer.add_context_length(text["max_position_embeddings"])
    writer.add_feed_forward_length(text["intermediate_size"])
    writer.add_head_count(text["num_attention_heads"])
    writer.add_head_count_kv(text["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(text["rms_norm_eps"])
    return writer


def _finish(writer, shapes, given=None):
    for name, value in (_random(shapes) | (given or {})).items():
        writer.add_tensor(name, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path
