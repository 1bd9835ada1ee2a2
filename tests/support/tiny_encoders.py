"""Tiny random encoders as their families are published, with sentence-transformers' answers."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx
import numpy as np
import torch
import transformers
from safetensors.torch import load_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
from tokenizers import AddedToken, Tokenizer, processors

from tests.support.tiny_models import VOCABULARY, randomise
from tests.support.tiny_tokenizers import TEXT, write_byte_level

CONTEXT = 640
QUERY = "what does the fox do?"
# The last is longer than a window, than MPNet's farthest bucket and than a block of queries.
TEXTS = ["the lazy dog", "def f():\n        return 'Ünï 中文'", "a", TEXT * 26]

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": CONTEXT,
    "pad_token_id": 1,
}
_ROBERTA = _COMMON | {"max_position_embeddings": CONTEXT + 2, "layer_norm_eps": 1e-5}
_DECODER = _COMMON | {"num_key_value_heads": 2, "head_dim": 32, "rms_norm_eps": 1e-6}
CONFIGS = {
    "bert": _COMMON,
    "xlm-roberta": _ROBERTA | {"type_vocab_size": 1},
    "mpnet": _ROBERTA,
    "distilbert": {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT}
    | {"dim": 64, "hidden_dim": 128, "n_layers": 2, "n_heads": 4},
    "modernbert": _COMMON
    | {"num_hidden_layers": 4, "local_attention": 16, "global_attn_every_n_layers": 3}
    | {"global_rope_theta": 8e4, "local_rope_theta": 500.0, "classifier_pooling": "mean"}
    | {"norm_eps": 1e-5, "layer_norm_eps": 1e-5},
    "nomic_bert": _COMMON
    | {"n_positions": 8192, "max_trained_positions": CONTEXT, "rotary_emb_base": 1000}
    | {"activation_function": "swiglu", "prenorm": False, "rotary_emb_fraction": 1.0},
    "gemma3_text": _DECODER
    | {"use_bidirectional_attention": True, "query_pre_attn_scalar": 32, "sliding_window": 16}
    | {"num_hidden_layers": 6, "rope_local_base_freq": 500.0},
    "qwen3": _DECODER | {"rope_theta": 1e6, "tie_word_embeddings": True},
}
# The keys of nomic-embed-text's config.json that llama.cpp's converter insists on.
AS_NOMIC_STATES = {
    **dict.fromkeys(("causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"), False),
    "rotary_emb_interleaved": False,
    "rotary_emb_scale_base": None,
    "max_trained_positions": 2048,
}
_POOLING = {"xlm-roberta": "cls", "modernbert": "cls", "qwen3": "lasttoken"}
_DENSE = {
    "gemma3_text": [(64, 256, False, None), (256, 64, False, None)],
    "distilbert": [(64, 32, True, torch.nn.Tanh())],
}
_FRAMES = {
    "bert": ("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1"),
    "xlm-roberta": ("<s> $A </s>", "<s> $A </s> </s> $B </s>"),
    "qwen3": ("$A <|endoftext|>", "$A $B <|endoftext|>"),
}
# As on Qwen3-Reranker's page.
QWEN_PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


@dataclass(frozen=True)
class TinyEncoder:
    folder: Path
    # For each of `texts`: its vector of length 1, or its relevance to `QUERY`.
    expected: np.ndarray
    texts: list
    # Each of its tensors, with MLX's packing of exactly its values at 4 bits.
    packed: list = ()


def make_embedder(folder, kind):
    _checkpoint(folder / "bare", kind, "AutoModel")
    modules = [Transformer(str(folder / "bare")), Pooling(64, _POOLING.get(kind, "mean"))]
    modules += [Dense(*sizes) for sizes in _DENSE.get(kind, ())]
    model = SentenceTransformer(modules=modules)
    packed = [
        (weight.data, randomise(name, weight.data)) for name, weight in model.named_parameters()
    ]
    model.save(str(folder / kind), create_model_card=False)
    # Its config.json is in transformers 5's spelling, and that in `bare` in the older one.
    return TinyEncoder(folder / kind, model.encode(TEXTS, normalize_embeddings=True), TEXTS, packed)


def make_reranker(folder, kind):
    _checkpoint(folder, kind, "AutoModelForSequenceClassification", id2label={0: "LABEL_0"})
    scores = CrossEncoder(str(folder)).predict([(QUERY, text) for text in TEXTS])
    return TinyEncoder(folder, scores[:, None], TEXTS)


def make_qwen_reranker(folder, *, classifier=False):
    """As a language model, or with its two rows made into a classifier."""
    folder, texts = folder / "Qwen3-Reranker", TEXTS[:3]
    if classifier:
        module = _checkpoint(folder, "qwen3", "AutoModelForSequenceClassification", num_labels=1)
    else:
        module = _checkpoint(folder, "qwen3", "AutoModelForCausalLM")
    tokenizer, scores = Tokenizer.from_file(str(folder / "tokenizer.json")), []
    for text in texts:
        ids = tokenizer.encode(QWEN_PROMPT.format(QUERY, text), add_special_tokens=False).ids
        logits = module(torch.tensor([ids])).logits.detach()[0]
        answers = [tokenizer.token_to_id("yes"), tokenizer.token_to_id("no")]
        scores.append(logits.sigmoid() if classifier else logits[-1, answers].softmax(0)[:1])
    return TinyEncoder(folder, np.array(scores), texts)


def write_mlx_build(model, folder):
    """As mlx-embeddings writes one: 4 bits, Dense layers among the rest, and no subfolders."""
    shutil.copytree(source := model.folder, folder, ignore=shutil.ignore_patterns("?_*"))
    tensors = load_file(source / "model.safetensors")
    for n, file in enumerate(sorted(source.glob("?_Dense/model.safetensors"))):
        tensors[f"dense.{n}.weight"] = load_file(file)["linear.weight"]
    packed = {}
    for name, tensor in tensors.items():
        name = f"model.{name}" if re.match(r"layers|norm|embed_tokens", name) else name
        if tensor.ndim == 2:
            names = (name.removesuffix("weight") + part for part in ("weight", "scales", "biases"))
            parts = next(parts for value, parts in model.packed if torch.equal(value, tensor))
            packed |= zip(names, parts, strict=True)
        else:
            packed[name] = mx.array(tensor.numpy())
    mx.save_safetensors(str(folder / "model.safetensors"), packed)
    change_config(folder, quantization={"group_size": 32, "bits": 4})
    return folder


def change_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def _checkpoint(folder, kind, task, **more):
    torch.manual_seed(0)
    config = CONFIGS[kind] | more
    parsed = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(config)))
    module = getattr(transformers, task).from_config(parsed).float().eval()
    for name, weight in module.named_parameters():
        randomise(name, weight.data)
    module.save_pretrained(folder)
    named = {"model_type": kind, "architectures": [type(module).__name__]}
    (folder / "config.json").write_text(json.dumps(config | named))
    _tokenizer(folder, kind)
    return module


def _tokenizer(folder, kind):
    write_byte_level(folder, f"{TEXT}\nyes\nno\n" * 2, 350)
    (folder / "chat_template.jinja").unlink()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    opening, closing = ("<s>", "</s>") if kind == "xlm-roberta" else ("[CLS]", "[SEP]")
    tokenizer.add_special_tokens([opening, closing])
    tokenizer.add_tokens([AddedToken(" " * 8)] if kind == "modernbert" else [])
    tokenizer.add_tokens([f"<unused{n}>" for n in range(tokenizer.get_vocab_size(), VOCABULARY)])
    single, pair = _FRAMES.get(kind, ("[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]"))
    ids = [(text, tokenizer.token_to_id(text)) for text in (opening, closing, "<|endoftext|>")]
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, ids)
    tokenizer.save(str(folder / "tokenizer.json"))
    inputs = ["input_ids", "attention_mask", *(["token_type_ids"] if kind == "bert" else [])]
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}
    settings |= {
        "pad_token": "<|im_end|>",
        "eos_token": "<|endoftext|>" if kind == "qwen3" else closing,
        **({} if kind == "qwen3" else {"bos_token": opening}),
        "model_max_length": CONTEXT,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
