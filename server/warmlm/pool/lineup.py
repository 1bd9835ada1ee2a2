"""The members, kept in step with the roster. A change is made whole or not at all."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

from warmlm.errors import Conflict, SourceError, UnknownModel, WarmlmError
from warmlm.pool.blocking import off_loop
from warmlm.pool.directory import Directory, check_aliases
from warmlm.pool.member import Member
from warmlm.pool.roster import Roster, Wanted
from warmlm.settings import ModelSettings
from warmlm.store.names import REMEDY, Names, change_names, read_names
from warmlm.store.nearest import suggestion
from warmlm.store.survey import survey

# A member takes new values of these as it runs.
_WITHOUT_A_LOAD = {"aliases", "preload", "pinned", "idle_timeout", "queue", "truncate"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Difference:
    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class Lineup:
    def __init__(
        self, roster: Roster, make: Callable[[str, ModelSettings], Member], home: Path | None
    ) -> None:
        """Without a home, it keeps to the models that are named."""
        self._make, self._home = make, home
        self.bases: dict[str, Member] = {}
        self._wanted: dict[str, Wanted] = {}
        self._changing = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        # A request may hold one still.
        self._departed = WeakSet[Member]()
        self._complaint = ""
        self._closed = False
        roster = self._surveyed(roster)
        self._commit(roster, *self._build(roster, strict=roster.began_bare))

    def get(self, name: str) -> Member:
        if (member := self.directory.find(name)) is None:
            raise self._unknown(name)
        return member

    def split(self, name: str) -> tuple[Member, list[str]]:
        member, adapters = self.directory.split(name)
        if member is None:
            raise self._unknown(name)
        return member, adapters

    async def change(self, edit: Callable[[Roster], Roster] = lambda same: same) -> Difference:
        """Look at the stores again too. `edit` runs on a thread, and may raise."""
        async with self._changing:
            roster = await off_loop(lambda: self._surveyed(edit(self.roster)))
            if roster == self.roster:
                return Difference()
            wanted, new = await off_loop(lambda: self._build(roster, strict=False))
            for name, member in new.items():
                # A model that works is not given up for settings with which it cannot.
                if wanted[name].is_named and (name in self.bases or name in roster.edits):
                    await member.check()
            if self._closed:
                return Difference()
            before, old = self._wanted, self.bases
            self._commit(roster, wanted, new)
            for name in {**old, **self.bases}:
                if old.get(name) is not self.bases.get(name):
                    self._spawn(self._hand_over(old.get(name), self.bases.get(name)))
            altered = (n for n in wanted if n in before and _differ(before[n], wanted[n]))
            return Difference(
                tuple(name for name in self.bases if name not in old),
                tuple(dict.fromkeys([*altered, *(name for name in new if name in old)])),
                tuple(name for name in old if name not in self.bases),
            )

    async def record(self, change: Callable[[Names], Names]) -> None:
        if (home := self._home) is None:
            raise Conflict("This pool keeps no names.")
        await off_loop(lambda: change_names(home, change))
        await self.change()

    async def close(self) -> None:
        self._closed = True
        members = [*self.bases.values(), *self._departed]
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*(member.close() for member in members))

    def _unknown(self, name: str) -> UnknownModel:
        listed = [member.name for member in self.directory.listed]
        names = ", ".join(listed) + suggestion(name, listed)
        have = f"This server has: {names}" if names else "Get one with `warmlm pull org/name`."
        return UnknownModel(f"There is no model {name!r}. {have}")

    def _surveyed(self, roster: Roster) -> Roster:
        if self._home is None:
            return roster
        roster = replace(roster, names=self._read_names(self._home, roster.names))
        try:
            return replace(roster, stores=survey(roster.stores, roster.offered))
        except OSError as error:
            # Another program may be moving files about.
            _log.warning("the stores cannot be listed just now: %s", error)
            return roster

    def _read_names(self, home: Path, last: Names) -> Names:
        try:
            names, self._complaint = read_names(home), ""
        except SourceError as error:
            if str(error) != self._complaint:
                _log.error("%s; %s", error, REMEDY)
            names, self._complaint = last, str(error)
        return names

    def _build(
        self, roster: Roster, *, strict: bool
    ) -> tuple[dict[str, Wanted], dict[str, Member]]:
        """What is wanted, and the members that it takes beyond those that there are."""
        wanted, new = roster.wanted(), {}
        check_aliases(wanted)
        for name, own in list(wanted.items()):
            if name in self._wanted and _loads_alike(self._wanted[name], own):
                continue
            try:
                new[name] = self._make(name, own.settings)
            except WarmlmError as error:
                if own.is_named or strict:
                    raise
                _log.error("%s is not served: %s", name, error)
                del wanted[name]
        return wanted, new

    def _commit(self, roster: Roster, wanted: dict[str, Wanted], new: Mapping[str, Member]) -> None:
        old, self.roster, self._wanted = self.bases, roster, wanted
        order = list(wanted)
        # A pull does not change what `default` means, unless it is the first to chat.
        seen = roster.stores.get(first := next(iter(old), ""))
        if seen and seen.item.use == "chat" and first in wanted and not roster.settings.models:
            order.insert(0, first)
        self.bases = {name: new.get(name) or old[name] for name in order}
        alone = sum(not own.settings.is_remote for own in wanted.values()) == 1
        for name, member in self.bases.items():
            member.adjust(wanted[name].settings, alone=alone)
        for name, member in old.items():
            if (successor := self.bases.get(name)) is not member:
                member.retire("to be replaced" if successor else "to leave the pool")
                self._departed.add(member)
                if successor:
                    successor.succeed(member)
        self.directory = Directory(self.bases, wanted, roster.names)

    async def _hand_over(self, old: Member | None, new: Member | None) -> None:
        if old:
            await old.ended()
        if new and new.settings.preload and self.bases.get(new.name) is new:
            await new.preload()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _loads_alike(old: Wanted, new: Wanted) -> bool:
    if old.files and new.files and old.files != new.files:
        return False
    return not _differ(old, new, _WITHOUT_A_LOAD)


def _differ(old: Wanted, new: Wanted, apart_from: set[str] | None = None) -> bool:
    one, other = (each.settings.model_dump(exclude=apart_from) for each in (old, new))
    return one != other
