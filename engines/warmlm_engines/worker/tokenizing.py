"""A model's tokenizer, for clients that have none of their own."""

import re

from warmlm_engines.encoding import Frame
from warmlm_engines.protocol import Accepted, TokenIds, Tokenize
from warmlm_engines.tokenizer import Tokenizer


def tokenize(job: Tokenize, tokenizer: Tokenizer, frame: Frame | None = None) -> Accepted:
    """`frame` is an encoder's. A model that generates has only what opens its prompts."""
    if isinstance(given := job.given, TokenIds):
        tokens = list(given.ids)
    elif job.framed and not frame:
        tokens = tokenizer.encode_prompt(given)
    else:
        tokens = tokenizer.encode_spans(given)
        tokens = [*frame[0], *tokens, *frame[-1]] if job.framed and frame else tokens
    known = {token: tokenizer.piece(token) for token in set(tokens)}
    pieces = tuple(map(known.__getitem__, tokens))
    text = _joined(pieces, tokenizer).decode(errors="replace")
    return Accepted(job.id, len(tokens), (pieces,), tuple(tokens), text)


def _joined(pieces: tuple[bytes, ...], tokenizer: Tokenizer) -> bytes:
    """SentencePiece puts a space first, and WordPiece marks the pieces that have none before."""
    probe = b"".join(map(tokenizer.piece, tokenizer.encode_plain("a b")))
    if probe == b"ab":
        # As transformers does, it also takes the space from before a stop or a comma.
        return re.sub(rb" (?:##|(?=[.?!,]))", b"", b" ".join(pieces))
    return b"".join(pieces).removeprefix(b" " if probe.startswith(b" ") else b"")
