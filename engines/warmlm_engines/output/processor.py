"""One choice's tokens as they come: their text, what may or must follow, and where they end."""

import codecs

from warmlm_engines.output.logprobs import Logprobs
from warmlm_engines.output.repetition import LoopWatch
from warmlm_engines.output.stop_strings import StopStrings
from warmlm_engines.output.thought import Thought
from warmlm_engines.output.thought_calls import ThoughtCalls
from warmlm_engines.protocol import Ending, Generation, Logprob, Thinking
from warmlm_engines.sampling import Mask, Pick
from warmlm_engines.sampling.grammar import GrammarMatcher
from warmlm_engines.tokenizer import Tokenizer

# A model that keeps opening thoughts is left to finish one, rather than being cut off for ever.
_MOST_FORCED_CLOSINGS = 2
_REMEMBERED_CHARACTERS = 256


class OutputProcessor:
    """Thinking is free of the grammar and of stop strings, so it costs no masks."""

    def __init__(
        self,
        generation: Generation,
        tokenizer: Tokenizer,
        matcher: GrammarMatcher | None,
        most_tokens: int,
    ) -> None:
        self.tokens_left = most_tokens
        self.reasoning_tokens = 0
        self.ending: Ending | None = None if most_tokens else "length"

        self._thinking = generation.thinking
        self._tokenizer = tokenizer
        self._matcher = matcher
        # A token has a probability to report only if it went through a pass.
        self._skips_forced = generation.sampling.top_logprobs is None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._thought = Thought(generation.thinking)
        self._closings = 0
        trigger = generation.thinking and generation.thinking.interruption
        judge = matcher if matcher and matcher.grammar.calls_entry else None
        self._calls = ThoughtCalls(trigger, judge) if trigger and judge else None
        # The end of the answer so far.
        self.recent = ""
        self._text = StopStrings(generation.stop)
        self._loops = LoopWatch() if generation.stop_loops else None
        self._new_reasoning = self._new_text = ""
        self._logprobs = Logprobs()
        self._stop_tokens = generation.stop_tokens
        control = tokenizer.vocabulary.control if generation.skip_special else frozenset()
        unread = control.difference(generation.markers, generation.stop)
        self._skipped = {tokenizer.added[text] for text in unread}
        # Line breaks that may come now, between a thought and the text of a request's own grammar.
        self._gap: list[int] = []
        # Nothing stops it while so many tokens or more are left.
        self._unstoppable = most_tokens - generation.min_tokens

    @property
    def stop(self) -> str | None:
        return self._text.stopped

    @property
    def matcher(self) -> GrammarMatcher | None:
        """The grammar, while it applies."""
        return None if self.ending or self._thought.is_open else self._matcher

    def add(self, pick: Pick) -> bool:
        """False if the token is not taken: it would end the reply in mid-thought."""
        is_end = pick.token in self._tokenizer.ends
        if is_end and self._lacks_answer():
            self._close_thought()
            return False
        self.tokens_left -= 1
        if is_end or (pick.token in self._stop_tokens and self._may_stop):
            self._end("stop")
            return True
        gap, self._gap = self._gap, []
        if pick.token in gap:
            self.ending = None if self.tokens_left else "length"
            return True
        was_thinking, had_answer = self._thought.is_open, self._thought.has_answer
        held = self._thought.held_answer
        piece = b"" if pick.token in self._skipped else self._tokenizer.piece(pick.token)
        answer = self._write(self._decoder.decode(piece))
        if was_thinking or self._thought.is_open:
            self.reasoning_tokens += 1
            self._logprobs.drop(len(held.encode()))
            if self._matcher and self._thinking and not self._thought.is_open:
                self._resume(self._matcher, self._thinking, answer, had_answer)
        else:
            if self._matcher:
                self._matcher.consume(pick.token)
            if not (self._thought.is_before_answer or pick.token in self._skipped):
                self.report(pick)
        if ending := self._ending_after(pick.token):
            self._end(ending)
        return True

    def report(self, pick: Pick) -> None:
        if pick.logprob is not None:
            piece = self._tokenizer.piece
            others = tuple(Logprob(piece(token), value) for token, value in pick.alternatives)
            self._logprobs.add(Logprob(piece(pick.token), pick.logprob, others))

    def add_forced(self, *, short_of_end: bool = False) -> list[int]:
        """Add the tokens that need no sampling, and return them."""
        added: list[int] = []
        while not self.ending and (forced := self._forced(short_of_end)):
            was_thinking = self._thought.is_open
            for token in forced:
                if self.ending or (short_of_end and self.tokens_left == 1):
                    return added
                self.add(Pick(token))
                added.append(token)
                if self._thought.is_open != was_thinking:
                    break
        return added

    def allowed(self) -> Mask | None:
        """The tokens that may come next, or None for all. Finding none ends the reply."""
        if (matcher := self.matcher) is None:
            return None
        mask = matcher.allowed()
        if matcher.ended:
            self._end("grammar_too_complex" if matcher.failed else "stop")
            return None
        mask[self._gap] = True
        if self._stop_tokens and matcher.may_end:
            mask[list(self._stop_tokens)] = True
        return mask

    def take(self) -> tuple[str, str, tuple[Logprob, ...]]:
        """The reasoning, text and probabilities since the last call."""
        new = self._new_reasoning, self._new_text, self._sent_logprobs() if self._logprobs else ()
        self._new_reasoning, self._new_text = "", ""
        return new

    @property
    def _may_stop(self) -> bool:
        matcher = self._matcher
        is_free = matcher is None or matcher.may_end or matcher.grammar.may_be_cut
        return is_free and self.tokens_left < self._unstoppable

    def _sent_logprobs(self) -> tuple[Logprob, ...]:
        unsent = len((self._text.held + self._thought.held_answer).encode())
        if unsent:
            unsent += len(self._decoder.getstate()[0])
        return self._logprobs.take(unsent, for_good=bool(self.ending))

    def _lacks_answer(self) -> bool:
        thought = self._thought
        if not thought.is_open or thought.has_answer or (self._calls and self._calls.are_whole):
            return False
        return not thought.must_close and bool(
            self._closings < _MOST_FORCED_CLOSINGS or self._matcher
        )

    def _close_thought(self) -> None:
        self._thought.must_close = True
        self._closings += 1

    def _resume(
        self, matcher: GrammarMatcher, thinking: Thinking, answer: str, had_answer: bool
    ) -> None:
        """To the grammar, a thought before the answer is an empty one, and a later one is prose."""
        if not had_answer and (entry := matcher.grammar.answer_entry):
            matcher.restart("", entry)
            self._thought.begin_answer()
            if not answer:
                spelt = (self._tokenizer.spell(b"\n" * count) for count in (1, 2))
                self._gap = [token for tokens in spelt for token in tokens]
        elif not had_answer:
            matcher.restart(thinking.open + thinking.close)
        matcher.consume_text(answer)

    def _forced(self, short_of_end: bool) -> list[int]:
        if self._thinking and self._thought.is_open:
            budget = self._thinking.budget
            mid_character, _ = self._decoder.getstate()
            spent = budget is not None and self.reasoning_tokens >= budget and not mid_character
            if spent and not self._thought.must_close and self._closings < _MOST_FORCED_CLOSINGS:
                self._close_thought()
            return self._tokenizer.encode(self._thinking.close) if self._thought.must_close else []
        if self._matcher and self._skips_forced and not self._gap:
            return self._matcher.forced(short_of_end=short_of_end)
        return []

    def _write(self, text: str, *, last: bool = False) -> str:
        in_prose, may_stop = self._matcher is None or self._matcher.may_end, self._may_stop
        reasoning, answer = self._thought.add(text, last=last, in_prose=in_prose)
        if self._calls:
            reasoning = self._calls.add(reasoning) if reasoning else ""
            if last and self.ending == "stop" and self._calls.are_whole and not answer.strip():
                answer, may_stop = self._calls.take().lstrip(), False
            elif last or answer.strip():
                reasoning += self._calls.take()
        self._new_reasoning += reasoning
        self.recent = (self.recent + answer)[-_REMEMBERED_CHARACTERS:]
        self._new_text += self._text.add(answer, last=last, may_stop=may_stop)
        return answer

    def _ending_after(self, token: int) -> Ending | None:
        if self._matcher and self._matcher.failed:
            return "grammar_too_complex"
        if self._text.stopped or (self._matcher and self._matcher.ended):
            return "stop"
        if self._loops and self._loops.loops_with(token):
            return "repetition"
        return None if self.tokens_left else "length"

    def _end(self, ending: Ending) -> None:
        """Release held text. A character that the end cuts in two is left out."""
        self.ending = ending
        self._write("", last=True)
