"""One choice of one job, from its prompt to its finish."""

import time
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from warmlm_engines.output.processor import OutputProcessor
from warmlm_engines.pictures import Tile
from warmlm_engines.protocol import Ending, Finish, Job, Output
from warmlm_engines.sampling import NO_TOKEN, Pick, Sampler
from warmlm_engines.sampling.bad_words import BadWords, BadWordsRule
from warmlm_engines.sampling.dry import Dry
from warmlm_engines.sampling.grammar import GrammarMatcher
from warmlm_engines.sampling.rules import MinTokens, Rule
from warmlm_engines.sampling.scoring import Scoring
from warmlm_engines.tokenizer import Tokenizer


@dataclass(frozen=True, slots=True)
class Wording:
    """What a job says of its reply's words, in one model's tokens. Its choices share it."""

    bad_words: BadWords | None = None
    prediction: Sequence[int] = ()


class Request:
    def __init__(
        self,
        job: Job,
        choice: int,
        prompt: Sequence[int],
        *,
        context: int,
        boundaries: Sequence[int],
        tokenizer: Tokenizer,
        matcher: GrammarMatcher | None,
        tiles: Mapping[int, Tile] = {},
        wording: Wording = Wording(),
    ) -> None:
        self.job = job.id
        self.lora_set = job.generation.blend
        is_scored = job.generation.echo and job.generation.sampling.top_logprobs is not None
        # The prompt, then the reply so far. This alone is enough to resume after a pause.
        self.tokens = array("i", prompt[:1] if is_scored else prompt)
        # By where each begins.
        self.tiles = tiles
        self.prediction, self.prompt_length = wording.prediction, len(prompt)
        self.scoring: Scoring | None = None
        # Lengths at which another prompt may part from this one, and the last message's end.
        self.forks = set(boundaries)
        self.settled = max(boundaries, default=len(prompt) - 1)
        if tiles:
            # Another question may follow the same picture.
            self.forks.add(max(tiles) + tiles[max(tiles)].tokens)
        self.forward_passes = self.drafted_tokens = self.accepted_tokens = 0
        self.has_picked = False
        # Whether its logits were not numbers, so that its sequence cannot be used again.
        self.is_spoilt = False
        self.sampler: Sampler | None = None

        self._generation = job.generation
        self._choice, self._bad_words = choice, wording.bad_words
        self._tokenizer = tokenizer
        self._prompt = prompt
        cap = job.generation.max_tokens
        self._most_tokens = min(context - len(prompt), context if cap is None else cap)
        self.processor = OutputProcessor(job.generation, tokenizer, matcher, self._most_tokens)
        self._cached_tokens = self._reported = 0
        self._arrived = self._started = self._first_token = time.perf_counter()
        # A reply's forced opening is read with the prompt. It ends only on a pick.
        self.tokens.extend(self.processor.add_forced(short_of_end=True))

    @property
    def tokens_left(self) -> int:
        return self.processor.tokens_left

    def start(self, cached_tokens: int, logits_width: int) -> None:
        """Note that the request has left the queue. Resuming after a pause changes nothing."""
        if self.sampler is not None:
            return
        self._started = time.perf_counter()
        self._cached_tokens = min(cached_tokens, len(self._prompt))
        banned = self._tokenizer.suppressed
        if self._generation.ignore_eos:
            banned |= self._tokenizer.ends - self._generation.stop_tokens
        sampling, stream = self._generation.sampling, self._choice % self._generation.choices
        text = [token for token in self._prompt if token >= 0] if self.tiles else self._prompt
        own = [*text, *self.tokens[len(self._prompt) :]]
        self._own_sampler = Sampler(sampling, logits_width, own, banned, stream, self._rules(text))
        self.sampler = self._own_sampler
        self.sampler.restrict(self.processor.allowed())
        if unscored := self._prompt[len(self.tokens) :]:
            self.scoring = Scoring(unscored, sampling.top_logprobs, logits_width)
            self.sampler = self.scoring.sampler

    def accept(self, pick: Pick) -> bool:
        """Take a picked token and all that it forces, to be fed together. True if more follow."""
        assert self.sampler is not None
        processor = self.processor
        if pick.token == NO_TOKEN:
            self.has_picked = self.is_spoilt = True
            self._first_token = time.perf_counter()
            processor.ending = processor.ending or "not_a_number"
            return False
        if self.scoring:
            self.tokens.append(pick.token)
            processor.report(pick)
            if not self.scoring.advance():
                self.scoring, self.sampler = None, self._own_sampler
            return True
        if not self.has_picked:
            self.has_picked, self._first_token = True, time.perf_counter()
        taken = [pick.token] if processor.ending or processor.add(pick) else []
        for token in (*taken, *processor.add_forced()):
            self.tokens.append(token)
            self.sampler.accept(token)
        self.sampler.restrict(processor.allowed())
        return not processor.ending

    def output(self) -> Output:
        processor = self.processor
        finish = self._finish(processor.ending) if processor.ending and self.has_picked else None
        new, self._reported = self._made - self._reported, self._made
        return Output(self.job, self._choice, *processor.take(), new, processor.tokens_left, finish)

    def _rules(self, prompt: Sequence[int]) -> list[Rule]:
        generation, tokenizer, rules = self._generation, self._tokenizer, list[Rule]()
        if generation.min_tokens:
            # A marker that is a stop string would be written out.
            markers = {tokenizer.added[stop] for stop in generation.stop if stop in tokenizer.added}
            ends = markers | tokenizer.ends | generation.stop_tokens
            known = [token for token in ends if token < tokenizer.vocabulary.size]
            rules.append(MinTokens(generation.min_tokens, known))
        if self._bad_words:
            rules.append(BadWordsRule(self._bad_words))
        if generation.sampling.dry_multiplier:
            rules.append(Dry(generation.sampling, tokenizer.piece, prompt))
        for rule, token in product(rules, self.tokens[len(self._prompt) :]):
            rule.accept(token)
        return rules

    @property
    def _made(self) -> int:
        return max(0, min(self._most_tokens, len(self.tokens) - len(self._prompt)))

    def _finish(self, reason: Ending) -> Finish:
        return Finish(
            reason,
            completion_tokens=self._made,
            reasoning_tokens=self.processor.reasoning_tokens,
            cached_tokens=self._cached_tokens,
            forward_passes=self.forward_passes,
            drafted_tokens=self.drafted_tokens,
            accepted_tokens=self.accepted_tokens,
            queue_seconds=self._started - self._arrived,
            prefill_seconds=self._first_token - self._started,
            decode_seconds=time.perf_counter() - self._first_token,
            stop=self.processor.stop,
        )
