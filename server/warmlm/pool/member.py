"""A named model. Routes use this alone, whether it runs here or on another server."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress

from warmlm.chat.abilities import Abilities
from warmlm.chat.conversation import Conversation
from warmlm.errors import InvalidRequest, ModelUnavailable, QueueFull
from warmlm.inference.embedding import Encoded
from warmlm.inference.events import ReplyEvent
from warmlm.inference.model import OpenModel
from warmlm.inference.options import RequestOptions
from warmlm.pool.adapters import AdapterRegistry
from warmlm.pool.status import State, Status, Tally, WaitStatus
from warmlm.settings import USUAL_PARALLEL, ModelSettings
from warmlm.store.card import ModelCard, Use
from warmlm.store.fingerprint import Files
from warmlm.store.source import Source
from warmlm_engines.protocol import TokenIds


class Member(ABC):
    # The member whose worker it shares, if it is a name made by copy or create.
    base: "Member | None" = None

    def __init__(self, name: str, settings: ModelSettings, adapters: AdapterRegistry) -> None:
        self.name, self.settings, self.adapters = name, settings, adapters
        self.created = int(time.time())
        self.tally = Tally()
        # Its own name, or that of one made from it, by which it was last asked for.
        self.asked_as = name
        self._requests = 0

    @property
    @abstractmethod
    def state(self) -> State: ...

    @property
    def sources(self) -> list[Source]:
        """The files that it needs on this machine."""
        return []

    @property
    def waits(self) -> tuple[WaitStatus, ...]:
        return self.base.waits if self.base else ()

    @property
    def parallel(self) -> int:
        return self.settings.parallel or USUAL_PARALLEL

    @abstractmethod
    def chat(
        self, conversation: Conversation, options: RequestOptions
    ) -> AsyncGenerator[ReplyEvent]:
        """`Started`, the deltas of all choices, then a `Summary`. Closing it stops the work."""

    @abstractmethod
    def complete(
        self, prompts: Sequence[str | TokenIds], suffix: str | None, options: RequestOptions
    ) -> AsyncGenerator[ReplyEvent]: ...

    @abstractmethod
    async def count_tokens(self, conversation: Conversation, options: RequestOptions) -> int:
        """The length of the prompt, even of one that would not fit."""

    @abstractmethod
    async def embed(
        self,
        inputs: Sequence[str | TokenIds],
        dimensions: int | None,
        *,
        truncate: bool | None,
        keep_alive: float | None = None,
    ) -> Encoded: ...

    @abstractmethod
    async def rerank(
        self, query: str, documents: Sequence[str], *, truncate: bool | None
    ) -> Encoded: ...

    @abstractmethod
    async def abilities(self) -> Abilities | None:
        """What a client can ask of it, if that is known yet."""

    @abstractmethod
    async def status(self) -> Status: ...

    @abstractmethod
    async def load(self, keep_alive: float | None = None) -> None: ...

    @abstractmethod
    async def unload(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def register(self, name: str, source: Source) -> None: ...

    def opened(self) -> AbstractAsyncContextManager[OpenModel]:
        """For its tokenizer and template."""
        raise InvalidRequest(f"{self.name} is on another server, which has its tokenizer.", "model")

    def unregister(self, name: str) -> None:
        self.adapters.remove(name)

    def serves(self, use: Use) -> bool | None:
        """None if that is not known."""
        return self.base.serves(use) if self.base else None

    async def context(self) -> int | None:
        """The longest request that it will take, if that is known yet."""
        return (await self.status()).context or self.settings.context

    async def widest(self, context: int) -> int:
        """What a wish for this context would get it, or 0 if it takes no such wishes."""
        return 0

    async def card(self) -> ModelCard | None:
        return None

    async def files(self) -> Files | None:
        return None

    async def ask_for(self, context: int | None = None) -> None:
        """A request is coming, and gets the context that it wishes for as far as that fits."""
        self.asked_as = self.name

    async def release(self) -> None:  # noqa: B027
        """Unload it when its requests have ended, and wait for that only if it has none."""

    async def check(self) -> None:  # noqa: B027
        """Raise what would keep it from loading, as far as that is known beforehand."""

    def adjust(self, settings: ModelSettings, *, alone: bool) -> None:
        """Take settings that need no new load. `alone` is whether no other model runs here."""
        self.settings = settings

    def succeed(self, old: "Member") -> None:
        """Carry on the totals of the one that it replaces."""
        self.tally = old.tally

    def renew(self) -> None:  # noqa: B027
        """Its files have changed."""

    def retire(self, reason: str) -> None:  # noqa: B027
        """It has left the pool. Requests that have it already are still answered."""

    async def ended(self) -> None:  # noqa: B027
        """Wait until the workers that it has now are gone."""

    async def preload(self) -> None:
        with suppress(ModelUnavailable):
            await self.load()

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        most = self.parallel + self.settings.queue
        if self._requests >= most:
            raise QueueFull(f"{self.name} already has {most} requests running or waiting.")
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
