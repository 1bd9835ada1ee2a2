"""The tokens with which a language model that reranks gives its verdict."""

from pathlib import Path

from warmlm_engines.protocol import LoadError
from warmlm_engines.tokenizer.huggingface import read_json


def yes_and_no(folder: Path) -> tuple[int, ...]:
    vocabulary = read_json(folder / "tokenizer.json").get("model", {}).get("vocab", {})
    if "yes" not in vocabulary or "no" not in vocabulary:
        raise LoadError(f'{folder} has no tokens for "yes" and "no", with which it should rerank')
    return vocabulary["yes"], vocabulary["no"]
