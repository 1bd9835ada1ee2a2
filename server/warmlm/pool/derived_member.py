"""A name made by copy or create: another member's worker, with presets of its own."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from pydantic_core import to_json

from warmlm.chat.abilities import Abilities
from warmlm.chat.conversation import Conversation
from warmlm.inference.chat import with_presets
from warmlm.inference.embedding import Encoded
from warmlm.inference.events import ReplyEvent
from warmlm.inference.model import OpenModel
from warmlm.inference.options import AdapterChoice, RequestOptions
from warmlm.pool.member import Member
from warmlm.pool.status import State, Status
from warmlm.store.card import ModelCard, Presets
from warmlm.store.fingerprint import Files
from warmlm.store.names import MadeName
from warmlm.store.source import Source
from warmlm_engines.protocol import TokenIds


def overlaid(under: Presets, over: Presets) -> Presets:
    return replace(
        under,
        sampling={**under.sampling, **over.sampling},
        stop=over.stop or under.stop,
        max_tokens=over.max_tokens or under.max_tokens,
        context=over.context or under.context,
        system=over.system or under.system,
        messages=over.messages or under.messages,
    )


class DerivedMember(Member):
    base: Member

    def __init__(self, name: str, base: Member, record: MadeName) -> None:
        super().__init__(name, base.settings.model_copy(update={"aliases": ()}), base.adapters)
        self.base, self.record, self.tally = base, record, base.tally
        self.created = int(record.modified.timestamp())

    @property
    def state(self) -> State:
        return self.base.state

    def chat(
        self, conversation: Conversation, options: RequestOptions
    ) -> AsyncGenerator[ReplyEvent]:
        conversation = with_presets(conversation, self.record.presets)
        return self._reply(lambda: self.base.chat(conversation, self._filled(options)))

    def complete(
        self, prompts: Sequence[str | TokenIds], suffix: str | None, options: RequestOptions
    ) -> AsyncGenerator[ReplyEvent]:
        return self._reply(lambda: self.base.complete(prompts, suffix, self._filled(options)))

    async def count_tokens(self, conversation: Conversation, options: RequestOptions) -> int:
        await self.ask_for()
        conversation = with_presets(conversation, self.record.presets)
        return await self.base.count_tokens(conversation, self._filled(options))

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[OpenModel]:
        await self.ask_for()
        async with self.base.opened() as model:
            yield model

    async def embed(
        self,
        inputs: Sequence[str | TokenIds],
        dimensions: int | None,
        *,
        truncate: bool | None,
        keep_alive: float | None = None,
    ) -> Encoded:
        await self.ask_for()
        return await self.base.embed(inputs, dimensions, truncate=truncate, keep_alive=keep_alive)

    async def rerank(
        self, query: str, documents: Sequence[str], *, truncate: bool | None
    ) -> Encoded:
        await self.ask_for()
        return await self.base.rerank(query, documents, truncate=truncate)

    async def abilities(self) -> Abilities | None:
        return await self.base.abilities()

    async def context(self) -> int | None:
        now, wish = await self.base.context(), self.record.presets.context
        return max(now, await self.base.widest(wish)) if now and wish and wish > now else now

    async def card(self) -> ModelCard | None:
        card = await self.base.card()
        return card and replace(card, presets=overlaid(card.presets, self.record.presets))

    async def files(self) -> Files | None:
        """A plain copy has its original's digest."""
        if (files := await self.base.files()) is None:
            return None
        if self.record.adapters or self.record.presets != Presets():
            own = to_json([files.digest, self.record.adapters, self.record.presets])
            files = replace(files, digest=hashlib.sha256(own).hexdigest())
        return replace(files, modified=self.record.modified)

    async def status(self) -> Status:
        return replace(await self.base.status(), name=self.name, aliases=(), base=self.base.name)

    async def ask_for(self, context: int | None = None) -> None:
        await self.base.ask_for(max(context or 0, self.record.presets.context or 0))
        self.base.asked_as = self.name

    async def load(self, keep_alive: float | None = None) -> None:
        await self.ask_for()
        await self.base.load(keep_alive)

    async def unload(self) -> None:
        await self.base.unload()

    async def release(self) -> None:
        await self.base.release()

    async def close(self) -> None:
        """It holds nothing."""

    async def register(self, name: str, source: Source) -> None:
        await self.base.register(name, source)

    def unregister(self, name: str) -> None:
        self.base.unregister(name)

    def _filled(self, options: RequestOptions) -> RequestOptions:
        presets, asked = self.record.presets, options.generation
        cap = presets.max_tokens if asked.max_tokens is None else asked.max_tokens
        own = [AdapterChoice(name) for name in self.record.adapters] or None
        return replace(
            options,
            generation=replace(asked, max_tokens=cap, stop=asked.stop or presets.stop),
            sampling={**presets.sampling, **options.sampling},
            adapters=own if options.adapters is None else options.adapters,
        )

    async def _reply(
        self, start: Callable[[], AsyncGenerator[ReplyEvent]]
    ) -> AsyncGenerator[ReplyEvent]:
        await self.ask_for()
        async with aclosing(start()) as events:
            async for event in events:
                yield event
