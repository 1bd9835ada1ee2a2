"""Prompts to tokens and tokens to bytes, such that only a template's text becomes markers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from warmlm_engines.protocol import Span, TurnEnd, Vocabulary

# Few texts have more.
CHARACTERS_PER_TOKEN = 10
# For showing a model something like its usual input. Saved prompts in TurboQuant depend on it.
SAMPLE_TEXT = (
    "The ferry left at 7:45, and by noon we could see the island. Why had nobody built a bridge? "
    'My sister, who studies tides, said: "The channel is 90 metres deep."\n\n'
    "def depth(samples):\n    return max(s.value for s in samples if s.valid)\n\n"
    "Am Abend kehrten wir zurück, müde und froh, and wrote it all down in the log."
)


class Tokenizer(ABC):
    """Safe to use from the intake threads and the step thread at once."""

    vocabulary: Vocabulary
    # The ids of `vocabulary.added`.
    added: Mapping[str, int]
    # Tokens that end a reply, and tokens that the model's makers say must never be picked.
    ends: frozenset[int]
    suppressed: frozenset[int]
    # A token that every prompt starts with, whether or not its template writes it.
    first: int | None = None
    # What goes with it, as GLM's <sop> does with [gMASK].
    after_first: Sequence[int] = ()

    @abstractmethod
    def piece(self, token: int) -> bytes:
        """A token's bytes, which need not be whole characters; none for padding."""

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Tokenise as the reference does, markers included, adding nothing."""

    @abstractmethod
    def encode_plain(self, text: str) -> list[int]:
        """Tokenise with markers switched off, as far as the library allows."""

    def encode_spans(self, spans: Sequence[Span]) -> list[int]:
        tokens: list[int] = []
        for span in self._widen_literals(spans):
            tokens += self._encode_literal(span.text) if span.literal else self.encode(span.text)
        return tokens

    def encode_prompt(self, spans: Sequence[Span]) -> list[int]:
        tokens = self.encode_spans(spans)
        # A template may let a line break slip out before its BOS.
        opening = next((t for t in tokens if t == self.first or self.piece(t).strip()), None)
        if self.first is not None and opening != self.first:
            tokens[:0] = [self.first, *self.after_first]
        return tokens

    def learn_end(self, turn: TurnEnd) -> None:
        """Count the marker that closes a turn as an end, if no known one follows it.

        One that also closes a thought, or that the last turn lacks, lies within a reply.
        """
        last, earlier, midway = (
            self.encode(text.replace(turn.EOS, self.vocabulary.eos).strip())
            for text in (turn.last, turn.earlier, turn.midway)
        )
        if not last or last[:1] != earlier[:1] or not self.ends.isdisjoint(earlier):
            return
        if (end := last[0]) in self._added_ids and end < self.vocabulary.size and end not in midway:
            self.ends |= {end}

    def foreign_token(self, tokens: Sequence[int]) -> str | None:
        """A tokenizer may list tokens beyond the model's embeddings, such as one for pictures."""
        highest = max(tokens, default=0)
        if highest < self.vocabulary.size:
            return None
        return self.piece(highest).decode(errors="replace")

    def _widen_literals(self, spans: Sequence[Span]) -> Iterator[Span]:
        """Grow each literal to the markers around it, where a tokenizer would cut anyway."""
        if not any(span.literal for span in spans):
            yield Span("".join(span.text for span in spans))
            return
        held: list[str] = []
        for span in spans:
            markers = [] if span.literal else list(self._markers.finditer(span.text))
            if not markers:
                held.append(span.text)
                continue
            start, end = markers[0].start(), markers[-1].end()
            yield Span("".join(held) + span.text[:start], literal=True)
            yield Span(span.text[start:end])
            held = [span.text[end:]]
        yield Span("".join(held), literal=True)

    def _encode_literal(self, text: str) -> list[int]:
        tokens: list[int] = []
        for token in self.encode_plain(text):
            tokens += self.spell(self.piece(token)) if token in self._added_ids else [token]
        return tokens

    def spell(self, text: bytes) -> list[int]:
        """Write `text` in ordinary tokens, the longest first."""
        tokens = []
        while text:
            sizes = range(min(len(text), self._longest_piece), 1, -1)
            size = next((n for n in sizes if text[:n] in self._ordinary), 1)
            # Some vocabularies lack a few bytes, and their own tokenizers drop those too.
            if text[:size] in self._ordinary:
                tokens.append(self._ordinary[text[:size]])
            text = text[size:]
        return tokens

    @cached_property
    def piece_table(self) -> Sequence[bytes]:
        return [self.piece(token) for token in range(self.vocabulary.size)]

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self.added, key=len, reverse=True))))

    @cached_property
    def _added_ids(self) -> frozenset[int]:
        """Those that could be markers: runs of whitespace are added tokens too."""
        return frozenset(token for token in self.added.values() if self.piece(token).strip())

    @cached_property
    def _longest_piece(self) -> int:
        return max(map(len, self._ordinary), default=1)

    @cached_property
    def _ordinary(self) -> dict[bytes, int]:
        return {
            text: token
            for token, text in enumerate(self.piece_table)
            if token not in self._added_ids
        }
