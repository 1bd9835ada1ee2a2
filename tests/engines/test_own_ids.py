"""Which token ids an encoder takes for its own, with real tokenizers."""

from functools import cache

import pytest

from tests.conftest import SMOLLM
from warmlm.store.source import locate, parse_source
from warmlm_engines.tokenizer.huggingface import JsonTokenizer
from warmlm_engines.worker.own_ids import OwnIds

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE = (
    "Berlin is well known for its museums, and many people come from far away to see them; some "
    "stay a week, others move there and never leave (or so they say)."
)
# In cl100k_base. Many of the short ones are also what MiniLM's tokenizer makes of other words.
OPENAIS = {
    "hello world": "15339 1917",
    "cat": "4719",
    "#": "2",
    "vector search latency": "3295 2778 40370",
    "What do foxes eat?": "3923 656 39935 288 8343 30",
    "如何重置密码": "30624 99849 30358 22324 33967",
    "The quick brown fox jumps over the lazy": "791 4062 14198 39935 35308 927 279 16053",
    SENTENCE: "95509 374 1664 3967 369 1202 51677 11 323 1690 1274 2586 505 3117 3201 311 1518 "
    "1124 26 1063 4822 264 2046 11 3885 3351 1070 323 2646 5387 320 269 779 814 2019 570",
}


@cache
def tokenizer_of(name):
    return JsonTokenizer(locate(parse_source(name)))


# As BERT, XLM-RoBERTa and Qwen3-Embedding frame a text.
@pytest.mark.parametrize("frame", [([101], [102]), ([0], [2]), ([], [49151])])
@pytest.mark.parametrize("name", [MINILM, SMOLLM])
def test_openais_ids_are_never_taken(name, frame):
    tokenizer = tokenizer_of(name)
    own = OwnIds(tokenizer, frame)
    for text, written in OPENAIS.items():
        ids = [token for token in map(int, written.split()) if token < tokenizer.vocabulary.size]
        assert not own.are_own([ids], are_suspect=True), text
        assert len(ids) < 7 or not own.are_own([ids], are_suspect=False), text


@pytest.mark.parametrize("frame", [([101], [102]), ([0], [2])])
def test_any_text_is_taken_with_its_special_tokens(frame):
    tokenizer = tokenizer_of(MINILM)
    for text in OPENAIS:
        ids = frame[0] + tokenizer.encode(text) + frame[1]
        assert OwnIds(tokenizer, frame).are_own([ids], are_suspect=True)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        (MINILM, ["hello world"]),
        (MINILM, ["What do foxes eat?"]),
        (MINILM, ["cat", "The quick brown fox jumps over the lazy dog"]),
        (SMOLLM, [SENTENCE]),
    ],
)
def test_a_sentence_is_taken_without_them(name, texts):
    tokenizer = tokenizer_of(name)
    own = OwnIds(tokenizer, tokenizer.frame(pair=False))
    assert own.are_own([*map(tokenizer.encode, texts)], are_suspect=True)


def test_a_window_may_begin_within_a_word():
    tokenizer = tokenizer_of(MINILM)
    ids = tokenizer.encode(f"Zyxwvut {SENTENCE}")[1:]
    assert tokenizer.piece(ids[0]).startswith(b"##")
    assert OwnIds(tokenizer, tokenizer.frame(pair=False)).are_own([ids], are_suspect=True)
