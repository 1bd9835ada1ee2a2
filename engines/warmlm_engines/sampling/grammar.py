"""Grammars, enforced token by token with llguidance."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeVar

import llguidance
import numpy as np

from warmlm_engines.protocol import Grammar
from warmlm_engines.sampling import Mask
from warmlm_engines.stacks import on_deep_stack
from warmlm_engines.tokenizer import Tokenizer

Result = TypeVar("Result")

_CACHED_GRAMMARS = 64
_LONGEST_FAULT = 300
# Every escape and any order of keys cost more than llguidance allows by default.
_LIMITS = llguidance.LLParserLimits(
    max_items_in_row=20_000,
    initial_lexer_fuel=30_000_000,
    step_lexer_fuel=3_000_000,
    step_max_items=500_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)


class GrammarError(Exception):
    pass


class _Compiled:
    """A grammar at its start. All copies of it share one lexer, which a failure spoils for all."""

    def __init__(self, grammar: Grammar, tokens: llguidance.LLTokenizer) -> None:
        self.grammar, self.tokens = grammar, tokens
        self.start = self.compile()

    def compile(self) -> llguidance.LLMatcher:
        text = self.grammar.lark
        if (given := self.grammar.given) is not None:
            # llguidance spells out all that is forced at once, and this may force any amount.
            text = f'%llguidance {{"no_forcing": true}}\n{text}'
            both = [{"lark_grammar": text}, {"name": "given", "lark_grammar": given}]
            text = json.dumps({"grammars": both})
        read = partial(llguidance.LLMatcher, self.tokens, log_level=0, limits=_LIMITS)
        return on_deep_stack(read, text)


class GrammarMatcher:
    """One choice's place in a grammar. It fails only if it would with a lexer of its own."""

    def __init__(self, compiled: _Compiled, entry: str | None = None) -> None:
        self.grammar, self._compiled, self._tokens = compiled.grammar, compiled, compiled.tokens
        self._entry = entry or self.grammar.entry
        self.restart("")

    @property
    def may_end(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def ended(self) -> bool:
        return self._matcher.is_stopped()

    @property
    def failed(self) -> bool:
        """The grammar outgrew llguidance's limits on the way."""
        return self._matcher.is_error()

    @property
    def fault(self) -> str:
        first, *rest = self._matcher.get_error().split("\n")
        if first.startswith("NoExtension"):
            return "no text meets it"
        # A regular expression's error quotes it before giving the cause.
        causes = (line.removeprefix("error:") for line in rest if line.startswith("error:"))
        return first[:_LONGEST_FAULT] + next(causes, "")

    def allowed(self) -> Mask:
        packed = np.frombuffer(self._safely(llguidance.LLMatcher.compute_bitmask), np.uint8)
        bits = np.unpackbits(packed, count=self._tokens.vocab_size, bitorder="little")
        return bits.view(np.bool_)

    def forced(self, *, short_of_end: bool = False) -> list[int]:
        """The tokens that must come next, which therefore need no sampling."""
        tokens = self._safely(llguidance.LLMatcher.compute_ff_tokens)
        if short_of_end and tokens:
            trial = self._matcher.deep_copy()
            trial.consume_tokens(tokens)
            return tokens[:-1] if trial.is_stopped() else tokens
        return tokens

    def admits(self, text: str) -> bool:
        """Whether `text` may come next."""
        tokens = self._tokens.greedy_tokenize(text)
        return self._safely(lambda matcher: matcher.validate_tokens(tokens)) == len(tokens)

    def consume(self, token: int) -> None:
        self._safely(lambda matcher: matcher.consume_token(token))
        self._consumed.append(token)

    def consume_text(self, text: str) -> None:
        for token in self._tokens.greedy_tokenize(text):
            self.consume(token)

    def feed(self, text: str) -> bool:
        """Consume text if it may come next."""
        if is_admitted := self.admits(text):
            self.consume_text(text)
        return is_admitted

    def restart(self, text: str, entry: str | None = None) -> None:
        """Start again, as if `text` were all that has been written."""
        self._matcher, self._consumed = self._compiled.start.deep_copy(), list[int]()
        self.consume_text(entry or self._entry)
        self.consume_text(text)

    def another(self, entry: str | None = None) -> "GrammarMatcher":
        return GrammarMatcher(self._compiled, entry)

    def tokens_of(self, text: str) -> list[int]:
        """As a model would write it. A last space stays only if it stands alone before a digit."""
        if not text.endswith(" "):
            return self._tokens.tokenize_str(text)
        return self._tokens.tokenize_str(text + "1")[:-1]

    def _safely(self, act: Callable[[llguidance.LLMatcher], Result]) -> Result:
        had_failed, result = self.failed, act(self._matcher)
        if had_failed or not (self.failed and "lexer" in self.fault):
            return result
        self._compiled.start, self._matcher = self._compiled.compile(), self._compiled.compile()
        self._matcher.consume_tokens(self._consumed)
        return act(self._matcher)


class GrammarCompiler:
    """Compiles each grammar once. It is for the intake threads, and releases the GIL meanwhile."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._markers = frozenset[str]()
        self._tokens = lru_cache(2)(self._describe_tokens)
        self._compile = lru_cache(_CACHED_GRAMMARS)(
            lambda grammar: _Compiled(grammar, self._tokens(grammar.markers or self._markers))
        )

    def prepare(self, markers: frozenset[str]) -> None:
        """Index the vocabulary now: llguidance holds the GIL for that, and so stops every reply.

        Grammars that name no markers then share this index.
        """
        self._markers = markers
        # A vocabulary that takes no grammar still serves other requests.
        with suppress(GrammarError, ValueError):
            self._tokens(markers)

    def matcher(self, grammar: Grammar) -> GrammarMatcher:
        matcher = GrammarMatcher(self._compile(grammar))
        # Some faults show only in the first mask.
        matcher.allowed()
        if matcher.failed:
            raise GrammarError(matcher.fault)
        return matcher

    def _describe_tokens(self, markers: frozenset[str]) -> llguidance.LLTokenizer:
        tokenizer = self._tokenizer
        if not tokenizer.ends:
            raise GrammarError("the model names no token that ends a reply")
        control = {tokenizer.added[text] for text in tokenizer.vocabulary.control - markers}
        described = _Tokens(tokenizer, control | tokenizer.ends | tokenizer.suppressed)
        wrapper = llguidance.TokenizerWrapper(described)
        return llguidance.LLTokenizer(wrapper, eos_token=sorted(tokenizer.ends))


class _Tokens:
    """A vocabulary as llguidance wants it.

    Grammars speak only of text, so a marker is just a token that spells its text. The tokens that
    no text may produce are the special ones.
    """

    def __init__(self, tokenizer: Tokenizer, special: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self._special = special
        self.bos_token_id = None
        self.eos_token_id = min(tokenizer.ends)
        self.tokens = tokenizer.piece_table
        self.special_token_ids = [token for token in special if token < len(self.tokens)]

    def __call__(self, text: bytes) -> list[int]:
        tokens = on_deep_stack(self._tokenizer.encode, text.decode())
        # A tokenizer may add a leading space or normalise, and the grammar needs these very bytes.
        exact = b"".join(map(self._tokenizer.piece, tokens)) == text
        if exact and not any(token in self._special for token in tokens):
            return tokens
        return self._tokenizer.spell(text)
