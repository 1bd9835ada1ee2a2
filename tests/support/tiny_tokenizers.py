"""Small tokenizers and templates of the two kinds that real models have."""

import json
from base64 import b64encode

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

from warmlm_engines.tokenizer.huggingface import JsonTokenizer

TEXT = "the quick brown fox jumps over the lazy dog, and then the user asks the model a question. "
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Like the real ones, both open the reply with text that is not there when it is replayed.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% if not enable_thinking %}</think>{% endif %}{% endif %}"
)
TURNS = (
    "{{ bos_token }}{% for m in messages %}<|turn>{{ m.role.replace('assistant', 'model') }}\n"
    "{{ m.content | trim }}<turn|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn>model\n<|channel>thought\n<channel|>{% endif %}"
)


def write_byte_level(folder, text=TEXT, size=320):
    """Qwen's kind. Returns the ids that end a reply."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    visible = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in visible])
    _save(folder, tokenizer, CHATML, eos_token="<|im_end|>")
    return [tokenizer.token_to_id("<|im_end|>"), tokenizer.token_to_id("<|endoftext|>")]


def write_byte_fallback(folder):
    """Gemma's kind, with added tokens that are ordinary text. Returns the ids that end a reply."""
    letters = sorted(set(TEXT.replace(" ", "\u2581")) | set("<>|/\n"))
    merges = [("t", "h"), ("th", "e"), ("\u2581", "the"), ("e", "r"), ("\u2581", "a"), ("o", "x")]
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += [*letters, *("".join(pair) for pair in merges)]
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "\u2581")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens([*pieces[:4], "<|turn>", "<turn|>"])
    visible = ["<|channel>", "<channel|>", "<|tool_call>", "<table>", "\u2581\u2581"]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in visible])
    _save(folder, tokenizer, TURNS, bos_token="<bos>", eos_token="<eos>")
    return [1, tokenizer.token_to_id("<turn|>")]


def write_tekken(folder, version="v13"):
    """Mistral's kind, which ranks more tokens than the model has."""
    words = [f" {word}".encode() for word in TEXT.split()] + [b"the"]
    pieces = {word[a:b] for word in words for a in (0, 1) for b in range(a + 2, len(word) + 1)}
    ranked = [bytes([n]) for n in range(256)] + sorted(pieces, key=lambda p: (len(p), p))
    markers = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]"]
    sizes = {"default_vocab_size": len(ranked) + 20, "default_num_special_tokens": 24}
    tekken = {
        "config": {"pattern": QWEN_SPLIT, "version": version, **sizes},
        "vocab": [{"rank": n, "token_bytes": b64encode(p).decode()} for n, p in enumerate(ranked)],
        "special_tokens": [{"rank": n, "token_str": text} for n, text in enumerate(markers)],
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))
    return folder / "tekken.json"


def against_padding(folder):
    """A `logit_bias`, since random weights spend most tokens of JSON on whitespace and escapes."""
    tokenizer = JsonTokenizer(folder)
    tokens = range(tokenizer.vocabulary.size)
    return {token: -100 for token in tokens if not tokenizer.piece(token).strip(b" \t\r\n\\")}


def _save(folder, tokenizer, template, **special):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **special}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(template)
