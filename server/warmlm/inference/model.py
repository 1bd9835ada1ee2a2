"""A model that takes jobs, though its weights may still be loading."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from warmlm.chat.planning import ChatPlanner
from warmlm.errors import InvalidRequest
from warmlm.store.card import ModelCard, Use
from warmlm_engines.protocol import (
    Accepted,
    Encode,
    Job,
    Output,
    Refused,
    Tokenize,
    Vector,
    Vocabulary,
)

JobEvent = Accepted | Refused | Output | Vector

_ROUTES: dict[Use, str] = {
    "chat": "/v1/chat/completions",
    "completion": "/v1/completions",
    "embeddings": "/v1/embeddings",
    "rerank": "/v1/rerank",
}


@dataclass(frozen=True)
class OpenModel:
    name: str
    card: ModelCard
    context: int
    vocabulary: Vocabulary
    # The family that its settings name, if any.
    format: str | None
    # A job's verdict, then its outputs. Closing the generator cancels the job.
    run: Callable[[Job | Encode | Tokenize], AsyncGenerator[JobEvent]]
    count: Callable[[Output], None]
    # Why it takes no pictures, or None. Asking may wait for its weights.
    blindness: Callable[[], Awaitable[str | None]]

    @cached_property
    def chat_planner(self) -> ChatPlanner:
        return ChatPlanner(self.card.chat_template or "", self.vocabulary, self.format)

    def grammar_markers(self) -> frozenset[str]:
        """The first call compiles the template. A broken one is reported to whoever chats."""
        with suppress(InvalidRequest):
            if self.card.use == "chat":
                return self.chat_planner.markers
        return frozenset()

    def check_use(self, *uses: Use) -> None:
        if (use := self.card.use) not in uses:
            lack = " and has no chat template" if use == "completion" and "chat" in uses else ""
            message = f"This model is for {use}{lack}; use it at {_ROUTES[use]}."
            raise InvalidRequest(message, "model")

    def check_tokens(self, tokens: Iterable[int], param: str) -> None:
        size = self.vocabulary.size
        if (highest := max(tokens, default=0)) >= size:
            raise InvalidRequest(f"{param}: no token {highest} among this model's {size}.", param)
