"""Texts to embeddings, and documents to their relevance to a query."""

import math
import struct
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from warmlm.errors import ContextOverflow, InvalidRequest, ModelUnavailable
from warmlm.inference.model import OpenModel
from warmlm.store.pooling import embedding_width
from warmlm_engines.protocol import Accepted, Encode, Refused, TokenIds, Vector

_FOREIGN_IDS = (
    "input: these token ids cannot be taken for this model's own. Send text: with LangChain, "
    "OpenAIEmbeddings(check_embedding_ctx_length=False). If they are this model's, send them with "
    "its tokenizer's special tokens."
)
_TOO_LONG = (
    'Shorten it, send "truncate": true, or give the model the setting truncate = true '
    "(warmlm serve --truncate)."
)


@dataclass(frozen=True, slots=True)
class Encoded:
    # Little-endian float32, in the order of the inputs.
    vectors: Sequence[bytes]
    tokens: int


def floats(vector: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(vector) // 4}f", vector)


async def embed(
    model: OpenModel, given: Sequence[str | TokenIds], dimensions: int | None, *, truncate: bool
) -> Encoded:
    model.check_use("embeddings")
    highest = (max(each.ids, default=0) for each in given if isinstance(each, TokenIds))
    if max(highest, default=0) >= model.vocabulary.size:
        raise InvalidRequest(_FOREIGN_IDS, "input")
    check_dimensions(dimensions, embedding_width(model.card.weights) or model.card.footprint.width)
    inputs = tuple(each if isinstance(each, TokenIds) else (each,) for each in given)
    return await _run(model, Encode(0, inputs, truncate, dimensions), "input")


async def rerank(
    model: OpenModel, query: str, documents: Sequence[str], *, truncate: bool
) -> Encoded:
    model.check_use("rerank")
    job = Encode(0, tuple((query, document) for document in documents), truncate)
    return await _run(model, job, "documents")


def check_dimensions(dimensions: int | None, width: int) -> None:
    if width < (dimensions or 0):
        raise InvalidRequest(f"dimensions: this model has only {width}.", "dimensions")


async def _run(model: OpenModel, job: Encode, param: str) -> Encoded:
    vectors = [b""] * job.parts
    async with aclosing(model.run(job)) as events:
        async for event in events:
            match event:
                case Vector(_, place, values):
                    # Scaling to length 1 spreads one bad value over all.
                    if math.isnan(floats(values[:4])[0]):
                        raise ModelUnavailable(f"{model.name}: its output is not a number")
                    vectors[place] = values
                case Accepted(prompt_tokens=tokens):
                    pass
                case Refused(foreign_ids=True):
                    raise InvalidRequest(_FOREIGN_IDS, param)
                case Refused(prompt_tokens=0, place=place):
                    raise InvalidRequest(f"{param}[{place}] has no tokens.", f"{param}[{place}]")
                case Refused(prompt_tokens=tokens, place=place):
                    beside = ", with the query" if param == "documents" else ""
                    advice = f" or more{beside}. {_TOO_LONG}"
                    raise ContextOverflow(tokens, model.context, f"{param}[{place}]", advice)
    return Encoded(vectors, tokens)
