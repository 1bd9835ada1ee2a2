"""Token ids back to text."""

from tokenizers import Tokenizer

from warmlm.store.source import locate, parse_source
from warmlm_engines.protocol import TokenIds, Tokenize
from warmlm_engines.tokenizer.huggingface import JsonTokenizer
from warmlm_engines.worker.tokenizing import tokenize


def test_word_pieces_are_joined_as_their_own_decoder_does():
    folder = locate(parse_source("sentence-transformers/all-MiniLM-L6-v2"))
    theirs = Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs.no_padding()
    ids = theirs.encode("Hello, unaffable world! Don't (stop) at 3.5?").ids
    text = tokenize(Tokenize(0, TokenIds(tuple(ids))), JsonTokenizer(folder)).text
    assert text == theirs.decode(ids, skip_special_tokens=False)
