"""A model that runs here: its bounded queue, and an instance whenever a request needs one."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace

from warmlm.chat.abilities import Abilities, abilities
from warmlm.chat.conversation import Conversation
from warmlm.errors import ModelUnavailable
from warmlm.inference.chat import chat, count_tokens
from warmlm.inference.completion import complete
from warmlm.inference.embedding import Encoded, embed, rerank
from warmlm.inference.events import ReplyEvent, Summary
from warmlm.inference.model import OpenModel
from warmlm.inference.options import AdapterChoice, RequestOptions
from warmlm.pictures.omission import without_pictures
from warmlm.pool.adapters import Registered
from warmlm.pool.blocking import off_loop
from warmlm.pool.load_plan import LoadPlan
from warmlm.pool.load_planner import LoadPlanner
from warmlm.pool.local_status import local_status
from warmlm.pool.member import Member
from warmlm.pool.retries import Result, retried, retried_reply
from warmlm.pool.status import State, Status, WaitStatus
from warmlm.pool.succession import Succession
from warmlm.settings import ModelSettings
from warmlm.store.card import ModelCard, Use
from warmlm.store.fingerprint import Files, fingerprint
from warmlm.store.source import Source, on_disk
from warmlm_engines.protocol import LoraSet, TokenIds
from warmlm_engines.waiting import Activity


class LocalMember(Member):
    def __init__(self, planner: LoadPlanner) -> None:
        super().__init__(planner.name, planner.settings, planner.adapters)
        self._planner = planner
        self._succession = Succession(planner, lambda: self.tally)

    @property
    def state(self) -> State:
        now = self._succession.last
        return "unloaded" if now is None else "waiting" if now.is_blocked else now.state

    @property
    def waits(self) -> tuple[WaitStatus, ...]:
        return self._succession.waits.statuses()

    @property
    def sources(self) -> list[Source]:
        return list(filter(None, [self._planner.source, self._planner.draft_source]))

    @property
    def parallel(self) -> int:
        """Until it has been sized, the most that it can get."""
        plan = self._loaded_plan or self._planner.last_plan
        return plan.spec.parallel if plan else super().parallel

    def serves(self, use: Use) -> bool | None:
        return self._planner.serves(use)

    async def chat(
        self, conversation: Conversation, options: RequestOptions
    ) -> AsyncGenerator[ReplyEvent]:
        arrived, read = time.perf_counter(), await self._with_pictures(conversation, options)
        reply = self._reply(options, lambda model, own, _: chat(model, read, own, arrived))
        async with aclosing(reply) as events:
            async for event in events:
                yield event

    def complete(
        self, prompts: Sequence[str | TokenIds], suffix: str | None, options: RequestOptions
    ) -> AsyncGenerator[ReplyEvent]:
        return self._reply(
            options, lambda model, own, at: complete(model, prompts, suffix, own, at)
        )

    async def count_tokens(self, conversation: Conversation, options: RequestOptions) -> int:
        conversation = await self._with_pictures(conversation, options)
        return await self._use(lambda model: count_tokens(model, conversation), options.adapters)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[OpenModel]:
        async with self._lease(None) as (model, _):
            yield model

    async def embed(
        self,
        inputs: Sequence[str | TokenIds],
        dimensions: int | None,
        *,
        truncate: bool | None,
        keep_alive: float | None = None,
    ) -> Encoded:
        cuts = self._cuts(truncate)
        encoded = await self._use(
            lambda model: embed(model, inputs, dimensions, truncate=cuts), None, keep_alive
        )
        self._count_reply(encoded.tokens, 0)
        return encoded

    async def rerank(
        self, query: str, documents: Sequence[str], *, truncate: bool | None
    ) -> Encoded:
        cuts = self._cuts(truncate)
        encoded = await self._use(lambda model: rerank(model, query, documents, truncate=cuts))
        self._count_reply(encoded.tokens, 0)
        return encoded

    def _cuts(self, asked: bool | None) -> bool:
        return self.settings.truncate if asked is None else asked

    async def abilities(self) -> Abilities | None:
        if not (card := await self._planner.expected_card()):
            return None
        is_blind = plan.blindness if (plan := self._planner.last_plan) else not card.projector
        sees = not (is_blind or any(each.picture_fault for each in self._succession.instances))
        return await off_loop(lambda: abilities(card, self.settings.format, sees=sees))

    async def card(self) -> ModelCard | None:
        return plan.card if (plan := self._loaded_plan) else await self._planner.expected_card()

    async def files(self) -> Files | None:
        source = self._planner.source
        card = await self.card()
        projector = card.projector.path if card and card.projector else None
        return await off_loop(
            lambda: fingerprint(path, projector) if (path := on_disk(source)) else None
        )

    async def ask_for(self, context: int | None = None) -> None:
        await super().ask_for()
        plan = self._loaded_plan
        if context and not (plan and context <= plan.spec.context):
            granted = min(context, await self._planner.widen(context))
            for instance in self._succession.instances:
                if instance.plan and instance.plan.spec.context < granted:
                    instance.retire(f"for a context of {granted}")

    async def widest(self, context: int) -> int:
        plan = await self._planner.wider(context)
        return plan.spec.context if plan else 0

    async def check(self) -> None:
        await self._planner.check()

    def adjust(self, settings: ModelSettings, *, alone: bool) -> None:
        is_new, self.settings = settings != self.settings, settings
        self._planner.adjust(settings, alone=alone)
        for instance in self._succession.instances if is_new else ():
            instance.reconsider()

    def succeed(self, old: Member) -> None:
        """The adapters that clients have registered stay too, unless the weights are others."""
        super().succeed(old)
        if old.settings.source == self.settings.source and not self.adapters.fused:
            for adapter in old.adapters:
                if adapter.name not in {*old.settings.adapters, *(a.name for a in self.adapters)}:
                    self.adapters.add(adapter)

    def renew(self) -> None:
        self._planner.forget()
        self._succession.retire("as its files have changed")

    def retire(self, reason: str) -> None:
        self._succession.retire(reason, for_good=True)

    async def load(self, keep_alive: float | None = None) -> None:
        """Like a request, this evicts or waits for other models."""

        async def attempt() -> None:
            with self._succession.held(keep_alive) as instance:
                await instance.reach("ready")

        await retried(attempt)

    async def preload(self) -> None:
        """Load it if there is room as things stand."""
        with suppress(ModelUnavailable):
            await self._succession.present().reach("ready")

    async def unload(self) -> None:
        """Return once its memory has. A load is cancelled, with the requests that wait for it."""
        await self._succession.unload(drain=False)

    async def release(self) -> None:
        await self._succession.unload(drain=True)

    async def close(self) -> None:
        """Fail its requests, and end its worker."""
        await self._succession.close()

    async def register(self, name: str, source: Source) -> None:
        """Add an adapter, or replace one. Requests that have begun keep the one they had."""
        adapter = await off_loop(lambda: Registered(name, source))
        await off_loop(lambda: self._planner.check_fit(adapter))
        self.adapters.add(adapter)
        self._sweep()

    def unregister(self, name: str) -> None:
        super().unregister(name)
        self._sweep()

    async def status(self) -> Status:
        plan = self._loaded_plan or await self._planner.expected()
        status = local_status(self, plan, self._succession.instances, self._requests)
        card = self._planner.waiting_card
        return replace(status, use=card.use) if card and not plan else status

    async def _with_pictures(
        self, conversation: Conversation, options: RequestOptions
    ) -> Conversation:
        """This comes first, so that no model is loaded for a picture that is refused."""
        if not conversation.attachments:
            return conversation
        blindness = plan.blindness if (plan := await self._planner.expected()) else None
        if not blindness:
            async with self._succession.waits.during(Activity("reading its adapters")):
                blindness = await off_loop(lambda: self.adapters.blindness(options.adapters))
        if blindness:
            return without_pictures(conversation, blindness)
        return await options.picture_reader.read(conversation)

    def _reply(
        self,
        options: RequestOptions,
        start: Callable[[OpenModel, RequestOptions, float], AsyncGenerator[ReplyEvent]],
    ) -> AsyncGenerator[ReplyEvent]:
        arrived = time.perf_counter()

        async def attempt() -> AsyncGenerator[ReplyEvent]:
            async with self._lease(options.adapters, options.keep_alive) as (model, lora_set):
                own = replace(options, generation=replace(options.generation, blend=lora_set))
                async with aclosing(start(model, own, arrived)) as events:
                    async for event in events:
                        if isinstance(event, Summary):
                            break
                        yield event
            # Only a lease that has ended well vouches for the reply.
            assert isinstance(event, Summary)
            self._count_reply(event.prompt_tokens, event.cached_tokens)
            yield event

        return retried_reply(attempt)

    async def _use(
        self,
        work: Callable[[OpenModel], Awaitable[Result]],
        choices: Sequence[AdapterChoice] | None = None,
        keep_alive: float | None = None,
    ) -> Result:
        async def attempt() -> Result:
            async with self._lease(choices, keep_alive) as (model, _):
                return await work(model)

        return await retried(attempt)

    @asynccontextmanager
    async def _lease(
        self, choices: Sequence[AdapterChoice] | None, keep_alive: float | None = None
    ) -> AsyncIterator[tuple[OpenModel, LoraSet]]:
        """Admit a request, and keep the model and its adapters loaded for it."""
        scales = self.adapters.resolve(choices)
        self._succession.check_rested()
        with self._admitted(), self._succession.held(keep_alive) as instance:
            opened = await instance.reach("open")
            async with opened.attachments.lora_set(scales) as lora_set:
                yield opened.model, lora_set

    def _count_reply(self, prompt_tokens: int, cached_tokens: int) -> None:
        self.tally.count_reply(prompt_tokens, cached_tokens)
        self._succession.backoff.replied()

    @property
    def _loaded_plan(self) -> LoadPlan | None:
        now = self._succession.last
        return now.plan if now and not now.leaving else None

    def _sweep(self) -> None:
        for instance in self._succession.instances:
            if instance.opened:
                instance.opened.attachments.sweep()

    async def ended(self) -> None:
        await self._succession.ended()
