"""Texts to embeddings, and documents to their relevance to a query."""

import math
import struct
from collections.abc import Mapping, Sequence, Sized
from contextlib import aclosing
from dataclasses import dataclass
from typing import cast

from warmlm.chat.generation import check_tokens, check_use
from warmlm.errors import ContextOverflow, InvalidRequest, ModelUnavailable
from warmlm.pool.member import Member
from warmlm.pool.model import Model
from warmlm.pool.remote_model import RemoteModel
from warmlm.pool.residence import OpenModel
from warmlm_engines.protocol import Accepted, Encode, Refused, TokenIds, Vector


@dataclass(frozen=True, slots=True)
class Encoded:
    # Little-endian float32, in the order of the inputs.
    vectors: Sequence[bytes]
    tokens: int


def floats(vector: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(vector) // 4}f", vector)


async def embed(
    model: Member, given: Sequence[str | TokenIds], dimensions: int | None, *, truncate: bool
) -> Encoded:
    if isinstance(model, RemoteModel):
        body = {"input": [each if isinstance(each, str) else each.ids for each in given]}
        return await _relay(model, "embeddings", body, dimensions, truncate=truncate)
    assert isinstance(model, Model)
    async with model.lease(None) as (opened, _):
        check_use(opened, "embeddings")
        for each in given:
            check_tokens(each.ids if isinstance(each, TokenIds) else (), opened, "input")
        weights = opened.layout.card.weights
        width = weights.shape.get("embedding_length_out") or opened.layout.card.footprint.width
        if width < (dimensions or 0):
            raise InvalidRequest(f"dimensions: this model has only {width}.", "dimensions")
        inputs = tuple(each if isinstance(each, TokenIds) else (each,) for each in given)
        return await _run(model, opened, Encode(0, inputs, truncate, dimensions), "input")


async def rerank(model: Member, query: str, documents: Sequence[str], *, truncate: bool) -> Encoded:
    if isinstance(model, RemoteModel):
        body = {"query": query, "documents": documents}
        return await _relay(model, "rerank", body, None, truncate=truncate)
    assert isinstance(model, Model)
    async with model.lease(None) as (opened, _):
        check_use(opened, "rerank")
        job = Encode(0, tuple((query, document) for document in documents), truncate)
        return await _run(model, opened, job, "documents")


async def _run(model: Model, opened: OpenModel, job: Encode, param: str) -> Encoded:
    vectors = [b""] * job.parts
    async with aclosing(opened.worker.run(job)) as events:
        async for event in events:
            match event:
                case Vector(_, place, values):
                    # Scaling to length 1 spreads one bad value over all.
                    if math.isnan(floats(values[:4])[0]):
                        raise ModelUnavailable(f"{model.name}: its output is not a number")
                    vectors[place] = values
                case Accepted(prompt_tokens=tokens):
                    pass
                case Refused(prompt_tokens=0, place=place):
                    raise InvalidRequest(f"{param}[{place}] has no tokens.", f"{param}[{place}]")
                case Refused(prompt_tokens=tokens, place=place):
                    beside = ", with the query" if param == "documents" else ""
                    advice = f' or more{beside}. Shorten it, or send "truncate": true.'
                    context = opened.layout.spec.context
                    raise ContextOverflow(tokens, context, f"{param}[{place}]", advice)
    model.count_reply(tokens, 0)
    return Encoded(vectors, tokens)


async def _relay(
    model: RemoteModel,
    route: str,
    body: Mapping[str, object],
    dimensions: int | None,
    *,
    truncate: bool,
) -> Encoded:
    """Not every server honours `dimensions`, so that is done here."""
    if truncate:
        raise InvalidRequest("truncate is not supported on a remote model.", "truncate")
    with model.understood():
        reply, vectors = await model.ask(f"/{route}", dict(body)), []
        for entry in sorted(
            reply.get("data") or reply["results"], key=lambda entry: entry["index"]
        ):
            values = (
                [entry["relevance_score"]] if route == "rerank" else entry["embedding"][:dimensions]
            )
            if len(values) < (dimensions or 0):
                raise InvalidRequest(
                    f"dimensions: this model has only {len(values)}.", "dimensions"
                )
            length = 1 if route == "rerank" else math.hypot(*values) or 1
            vectors.append(struct.pack(f"<{len(values)}f", *(value / length for value in values)))
        if len(vectors) != len(cast(Sized, body.get("input") or body["documents"])):
            raise ValueError("some inputs have no result")
        tokens = int((reply.get("usage") or {}).get("total_tokens", 0))
    model.count_reply(tokens, 0)
    return Encoded(vectors, tokens)
