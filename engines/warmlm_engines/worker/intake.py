"""A job to the requests that the scheduler runs. This is done off the step thread."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from warmlm_engines.pictures import PictureError, Tile
from warmlm_engines.protocol import (
    Accepted,
    Generation,
    Job,
    Prompt,
    Refused,
    Span,
    TokenIds,
    Tokenize,
)
from warmlm_engines.request import Request, Wording
from warmlm_engines.sampling.bad_words import BadWords, PieceIndex
from warmlm_engines.sampling.grammar import GrammarCompiler, GrammarError, GrammarMatcher
from warmlm_engines.tokenizer import CHARACTERS_PER_TOKEN, Tokenizer
from warmlm_engines.worker.sight import Sight
from warmlm_engines.worker.tokenizing import tokenize

_LEAST_SAMPLE = 500_000


class Intake:
    def __init__(self, tokenizer: Tokenizer, context: int) -> None:
        self._tokenizer = tokenizer
        self._context = context
        self.compiler = GrammarCompiler(tokenizer)
        # Set once the model is loaded. The server sends no picture before that.
        self.sight: Sight | None = None

    def take(self, job: Job | Tokenize) -> tuple[Accepted | Refused, list[Request]]:
        if isinstance(job, Tokenize):
            return tokenize(job, self._tokenizer), []
        prompts: list[Sequence[int]] = []
        tiles: list[Mapping[int, Tile]] = []
        for place, given in enumerate(job.prompts):
            if estimate := self._overflow(_spans(given)):
                return Refused(job.id, estimate, place=place), []
            try:
                prompt, own_tiles = self._encode(given)
            except PictureError as error:
                return Refused(job.id, 0, place=place, picture_fault=str(error)), []
            if not 0 < len(prompt) <= self._context - (job.generation.max_tokens != 0):
                return Refused(job.id, len(prompt), place=place), []
            if (foreign := self._tokenizer.foreign_token(prompt)) is not None:
                return Refused(job.id, len(prompt), place=place, foreign_token=foreign), []
            prompts.append(prompt)
            tiles.append(own_tiles)
        count = sum(map(len, prompts))
        try:
            grammar = job.generation.grammar
            matcher = self.compiler.matcher(grammar) if grammar else None
            wording = self._wording(job.generation)
            requests = [
                request
                for place, prompt in enumerate(prompts)
                for request in self._requests(job, place, prompt, tiles[place], matcher, wording)
            ]
        except GrammarError as error:
            return Refused(job.id, count, str(error)), []
        echoed = prompts if job.generation.echo else []
        pieces = tuple(tuple(map(self._tokenizer.piece, prompt)) for prompt in echoed)
        return Accepted(job.id, count, pieces), requests

    def _wording(self, generation: Generation) -> Wording:
        words, text = generation.bad_words, generation.prediction
        tokens = (
            self._tokenizer.encode(text[: CHARACTERS_PER_TOKEN * self._context]) if text else []
        )
        prediction = () if self._tokenizer.foreign_token(tokens) is not None else tokens
        return Wording(BadWords(words, self._pieces) if words else None, prediction)

    @cached_property
    def _pieces(self) -> PieceIndex:
        return PieceIndex(self._tokenizer)

    def _encode(self, given: Prompt) -> tuple[Sequence[int], Mapping[int, Tile]]:
        if isinstance(given, TokenIds):
            return given.ids, {}
        if len(spans := _spans(given)) == len(given):
            return self._tokenizer.encode_prompt(spans), {}
        if self.sight is None:
            raise PictureError("the model takes no pictures")
        return self.sight.encode(given)

    def _overflow(self, spans: Sequence[Span]) -> int | None:
        """About how many tokens a vast prompt has, if its start alone is too long.

        Tokenising it all would hold up other jobs for seconds, and take a hundred times its size.
        """
        size = max(_LEAST_SAMPLE, CHARACTERS_PER_TOKEN * self._context)
        length = sum(len(span.text) for span in spans)
        text = "".join(span.text for span in spans) if size < length else ""
        while size < length:
            if (count := len(self._tokenizer.encode(text[:size]))) > self._context:
                return count * length // size
            size *= 2
        return None

    def _requests(
        self,
        job: Job,
        place: int,
        prompt: Sequence[int],
        tiles: Mapping[int, Tile],
        matcher: GrammarMatcher | None,
        wording: Wording,
    ) -> Iterator[Request]:
        boundaries = _boundaries(prompt, self._tokenizer.added.get(job.boundary or ""))
        choices = job.generation.choices
        for choice in range(place * choices, (place + 1) * choices):
            yield Request(
                job,
                choice,
                prompt,
                context=self._context,
                boundaries=boundaries,
                tokenizer=self._tokenizer,
                matcher=matcher and matcher.another(),
                tiles=tiles,
                wording=wording,
            )


def _spans(prompt: Prompt) -> list[Span]:
    return [] if isinstance(prompt, TokenIds) else [p for p in prompt if isinstance(p, Span)]


def _boundaries(prompt: Sequence[int], opener: int | None) -> list[int]:
    """The message boundaries that are worth a checkpoint, each of which costs a pass.

    The end of the first message serves other conversations with the same system prompt, the start
    of the last serves an edit of it, and its end serves the next turn.
    """
    places = [place for place, token in enumerate(prompt) if token == opener][1:]
    return [places[0], *places[-2:]] if places else [len(prompt) - 1]
