"""`POST /v1/completions`."""

import codecs
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, BeforeValidator, Field

from warmlm import limits
from warmlm.api.http.access_log import record_of
from warmlm.api.openai.chat_completions.tools import ResponseFormat
from warmlm.api.openai.choices import Choices
from warmlm.api.openai.prompts import Prompts
from warmlm.api.wire import reports
from warmlm.api.wire.generation_fields import MINUS_ONE_IS_NONE, GenerationFields, StreamOptions
from warmlm.errors import InvalidRequest
from warmlm.inference.events import ChoiceDelta, ReplyEvent, Started
from warmlm.inference.options import RequestOptions
from warmlm.json_object import Json
from warmlm.pool import ModelPool
from warmlm.pool.member import Member
from warmlm_engines.protocol import Logprob


class CompletionRequest(GenerationFields):
    not_built = {**GenerationFields.not_built, "add_special_tokens": (True,)}

    prompt: Prompts
    suffix: str | None = None
    echo: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=limits.CHOICES, validation_alias=AliasChoices("n", "n_cmpl"))
    response_format: ResponseFormat = ResponseFormat(type="text")
    best_of: int | None = None
    max_tokens: Annotated[Annotated[int, Field(ge=0)] | None, MINUS_ONE_IS_NONE] = Field(
        None, validation_alias=AliasChoices("max_tokens", "max_completion_tokens", "n_predict")
    )
    logprobs: Annotated[
        Annotated[int, Field(ge=0, le=20)] | None,
        BeforeValidator(lambda v: None if v is False else v),
    ] = None

    def events(self, model: Member, options: RequestOptions) -> AsyncGenerator[ReplyEvent]:
        return model.complete(self.prompt, None if self.echo else self.suffix, options)

    def options(self) -> RequestOptions:
        if self.best_of not in (None, self.n):
            raise InvalidRequest("best_of is not supported, unless it equals n.", "best_of")
        if self.echo and self.suffix:
            raise InvalidRequest("echo cannot be used with suffix.", "echo")
        if self.n * len(self.prompt) > limits.BATCH:
            raise InvalidRequest(f"n times the prompts may be at most {limits.BATCH}.", "n")
        options = self._options(
            self.logprobs, choices=self.n, max_tokens=self.max_tokens, echo=self.echo
        )
        return replace(options, answer=self.answer(self.response_format.translate()))


def completion_routes(pool: ModelPool) -> APIRouter:
    routes = APIRouter()

    @routes.post("/v1/completions")
    async def create_completion(request: Request) -> Response:
        body = await CompletionRequest.read(request)
        model, options, name = await body.find(pool)
        events = record_of(request).watch(model.name, body.events(model, options))
        stream = body.stream_options if body.stream else None
        return await TextChoices(name, body).respond(request, events, stream)

    return routes


class _Transcript:
    """One choice's echo, and where each of its tokens begins in the prompt and reply together."""

    def __init__(self, prompt: str | None, pieces: Sequence[bytes]) -> None:
        spelled = b"".join(pieces).decode(errors="replace")
        self.echo = (spelled if prompt is None else prompt) if pieces else ""
        # Nothing comes before a prompt's first token, so it has no probability.
        self.unscored = list(pieces[:1])
        # The tokens may begin with more than the text, such as BOS.
        self._offset = min(0, len(self.echo) - len(spelled)) if pieces else len(prompt or "")
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def logprobs(self, entries: Sequence[Logprob]) -> Json:
        blanks, self.unscored = self.unscored, []
        pieces = [*blanks, *(entry.piece for entry in entries)]
        nulls = [None] * len(blanks)
        return {
            "tokens": [piece.decode(errors="backslashreplace") for piece in pieces],
            "token_logprobs": nulls + [reports.logprob(entry)["logprob"] for entry in entries],
            "top_logprobs": nulls + [_alternatives(entry) for entry in entries],
            "text_offset": [self._advance(piece) for piece in pieces],
        }

    def _advance(self, piece: bytes) -> int:
        start = max(0, self._offset)
        self._offset += len(self._decoder.decode(piece))
        return start


class TextChoices(Choices):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, model_name: str, body: CompletionRequest) -> None:
        super().__init__(model_name, body.n * len(body.prompt))
        self._body = body
        self._transcripts: list[_Transcript] = []

    def start(self, started: Started) -> list[Json]:
        for place, prompt in enumerate(self._body.prompt):
            text = prompt if isinstance(prompt, str) else None
            pieces = started.pieces[place] if started.pieces else ()
            self._transcripts += [_Transcript(text, pieces) for _ in range(self._body.n)]
        return []

    def pieces(self, delta: ChoiceDelta) -> list[Json]:
        return [self.whole(delta)] if delta.content or delta.logprobs or delta.ending else []

    def whole(self, delta: ChoiceDelta) -> Json:
        transcript = self._transcripts[delta.choice]
        text, transcript.echo = transcript.echo + delta.content, ""
        logprobs = None if self._body.logprobs is None else transcript.logprobs(delta.logprobs)
        choice = {"index": delta.choice, "text": text, "logprobs": logprobs}
        return choice | reports.finish(delta)


def _alternatives(entry: Logprob) -> dict[str, float]:
    """The token itself is always among them."""
    reported = map(reports.logprob, (*reversed(entry.alternatives), entry))
    values = {each["token"]: each["logprob"] for each in reported}
    return dict(sorted(values.items(), key=lambda item: -item[1]))
