"""A tiny model in the forms that users download: mlx-community's, and a ready-made GGUF file."""

import json
import re
import shutil

import gguf
import mlx.core as mx
import numpy as np


def write_mlx_community(model, folder):
    """4 bits, with the text model under `language_model` and the vision tower still present."""
    shutil.copytree(model.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    weights = {}
    for source, value in _tensors(model):
        name = source.replace("model.language_model.", "language_model.model.")
        name = name.replace("lm_head.", "language_model.lm_head.")
        name = name.replace("model.visual.", "vision_tower.").removeprefix("model.")
        if model.config["model_type"] == "gemma3":
            name = name.replace("vision_tower.", "vision_tower.vision_model.")
        name = name.replace("text_model.", "language_model.")
        if source in model.packed and name.endswith(".weight"):
            stem = name.removesuffix("weight")
            names = (name, f"{stem}scales", f"{stem}biases")
            weights |= zip(names, model.packed[source], strict=True)
        else:
            is_convolution = "conv1d" in name or value.ndim > 3
            weights[name] = mx.array(np.moveaxis(value, 1, -1) if is_convolution else value)
    assert any(name.startswith("vision_") for name in weights)
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    quantization = {"group_size": 32, "bits": 4, "mode": "affine"}
    config = model.config | {"quantization": quantization, "quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_gguf(model, path, tensors_per_file=0, extra=lambda writer: None, heads=0):
    """The text model in float32. Returns the file, or the first part of a split one."""
    text = model.config["text_config"]
    architecture = {"gemma4": "gemma4", "qwen3_5": "qwen35"}[model.config["model_type"]]
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_per_file)
    writer.add_block_count(text["num_hidden_layers"] + heads)
    writer.add_context_length(text["max_position_embeddings"])
    writer.add_embedding_length(text["hidden_size"])
    writer.add_feed_forward_length(text["intermediate_size"])
    writer.add_head_count(text["num_attention_heads"])
    writer.add_head_count_kv(text["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(text["rms_norm_eps"])
    (describe_gemma4 if architecture == "gemma4" else describe_qwen35)(writer, text)
    add_vocabulary(writer, model, architecture)
    extra(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 64)
    for source, value in _tensors(model):
        if "vis" in source:
            continue
        name = source.replace("language_model.", "").replace("dt_bias", "dt_proj.bias")
        name = name.replace("layer_scalar", "layer_scalar.weight")
        value = _tile_value_heads(name, value, text) if "linear_attn" in name else value
        value = -np.exp(value) if name.endswith("A_log") else value
        value = value.squeeze(1) if "conv1d" in name else value
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    first = writer.format_shard_names(path)[0]
    writer.close()
    return first


def write_gguf_with_head(model, path):
    """Qwen3.5 with a random multi-token-prediction head, a full-attention layer and more."""
    text, random = model.config["text_config"], np.random.default_rng(0)
    width, inner, size = text["hidden_size"], text["intermediate_size"], text["head_dim"]
    queries, keys = text["num_attention_heads"] * size, text["num_key_value_heads"] * size
    shapes = {
        **dict.fromkeys(
            ("attn_norm", "post_attention_norm", "nextn.enorm", "nextn.hnorm"), (width,)
        ),
        **dict.fromkeys(("attn_q_norm", "attn_k_norm"), (size,)),
        **dict.fromkeys(("attn_k", "attn_v"), (keys, width)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (inner, width)),
        "attn_q": (2 * queries, width),
        "attn_output": (width, queries),
        "ffn_down": (width, inner),
        "nextn.eh_proj": (width, 2 * width),
    }

    def add_head(writer):
        writer.add_nextn_predict_layers(1)
        for name, shape in shapes.items():
            value = random.normal(size=shape) * 0.01 if shape[1:] else np.ones(shape)
            if name == "nextn.eh_proj":
                # It mostly passes on the hidden state, so it guesses that a token comes twice.
                value[:, width:] += np.eye(width)
            writer.add_tensor(f"blk.{text['num_hidden_layers']}.{name}.weight", value.astype("f4"))

    return write_gguf(model, path, extra=add_head, heads=1)


def _tensors(model):
    qwen = model.config["model_type"] == "qwen3_5"
    for name, tensor in model.module.state_dict().items():
        if name == "lm_head.weight" and name not in model.packed:
            continue
        # transformers stores Qwen3.5's norms less one; both engines want the whole factor.
        shifted = qwen and name.endswith("norm.weight") and not re.search("linear_attn|vis", name)
        yield name, tensor.numpy() + np.float32(shifted)


def _tile_value_heads(name, value, text):
    """transformers repeats each key head for its value heads; llama.cpp cycles through them."""
    groups, heads = text["linear_num_key_heads"], text["linear_num_value_heads"]
    order = sorted(range(heads), key=lambda head: head % (heads // groups))
    if "norm" in name:
        return value
    axis = int("out_proj" in name)
    keys = 2 * groups * text["linear_key_head_dim"] if "qkv" in name or "conv1d" in name else 0
    before, values = np.split(value, [keys], axis)
    parts = np.split(values, heads, axis)
    return np.concatenate([before, *(parts[head] for head in order)], axis)


def describe_gemma4(writer, text):
    wide, narrow = text["global_head_dim"], text["head_dim"]
    writer.add_sliding_window(text["sliding_window"])
    writer.add_sliding_window_pattern([t == "sliding_attention" for t in text["layer_types"]])
    writer.add_shared_kv_layers(text["num_kv_shared_layers"])
    writer.add_embedding_length_per_layer_input(text["hidden_size_per_layer_input"])
    writer.add_final_logit_softcapping(text["final_logit_softcapping"])
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(wide)
    writer.add_key_length_swa(narrow)
    writer.add_value_length_swa(narrow)
    writer.add_rope_dimension_count_swa(narrow)
    writer.add_rope_freq_base(1e6)
    writer.add_rope_freq_base_swa(1e4)
    # Full-attention layers rotate only their first quarter.
    divisors = np.where(np.arange(wide // 2) < wide // 8, 1, 1e30)
    writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))


def describe_qwen35(writer, text):
    rope = text["rope_parameters"]
    writer.add_key_length(text["head_dim"])
    writer.add_value_length(text["head_dim"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(text["head_dim"] * rope["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    writer.add_full_attention_interval(text["full_attention_interval"])
    writer.add_ssm_conv_kernel(text["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(text["linear_key_head_dim"])
    writer.add_ssm_group_count(text["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(text["linear_num_value_heads"])
    writer.add_ssm_inner_size(text["linear_value_head_dim"] * text["linear_num_value_heads"])


def add_vocabulary(writer, model, architecture):
    tokenizer = json.loads((model.folder / "tokenizer.json").read_text())
    size = model.config.get("text_config", model.config)["vocab_size"]
    texts, kinds = [f"[PAD{n}]" for n in range(size)], [gguf.TokenType.UNUSED] * size
    for text, token in tokenizer["model"]["vocab"].items():
        texts[token] = text
        kinds[token] = gguf.TokenType.BYTE if text.startswith("<0x") else gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        texts[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_chat_template((model.folder / "chat_template.jinja").read_text())
    if architecture == "gemma4":
        writer.add_tokenizer_model("gemma4")
        writer.add_add_space_prefix(False)
        writer.add_add_bos_token(True)
        writer.add_bos_token_id(texts.index("<bos>"))
        writer.add_eos_token_id(texts.index("<eos>"))
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("qwen2")
        writer.add_bos_token_id(texts.index("<|endoftext|>"))
        writer.add_eos_token_id(texts.index("<|im_end|>"))
