"""A model's settings and files, and the load plan that follows from them on this machine."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from warmlm.chat.formats import family_named
from warmlm.errors import AdapterError, EngineToCome, SettingsError, SourceError, WarmlmError
from warmlm.pool.adapters import MOST_ATTACHED, AdapterRegistry, Registered
from warmlm.pool.blocking import off_loop
from warmlm.pool.engine_choice import (
    check_device,
    check_engine_name,
    choose_engine,
    described_engines,
    on_apple_silicon,
)
from warmlm.pool.general_flags import suited
from warmlm.pool.installing import install_engine
from warmlm.pool.load_plan import LoadPlan, Storage, plan_load
from warmlm.pool.machine import Machine
from warmlm.pool.memory.estimate import Estimator
from warmlm.pool.model_files import StampedCard, parts_of, read_stamped
from warmlm.settings import ModelSettings
from warmlm.store.card import ModelCard, Use
from warmlm.store.ollama import OllamaModel
from warmlm.store.projector_source import is_at_hand, parse_projector, with_projector
from warmlm.store.source import locate, on_disk, parse_source, read_draft_source, read_source
from warmlm.units import size_text
from warmlm_engines.descriptor import Descriptor
from warmlm_engines.protocol import Recipe
from warmlm_engines.stamps import Stamps
from warmlm_engines.weights import Weights

_log = logging.getLogger(__name__)


class LoadPlanner:
    def __init__(
        self, name: str, settings: ModelSettings, machine: Machine, storage: Storage, *, alone: bool
    ) -> None:
        """Check all that can be checked without the network."""
        self.name, self.settings, self.alone = name, settings, alone
        self._machine, self._storage = machine, storage
        self._plan: LoadPlan | None = None
        # The longest context that requests have wished for, and got.
        self._wish = 0
        self._noted: list[str] = []
        self._uses: tuple[Use, ...] | None = None
        self._warned = False
        # What was read of it while its engine was still to come.
        self._waiting: tuple[StampedCard, Descriptor] | None = None
        check_engine_name(settings.engine)
        if settings.format:
            family_named(settings.format)
        self.source = parse_source(settings.source)
        draft = settings.draft_source
        self.draft_source = parse_source(draft, draft=True) if draft else None
        self._projector = parse_projector(settings)
        try:
            card = self._card_at_hand() if "adapters" in settings.overridden else None
            self.adapters = AdapterRegistry(self._suited(card) if card else settings, self.source)
            self.check_fit(*self.adapters)
        except (AdapterError, SettingsError) as error:
            raise SettingsError(f"{name}: {error}") from error

    @property
    def last_plan(self) -> LoadPlan | None:
        return self._plan

    @property
    def waiting_card(self) -> ModelCard | None:
        return self._waiting[0].card if self._waiting else None

    def serves(self, use: Use) -> bool | None:
        """None while its files are still to come. Its first answer reads their headers."""
        if self._plan is None and self._uses is None:
            try:
                if path := on_disk(self.source):
                    self._engine(card := read_source(self.source, path))
                    self._uses = card.uses
            except (SettingsError, SourceError):
                return False
        uses = self._plan.card.uses if self._plan else self._uses
        return None if uses is None else use in uses

    def adjust(self, settings: ModelSettings, *, alone: bool) -> None:
        if alone != self.alone or settings.overridden != self.settings.overridden:
            self.forget()
        self.settings, self.alone = settings, alone

    def forget(self) -> None:
        self._plan = self._uses = self._waiting = None

    def check_fit(self, *adapters: Registered) -> None:
        """A model that cannot be read yet is left for its loading to report."""
        card = self._card_at_hand() if adapters else None
        for adapter in adapters:
            if card and card.pooling:
                raise AdapterError(f"a model for {card.use} takes no adapters")
            if card and adapter.card:
                adapter.fitted(adapter.card, card.weights, self._engine(card))

    async def for_loading(self) -> LoadPlan:
        try:
            read = await self.fetch()
        except EngineToCome as lack:
            await install_engine(described_engines()[lack.engine])
            read = await self.fetch()
        return await self.plan_for(read)

    async def fetch(self, *, download: bool = True) -> StampedCard:
        """The files as they are now. Nothing is downloaded for an engine that is still to come."""
        if not download and not await off_loop(self.is_on_disk):
            raise SourceError("it has left the pool, and its files are not on this machine")
        self._machine.forget_failures()
        path = await off_loop(
            lambda: locate(self.source, projector=not self.settings.projector, judge=self._judge)
        )
        read = await off_loop(lambda: read_stamped(path, lambda: self._whole_card(path)))
        await off_loop(lambda: self._judge(read.card))
        if read.card.use == "completion":
            _log.warning("%s has no chat template, so it can only complete text", self.name)
        if isinstance(self.source, OllamaModel):
            self.source.report_unused(read.card)
        for adapter in self.adapters:
            await off_loop(adapter.look_again)
        if fused := self.adapters.fused:
            await off_loop(fused.read)
        if draft := self.draft_source:
            await off_loop(lambda: locate(draft))
        return read

    async def plan_for(self, read: StampedCard) -> LoadPlan:
        self._plan = await self._make_plan(read)
        return self._plan

    async def expected(self) -> LoadPlan | None:
        """The plan for its files as they are. None if it is not on disk or cannot load."""
        with suppress(WarmlmError):
            await self._look()
        return self._plan

    async def expected_card(self) -> ModelCard | None:
        """Also for a model that has no plan only because its engine is still to come."""
        return plan.card if (plan := await self.expected()) else self.waiting_card

    async def check(self) -> None:
        """Raise what would keep it from loading. Files that are still to come are no fault."""
        draft = self.draft_source
        if draft is None or await off_loop(lambda: on_disk(draft) is not None):
            try:
                await self._look()
            except WarmlmError as error:
                raise SettingsError(f"{self.name}: {error}") from error
        if (plan := self._plan) and plan.size > plan.budget.total:
            budget = f"the memory budget is {size_text(plan.budget.total)}"
            raise SettingsError(f"{self.name}: {plan.describe_need()}, but {budget}")

    async def widen(self, context: int) -> int:
        """Plan for this context from now on, if it fits. Returns what the next load will have."""
        if (plan := await self.wider(context)) is None:
            return 0
        if self._plan is None or plan.spec.context > self._plan.spec.context:
            self._plan, self._wish = plan, plan.spec.context
        return self._plan.spec.context

    async def wider(self, context: int) -> LoadPlan | None:
        """The plan that a wish for this context would lead to. None if it can have no wish."""
        if self.settings.context or (plan := await self.expected()) is None:
            return None
        if context > plan.spec.context:
            with suppress(WarmlmError):
                return await self._make_plan(StampedCard(plan.card, plan.spec.files), context)
        return plan

    async def _look(self) -> None:
        if self._plan and self._plan.spec.files.changed():
            self.forget()
        if self._waiting and not (
            self._waiting[0].files.changed() or self._waiting[1].is_installed
        ):
            return
        self._waiting = None
        if self._plan is None and (path := await off_loop(lambda: on_disk(self.source))):
            read = await off_loop(lambda: read_stamped(path, partial(self._local_card, path)))
            if await off_loop(lambda: is_at_hand(self._projector, read.card)):
                try:
                    plan = await self._make_plan(read)
                    self._plan = self._plan or plan
                except EngineToCome as lack:
                    self._waiting = read, described_engines()[lack.engine]

    def is_on_disk(self) -> bool:
        fused = self.adapters.fused.source if self.adapters.fused else None
        paths = (on_disk(each) for each in (self.source, self.draft_source, fused) if each)
        return all(path and path.exists() for path in paths)

    def explain(self, failure: str) -> str:
        return self.source.explain(failure) if isinstance(self.source, OllamaModel) else failure

    def _judge(self, card: ModelCard) -> None:
        """A model that is still to come may get its projector later."""
        settings = self._suited(card)
        settings = settings.model_copy(update={"projector": None, "picture_tokens": None})
        engine = choose_engine(card, settings, apple_silicon=on_apple_silicon())
        self._uses = card.uses
        if not engine.is_installed:
            raise EngineToCome(engine.name)
        is_second_best = not engine.suitability(card.kind, apple_silicon=on_apple_silicon())
        if settings.engine == "auto" and is_second_best and not (self._warned or card.pooling):
            self._warned = True
            slow = "which can be very slow on this machine; a GGUF build would be faster"
            _log.warning("%s: only %s can run it, %s", self.name, engine.title, slow)

    def _card_at_hand(self) -> ModelCard | None:
        with suppress(SourceError):
            if path := on_disk(self.source):
                return read_source(self.source, path)
        return None

    def _whole_card(self, path: Path) -> ModelCard:
        return self._with_projector(read_source(self.source, path))

    def _local_card(self, path: Path) -> ModelCard:
        """With its projector, unless that would take a download."""
        card = read_source(self.source, path)
        return self._with_projector(card) if is_at_hand(self._projector, card) else card

    def _with_projector(self, card: ModelCard) -> ModelCard:
        is_for_others = card.pooling and "projector" in self.settings.overridden
        return card if is_for_others else with_projector(card, self._projector)

    def _suited(self, card: ModelCard) -> ModelSettings:
        return suited(self.settings, card)[0]

    def _draft_card(self, files: Stamps) -> tuple[ModelCard | Weights | None, Stamps]:
        if self.draft_source is None:
            return None, files
        if (path := on_disk(self.draft_source)) is None:
            raise SourceError("the draft model is not downloaded")
        files = files.adding(*parts_of(path))
        return read_draft_source(self.draft_source, path), files

    def _engine(self, card: ModelCard) -> Descriptor:
        return choose_engine(card, self._suited(card), apple_silicon=on_apple_silicon())

    async def _make_plan(self, read: StampedCard, wish: int = 0) -> LoadPlan:
        card, files, draft = read.card, read.files, None
        engine, fused = self._engine(card), None if card.pooling else self.adapters.fused
        if not engine.is_installed:
            raise EngineToCome(engine.name)
        settings, notes = suited(self.settings, card)
        if notes and notes != self._noted:
            _log.warning("%s: %s", self.name, "; ".join(notes))
        self._noted = notes
        device, budget = await self._machine.device(engine.name, settings)
        check_device(device, engine, settings)
        if settings.draft_source:
            draft, files = await off_loop(lambda: self._draft_card(read.files))
        if fused and (path := fused.path):
            files = files.adding(path)
            await off_loop(fused.read)
        estimator = Estimator(card, engine, device, settings, draft)
        baked = fused.fitted(fused.card, card.weights, engine) if fused and fused.card else None
        cards = (each.card for each in self.adapters if each.card and each is not fused)
        adapter_sizes = {c.adapter.key: engine.memory_model.adapter_bytes(c.adapter) for c in cards}
        recipe = Recipe(card.weights, estimator.quantize, baked, card.pooling, estimator.projector)
        plan_with = partial(
            plan_load,
            estimator,
            recipe,
            budget=budget,
            room=budget.attainable(self.name),
            adapter_bytes=sum(sorted(adapter_sizes.values())[-MOST_ATTACHED:]),
            storage=self._storage,
            alone=self.alone,
            files=files,
        )
        plan = plan_with(settings)
        own = (card.pooling and card.presets.context) or card.footprint.trained_context
        wish = wish or self._wish
        context = min(wish, own or wish, settings.kv_tokens or wish)
        if context > plan.spec.context:
            wider = plan_with(settings.model_copy(update={"context": context}))
            return wider if wider.size <= budget.attainable(self.name) else plan
        return plan
