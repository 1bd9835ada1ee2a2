"""The tokenizer inside a GGUF file."""

import ctypes

import llama_cpp

from warmlm_engines.encoding import Frame
from warmlm_engines.protocol import Unsupported, Vocabulary
from warmlm_engines.tokenizer import Tokenizer

_CONTROL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
# Some pre-tokenizers recurse once per character of a run, so the stack bounds a call's text.
_MOST_CHARACTERS = 400_000
_ADDED = _CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED


class GgufTokenizer(Tokenizer):
    def __init__(self, model: llama_cpp.llama_model_p) -> None:
        vocab = llama_cpp.llama_model_get_vocab(model)
        if vocab is None or llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
            raise Unsupported("the GGUF file has no vocabulary")
        self._vocab = vocab

        tokens = range(llama_cpp.llama_vocab_n_tokens(vocab))
        kinds = {
            t: kind for t in tokens if (kind := llama_cpp.llama_vocab_get_attr(vocab, t)) & _ADDED
        }
        self.added = {text: token for token in kinds if (text := self._text(token))}
        bos = llama_cpp.llama_vocab_bos(vocab)
        self.vocabulary = Vocabulary(
            size=len(tokens),
            bos=self._text(bos),
            eos=self._text(llama_cpp.llama_vocab_eos(vocab)),
            added=frozenset(self.added),
            control=frozenset(text for text, t in self.added.items() if kinds[t] & _CONTROL),
        )
        self.ends = frozenset(t for t in tokens if llama_cpp.llama_vocab_is_eog(vocab, t))
        count = ctypes.c_int32()
        suppressed = llama_cpp.llama_vocab_get_suppress_tokens(vocab, ctypes.pointer(count))
        self.suppressed = frozenset(suppressed[: count.value] if suppressed else ())
        # Many GGUF files leave BOS out of their template, and count on it being added.
        if bos >= 0 and llama_cpp.llama_vocab_get_add_bos(vocab):
            self.first = bos

    def piece(self, token: int) -> bytes:
        room = 64
        while True:
            buffer = ctypes.create_string_buffer(room)
            size = llama_cpp.llama_token_to_piece(self._vocab, token, buffer, room, 0, True)
            if size >= 0:
                return buffer.raw[:size]
            room = -size

    def encode(self, text: str) -> list[int]:
        return self._tokenize(text, markers=True)

    def encode_plain(self, text: str) -> list[int]:
        return self._tokenize(text, markers=False)

    def frame(self, *, pair: bool) -> Frame:
        """What the file says to add to a text. RoBERTa, unlike BERT, has two tokens amid a pair."""
        bare, whole = self.encode_plain("a"), self._tokenize_bytes(b"a", markers=False, framed=True)
        start = next(n for n in range(len(whole)) if whole[n : n + len(bare)] == bare)
        before, after = whole[:start], whole[start + len(bare) :]
        # Older files do not say which it is, or say so wrongly. RoBERTa's token tells.
        between = after * 2 if list(map(self._text, after)) == ["</s>"] else after
        return [before, between, after] if pair else [before, after]

    def _tokenize(self, text: str, *, markers: bool) -> list[int]:
        tokens: list[int] = []
        start = 0
        while len(text) - start > _MOST_CHARACTERS:
            # Tokens begin with their space, so that is where a cut changes least.
            end = start + _MOST_CHARACTERS
            cut = text.rfind(" ", start + _MOST_CHARACTERS // 2, end)
            cut = end if cut < 0 else cut
            tokens += self._tokenize_bytes(text[start:cut].encode(), markers=markers)
            start = cut
        return tokens + self._tokenize_bytes(text[start:].encode(), markers=markers)

    def _tokenize_bytes(self, data: bytes, *, markers: bool, framed: bool = False) -> list[int]:
        room = len(data) + 1
        while True:
            tokens = (llama_cpp.llama_token * room)()
            count = llama_cpp.llama_tokenize(
                self._vocab, data, len(data), tokens, room, framed, markers
            )
            if count >= 0:
                return tokens[:count]
            room = -count

    def _text(self, token: int) -> str:
        return self.piece(token).decode(errors="replace") if token >= 0 else ""
