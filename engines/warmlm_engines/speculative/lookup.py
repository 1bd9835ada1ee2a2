"""Drafts from a request's own text: what followed the last time that it ended like this.

A request's prediction of its reply is looked through in the same way.
"""

from array import array
from collections.abc import Mapping, Sequence
from itertools import takewhile
from weakref import WeakKeyDictionary

from warmlm_engines.backend import Run
from warmlm_engines.request import Request

_KEY_LENGTH = 3
# How often the next token is right before anything is known, by how far the text has matched.
_PRIORS = {3: 0.3, 4: 0.4, 6: 0.55, 10: 0.75, 20: 0.9}
_CLASSES = [sum(length >= least for least in _PRIORS) - 1 for length in range(max(_PRIORS) + 1)]
_LEARNING_RATE = 0.06


class Lookup:
    """It guesses every token, drafted or not, and so learns for free how good its guesses are."""

    def __init__(self, tokens: "array[int]") -> None:
        """`tokens` is the request's own list, which grows."""
        # And the text that guesses come from.
        self._tokens = self._text = tokens
        self._seen = len(tokens)
        # Searching these is quick enough. An index would hold up the step in which it is built.
        self._bytes = bytearray(tokens)
        self._rates = list(_PRIORS.values())
        # Where the guess for the next token is, and how far the text before that matches.
        self._source = self._matched = 0
        self._search(len(tokens))

    def draft(self, most: int, least_probability: float) -> tuple[Sequence[int], list[float]]:
        """Tokens, and for each the probability that it and all before it are right."""
        self._catch_up()
        probabilities: list[float] = []
        probability = 1.0
        while self._matched and len(probabilities) < most:
            probability *= self._rates[_class(self._matched + len(probabilities))]
            if probability < least_probability:
                break
            probabilities.append(probability)
        # A source that runs into the end of the text is a loop.
        tokens, period = self._text, len(self._text) - self._source
        guess = (tokens[self._source + place % period] for place in range(len(probabilities)))
        # No reply goes on into a picture.
        text = list(takewhile(lambda token: token >= 0, guess))
        return text, probabilities[: len(text)]

    def _catch_up(self) -> None:
        tokens = self._tokens
        if self._text is tokens:
            self._bytes += tokens[self._seen :]
        while self._seen < len(tokens):
            if self._matched:
                right, kind = self._text[self._source] == tokens[self._seen], _class(self._matched)
                self._rates[kind] += _LEARNING_RATE * (right - self._rates[kind])
                self._source, self._matched = self._source + 1, self._matched + 1 if right else 0
            self._seen += 1
            self._search(self._seen)

    def _search(self, end: int) -> None:
        """For another place with the three tokens that stand before `end`."""
        if self._matched or end < _KEY_LENGTH:
            return
        tokens, size = self._tokens, self._tokens.itemsize
        if (found := self._find(tokens[end - _KEY_LENGTH : end].tobytes(), end)) >= 0:
            source = found // size + _KEY_LENGTH
            matched, most = _KEY_LENGTH, min(source, end, len(_CLASSES))
            while matched < most and self._text[source - matched - 1] == tokens[end - matched - 1]:
                matched += 1
            self._source, self._matched = source, matched

    def _find(self, key: bytes, end: int) -> int:
        """The latest, in bytes."""
        size = self._tokens.itemsize
        found = self._bytes.rfind(key, 0, size * (end - 1))
        while found > 0 and found % size:
            found = self._bytes.rfind(key, 0, found + len(key) - 1)
        return found


class PredictionLookup(Lookup):
    """It expects the reply to begin as predicted, and after a change to go on further down."""

    def __init__(self, request: Request) -> None:
        super().__init__(array("i"))
        self._tokens, self._seen = request.tokens, request.prompt_length
        # No token matches the last, and no draft goes past it.
        self._text = array("i", [*request.prediction, -1])
        self._bytes = bytearray(self._text)
        self._matched = max(_PRIORS)

    def _find(self, key: bytes, end: int) -> int:
        size = self._tokens.itemsize
        for start in (size * max(0, self._source - _KEY_LENGTH), 0):
            found = self._bytes.find(key, start, -size)
            while found > 0 and found % size:
                found = self._bytes.find(key, found + 1, -size)
            if found >= 0:
                break
        return found


class LookupDrafter:
    def __init__(self) -> None:
        self._lookups = WeakKeyDictionary[Request, list[Lookup]]()

    def acceptance(self, request: Request, run: Run, most: int, least: float) -> Sequence[float]:
        return self._lookup(request).draft(most, least)[1]

    def draft(
        self, depths: Mapping[Request, int], runs: Mapping[Request, Run]
    ) -> dict[Request, Sequence[int]]:
        return {
            request: self._lookup(request).draft(depth, 0)[0] for request, depth in depths.items()
        }

    def learn(self, request: Request, drafted: int, accepted: int) -> None:
        """It scores its own guesses."""

    def _lookup(self, request: Request) -> Lookup:
        if request not in self._lookups:
            predicted = [PredictionLookup(request)] if request.prediction else []
            self._lookups[request] = [*predicted, Lookup(request.tokens)]
        if len(lookups := self._lookups[request]) == 1:
            return lookups[0]
        return max(lookups, key=lambda lookup: lookup.draft(1, 0)[1])


def _class(matched: int) -> int:
    return _CLASSES[min(matched, len(_CLASSES) - 1)]
