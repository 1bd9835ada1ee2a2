"""Every name and spelling by which a request can ask for a member."""

from collections.abc import Mapping

from warmlm.errors import SettingsError
from warmlm.pool.derived_member import DerivedMember
from warmlm.pool.member import Member
from warmlm.pool.roster import Wanted
from warmlm.store import ollama
from warmlm.store.card import Use
from warmlm.store.hub_names import HUB_PREFIX
from warmlm.store.names import Names


def loosely(name: str) -> str:
    """Ollama's clients add a tag and a host, and mind no case."""
    return HUB_PREFIX.sub("", name).lower().removesuffix(":latest")


def check_aliases(wanted: Mapping[str, Wanted]) -> None:
    owners = {name: name for name in wanted}
    for name, own in wanted.items():
        for alias in own.settings.aliases:
            if (owner := owners.setdefault(alias, name)) != name:
                raise SettingsError(f"{alias!r} names both {owner} and {name}")


class Directory:
    def __init__(
        self, bases: Mapping[str, Member], wanted: Mapping[str, Wanted], names: Names
    ) -> None:
        by_source = {base.settings.source: base for base in reversed(list(bases.values()))}
        made = [
            DerivedMember(name, base, record)
            for name, record in names.made.items()
            if (base := bases.get(record.base) or by_source.get(record.source))
        ]
        needed = {each.base.name for each in made if not wanted[each.base.name].is_named}
        self.unlisted = {name: bases[name] for name in names.unlisted if name in needed}
        shown = [base for name, base in bases.items() if name not in self.unlisted]
        self._exact = {name: each for each in shown for name in (each.name, *each.settings.aliases)}
        made = [each for each in made if self._exact.setdefault(each.name, each) is each]
        self.listed: list[Member] = [*shown, *made]
        self._default_is_named = "default" in self._exact
        if self.listed:
            self._exact.setdefault("default", self.listed[0])

        others = {name: each for each in shown for name in wanted[each.name].spellings}
        known = others | self._exact
        pulled = [(each.spelling, known[each.name]) for each in names.pulled if each.name in known]
        ollamas = [(name.removeprefix(ollama.PREFIX), each) for name, each in known.items()]
        # The first to have a spelling keeps it.
        spellings = [*self._exact.items(), *others.items(), *reversed(pulled), *ollamas]
        self._loose = {loosely(name): each for name, each in reversed(spellings)}

    def find(self, name: str) -> Member | None:
        return self._exact.get(name) or self._loose.get(loosely(name))

    def for_use(self, name: str, use: Use) -> str:
        """`default`, with any adapters, stands for the first model that may serve this use."""
        head, sign, adapters = name.partition("+")
        if loosely(head) != "default" or self._default_is_named or len(self.listed) < 2:
            return name
        able = (each.name for each in self.listed if each.serves(use) is not False)
        return next(able, head) + sign + adapters

    def split(self, name: str) -> tuple[Member | None, list[str]]:
        """A model and its adapters. The model's own name may have a plus sign too."""
        parts = name.split("+")
        most = 1 + max((known.count("+") for known in self._loose), default=0)
        for count in range(min(len(parts), most), 0, -1):
            if member := self.find("+".join(parts[:count])):
                return member, [part.removesuffix(":latest") for part in parts[count:]]
        return None, []
