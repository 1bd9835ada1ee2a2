"""From a name that a client pulls to a member that serves it."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from pathlib import Path

from warmlm.errors import Conflict, InvalidRequest, NotFound, SourceError
from warmlm.pool.blocking import off_loop
from warmlm.pool.client_settings import in_stores
from warmlm.pool.lineup import Lineup
from warmlm.pool.pulls import PullEvent, Pulls
from warmlm.store.follower import is_follower
from warmlm.store.hub_names import HUB_PREFIX, parse_hub_name
from warmlm.store.inventory import InventoryItem, find_everything, inspect
from warmlm.store.names import Pulled
from warmlm.store.source import on_disk

_log = logging.getLogger(__name__)


async def pull(name: str, lineup: Lineup, pulls: Pulls) -> AsyncGenerator[PullEvent]:
    await lineup.change()
    member, repository = lineup.directory.find(name), None
    # Ollama's names, and those that were made here, may look like the hub's.
    item = None if HUB_PREFIX.match(name) else await off_loop(lambda: in_stores(name))
    ollamas = item if item and item.place == "ollama" else None
    try:
        if not (ollamas or (member and member.base)):
            repository = parse_hub_name(name)
    except (InvalidRequest, NotFound):
        if member is None:
            raise
    if repository:
        async with aclosing(pulls.follow(repository, partial(_arrive, lineup, name))) as events:
            async for event in events:
                yield event
        return
    yield PullEvent("resolving")
    if ollamas and member is None:
        await _serve(lineup, ollamas, name)
    files = await (member := lineup.get(name)).files()
    yield PullEvent("done", model=member.name, path=files.path if files else None)


async def _arrive(lineup: Lineup, spelling: str, path: Path, is_new: bool) -> str | None:
    found = await off_loop(lambda: [inspect(f) for f in find_everything() if f.path == path])
    only_drafts = await off_loop(lambda: is_follower(path))
    if not (found or only_drafts):
        raise InvalidRequest(f"{spelling} is at {path}, but it is not a model.", "model")
    members = list(lineup.bases.values()) if is_new else []
    for member in await off_loop(lambda: [m for m in members if path in map(on_disk, m.sources)]):
        member.renew()
    if only_drafts or found[0].kind == "adapter":
        return None
    return await _serve(lineup, found[0], spelling)


async def _serve(lineup: Lineup, item: InventoryItem, spelling: str) -> str:
    if item.problem:
        raise InvalidRequest(f"{item.name} is here, but cannot be served: {item.problem}")
    server = lineup.roster.configuration.identity
    record = Pulled(name=item.name, spelling=spelling.strip(), server=server)
    try:
        await lineup.record(lambda names: names.with_pull(record))
    except (Conflict, SourceError) as error:
        if lineup.roster.offered is not None:
            raise
        _log.warning("%s", error)
    await lineup.change(lambda roster: roster.readmitting([item.name]))
    if (member := lineup.directory.find(item.name)) is None:
        raise InvalidRequest(f"{item.name} is here, but is not served; the server's log says why.")
    return member.name
