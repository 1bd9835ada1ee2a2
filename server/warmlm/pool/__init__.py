"""Named models, each resident in a worker process of its own while memory allows."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from warmlm.errors import Forbidden, InvalidRequest, SettingsError
from warmlm.inference.options import AdapterChoice
from warmlm.pictures.reader import PictureReader
from warmlm.pool.adapters import allowed_path
from warmlm.pool.changes import Changes
from warmlm.pool.configuration import Configuration
from warmlm.pool.lineup import Difference, Lineup
from warmlm.pool.load_plan import Storage
from warmlm.pool.load_planner import LoadPlanner
from warmlm.pool.local_member import LocalMember
from warmlm.pool.machine import Machine
from warmlm.pool.member import Member
from warmlm.pool.roster import Roster
from warmlm.settings import ModelSettings, Settings
from warmlm.store.card import Use
from warmlm.store.source import Source, parse_source

# The server's settings that a reload changes.
_LIVE = {"adapter_folders", "allow_changes", "discover", "picture_hosts"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Reloaded:
    models: Difference
    # The server's settings that differ in the file, and stay as they were.
    needs_restart: tuple[str, ...]


class ModelPool:
    def __init__(
        self,
        settings: Settings,
        home: Path,
        upstream: Callable[[str, ModelSettings], Member],
        configuration: Configuration | None = None,
    ) -> None:
        """`upstream` makes the members that are on other servers.

        With the `configuration` that the settings came from, the pool follows it and the stores.
        """
        self.machine, self.home = Machine(settings.server.memory_budget), home
        self.picture_reader = PictureReader(settings.server.picture_hosts)
        storage = Storage(home, settings.server.prefix_cache_disk)

        def make(name: str, own: ModelSettings) -> Member:
            if own.is_remote:
                return upstream(name, own)
            return LocalMember(LoadPlanner(name, own, self.machine, storage, alone=False))

        _check_folders(settings)
        roster = Roster(configuration or Configuration(), settings, began_bare=not settings.models)
        self._lineup = Lineup(roster, make, home if configuration else None)
        self.changes = Changes(self._lineup)

    def __iter__(self) -> Iterator[Member]:
        return iter(self._lineup.directory.listed)

    @property
    def bases(self) -> list[Member]:
        """Those that are not made from another, and so have a worker or a server of their own."""
        return list(self._lineup.bases.values())

    @property
    def sources(self) -> list[Source]:
        return [source for model in self for source in model.sources]

    async def refresh(self, name: str | None = None) -> None:
        """Look at the stores again; with a name, only if no member has it."""
        if name is None or self._lineup.directory.split(name)[0] is None:
            await self._lineup.change()

    async def reload(self) -> Reloaded:
        """Read the configuration again. If it raises, nothing has changed."""
        fixed: list[str] = []

        def reread(roster: Roster) -> Roster:
            old, new = roster.settings, roster.configuration.read()
            _check_folders(new)
            differing = (key for key, value in new.server if getattr(old.server, key) != value)
            fixed.extend(key for key in differing if key not in _LIVE)
            server = old.server.model_copy(update={key: getattr(new.server, key) for key in _LIVE})
            named = {*old.models, *new.models}
            edits = {name: own for name, own in roster.edits.items() if name not in named}
            return replace(roster, settings=new.model_copy(update={"server": server}), edits=edits)

        models = await self._lineup.change(reread)
        self.picture_reader.allow(self._lineup.roster.settings.server.picture_hosts)
        kinds = {"added": models.added, "changed": models.changed, "removed": models.removed}
        told = "; ".join(f"{kind} {', '.join(names)}" for kind, names in kinds.items() if names)
        _log.info("reloaded: %s", told or "no model has changed")
        if fixed:
            _log.warning("it takes a restart to change %s", ", ".join(fixed))
        return Reloaded(models, tuple(fixed))

    def get(self, name: str) -> Member:
        """A name is only ever a key: never a path, and never a reason to download."""
        return self._lineup.get(name)

    def name_for(self, name: str, use: Use) -> str:
        return self._lineup.directory.for_use(name, use)

    async def first_for(self, use: Use) -> Member:
        """For a request that names no model. Failing any, the default will say what it is for."""
        for _ in range(2):
            for model in self:
                if model.serves(use) or (await model.status()).use == use:
                    return model
            await self.refresh()
        return self.get("default")

    def route(
        self, name: str, choices: Sequence[AdapterChoice] | None = None, use: Use | None = None
    ) -> tuple[Member, Sequence[AdapterChoice] | None]:
        """The model and adapters that `model+adapter+adapter` means, or a name and `choices`."""
        model, adapters = self._lineup.split(self.name_for(name, use) if use else name)
        if not adapters:
            return model, choices
        named = [AdapterChoice(adapter) for adapter in adapters]
        if choices is not None and list(choices) != named:
            raise InvalidRequest("model and adapter name different adapters.", "adapter")
        return model, named

    async def register(self, model: Member, name: str, path: str) -> None:
        """For a path from a client, which must lead into one of the allowed folders."""
        if not (folders := self._lineup.roster.settings.server.adapter_folders):
            raise Forbidden("To register adapters while serving, set adapter_folders.")
        if (allowed := allowed_path(path, folders)) is None:
            raise Forbidden("The path is outside adapter_folders.")
        source = parse_source(str(allowed), adapter=True)
        assert isinstance(source, Path)
        await model.register(name, source)

    async def preload(self) -> bool:
        """One after another, pinned models first. False if it has some, and all have failed."""
        for model in sorted(self.bases, key=lambda model: not model.settings.pinned):
            if model.settings.preload and model in self.bases:
                await model.preload()
        return not self.bases or any(model.state != "failed" for model in self.bases)

    async def close(self) -> None:
        for pull in self.changes.pulls:
            pull.cancel()
        await self._lineup.close()


def _check_folders(settings: Settings) -> None:
    if missing := [folder for folder in settings.server.adapter_folders if not folder.is_dir()]:
        raise SettingsError(f"adapter_folders: there is no folder {missing[0]}")
