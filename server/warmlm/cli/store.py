"""`warmlm ls`."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from warmlm.cli.terminal import (
    AsJson,
    print_json,
    print_table,
)
from warmlm.errors import SourceError
from warmlm.units import size_text

if TYPE_CHECKING:
    from warmlm.store.inventory import InventoryItem

_log = logging.getLogger(__name__)


def ls(as_json: AsJson = False) -> None:
    """List the models and adapters on this machine, whichever tool put them there."""
    from warmlm.store.inventory import take_inventory

    entries = take_inventory()
    made = _made_names(entries)
    if as_json:
        derived = (asdict(entry) | {"base": base} for entry, base in made)
        print_json({"models": [*map(asdict, entries), *derived]})
    elif not (entries or made):
        _log.info("No models yet. Get one with: warmlm pull HuggingFaceTB/SmolLM2-360M-Instruct")
    else:
        rows = []
        for entry in entries:
            size = size_text(entry.size_bytes) if entry.size_bytes else None
            chat = "vision" if entry.projector else ""
            note = entry.problem or (chat if entry.use == "chat" else entry.use or entry.kind)
            rows.append((entry.name, entry.place, entry.format, entry.quantization, size, note))
        for entry, base in made:
            note = entry.problem or f"made from {base}"
            rows.append((entry.name, entry.place, entry.format, entry.quantization, None, note))
        print_table(("NAME", "FROM", "FORMAT", "QUANT", "SIZE", "NOTE"), rows)


def _made_names(entries: "list[InventoryItem]") -> "list[tuple[InventoryItem, str]]":
    """Those that `copy` and `create` made, each with its model's name. They take no disk."""
    from warmlm.settings import home
    from warmlm.store.inventory import InventoryItem
    from warmlm.store.names import read_names

    try:
        records = read_names(home()).made
    except SourceError as error:
        _log.warning("%s", error)
        return []
    known = {key: entry for entry in entries for key in (entry.name, entry.source)}
    made = []
    for name, own in records.items():
        elsewhere = InventoryItem(name, "made", Path(own.source))
        base = known.get(own.source) or known.get(own.base) or elsewhere
        made.append((replace(base, name=name, place="made", size_bytes=0), own.base))
    return made
