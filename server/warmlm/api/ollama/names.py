"""Models' names as Ollama's apps give them and expect them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from warmlm.errors import UnknownAdapter, UnknownModel
from warmlm.inference.options import AdapterChoice
from warmlm.pool import ModelPool
from warmlm.pool.adapters import joined_name
from warmlm.pool.member import Member
from warmlm.store import ollama
from warmlm.store.card import Use
from warmlm.store.nearest import suggestion

_TAG = ":latest"


async def find(
    pool: ModelPool,
    name: str,
    choices: Sequence[AdapterChoice] | None = None,
    use: Use | None = None,
) -> tuple[Member, Sequence[AdapterChoice] | None]:
    await pool.refresh(name)
    with known(pool, name):
        return pool.route(name, choices, use)


@contextmanager
def known(pool: ModelPool, name: str) -> Iterator[None]:
    try:
        yield
    except UnknownAdapter:
        raise
    except UnknownModel as error:
        # Apps look for the first words.
        shown = [shown_name(pool, model.name) for model in pool]
        names = (", ".join(shown) or "none") + suggestion(name, shown)
        raise UnknownModel(f"model '{name}' not found. This server has: {names}") from error


def shown_name(pool: ModelPool, name: str) -> str:
    """With a tag, and for a model of Ollama's as Ollama has it, unless that names another."""
    short = _tagged(name.removeprefix(ollama.PREFIX))
    try:
        return short if pool.route(short)[0] is pool.route(name)[0] else name
    except UnknownModel:
        return name


def listed_names(pool: ModelPool, model: Member) -> Iterator[str]:
    """Its own, each alias that does more than shorten that, and one for each adapter."""
    aliases = (alias for alias in model.settings.aliases if not model.name.startswith(f"{alias}:"))
    adapted = (joined_name(model.name, [AdapterChoice(each.name)]) for each in model.adapters)
    return (shown_name(pool, name) for name in (model.name, *aliases, *adapted))


def _tagged(name: str) -> str:
    return name if ":" in name else name + _TAG
