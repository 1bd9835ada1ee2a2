"""The model for a `warmlm run` that names none."""

import logging

import typer

from warmlm.cli.terminal import has_terminal
from warmlm.errors import SettingsError
from warmlm.units import size_text

_log = logging.getLogger(__name__)


def offer_model() -> str:
    """The one that `tune` would choose, or one that is here. It is on disk when this returns."""
    from warmlm.store.inventory import InventoryItem
    from warmlm.store.source import locate, on_disk, parse_source
    from warmlm.tuning.doctor import audit
    from warmlm.tuning.tune import tune

    def chats(item: InventoryItem) -> bool:
        return item.use == "chat" and not item.problem and item.place != "converted"

    best = tune(found := audit(), None).chat
    is_here = on_disk(parse_source(best.source)) is not None
    cost = "on this machine" if is_here else f"about {size_text(best.disk_bytes)} to download"
    if not has_terminal():
        raise SettingsError(
            f"name a model; the best for this machine is {cost}: warmlm run {best.source}"
        )
    choices = {best.source: f"the best for this machine, {cost}"}
    for item in filter(chats, found.models):
        choices.setdefault(item.name, f"{size_text(item.size_bytes or 0)}, on this machine")
    numbered = {str(number): name for number, name in enumerate(choices, 1)}
    for number, name in numbered.items():
        _log.info("%2s  %s (%s)", number, name, choices[name])
    while (answer := typer.prompt("Which model", "1", err=True).strip()) not in numbered:
        _log.info("Give a number from the list, or leave with Ctrl-C.")
    locate(parse_source(numbered[answer]), projector=True)
    return numbered[answer]
