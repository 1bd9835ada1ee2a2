"""`warmlm serve`."""

import gc
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warmlm.cli.completion import stored_names
from warmlm.cli.flags import (
    LOADING_FLAGS,
    ROOM_FLAGS,
    SERVER_FLAGS,
    SERVING_FLAGS,
    Flags,
    given,
    with_flags,
)
from warmlm.cli.one_model import named_adapters, named_sources, own_settings
from warmlm.cli.server_record import ServerRecord, recorded
from warmlm.cli.terminal import confirm_downloads
from warmlm.errors import SettingsError

if TYPE_CHECKING:
    from warmlm.pool import ModelPool
    from warmlm.settings import ServerSettings

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[[NAME=]SOURCE]...",
        help="A .gguf file, a model folder, org/name[:QUANT] or ollama:name[:tag]; served under "
        "NAME, or as typed. Default: all that `warmlm ls` finds, loaded on demand.",
        autocompletion=stored_names,
    ),
]
_OWN_FLAGS: Flags = {
    "config": Annotated[
        Path | None, typer.Option(envvar="WARMLM_CONFIG", help="A TOML file of settings.")
    ],
    "set": Annotated[
        list[str] | None,
        typer.Option(metavar="NAME.KEY=VALUE", help="A setting of one model. Repeatable."),
    ],
    "adapter": Annotated[
        list[str] | None, typer.Option(metavar="NAME=SOURCE", help="A LoRA adapter. Repeatable.")
    ],
}
SERVE_FLAGS = (_OWN_FLAGS, SERVER_FLAGS, ROOM_FLAGS, LOADING_FLAGS, SERVING_FLAGS)


@with_flags(*SERVE_FLAGS)
def serve(sources: Sources = None, **flags: Any) -> None:
    """Serve models. A model's flag applies to every model that can take it; --set is for one."""
    # Collecting would take a sixth of the imports' time, and they make little garbage.
    gc.disable()
    from warmlm.api import server
    from warmlm.settings import expand_home

    gc.freeze()
    gc.enable()
    pool, settings = prepare(sources, flags)
    confirm_downloads(pool.sources)
    key = settings.api_key.get_secret_value() if settings.api_key else None
    config = str(expand_home(flags["config"]).resolve()) if flags["config"] else None
    server.serve(pool, settings, lambda url: recorded(ServerRecord(url, key, config)))


def prepare(
    sources: list[str] | None, flags: Mapping[str, Any]
) -> "tuple[ModelPool, ServerSettings]":
    """Raises whatever is wrong with the arguments. Nothing is started."""
    from warmlm.pool import ModelPool
    from warmlm.pool.configuration import Configuration
    from warmlm.settings import expand_home, home
    from warmlm.upstream.member import UpstreamMember

    server = given(flags, SERVER_FLAGS, ROOM_FLAGS)
    if folders := server.get("adapter_folders"):
        server["adapter_folders"] = [*map(expand_home, folders)]
    every_model = given(flags, LOADING_FLAGS, SERVING_FLAGS)
    configuration = Configuration(
        flags["config"],
        named_sources(sources or ()),
        server,
        every_model | {"adapters": named_adapters(flags["adapter"] or ())},
        own_settings(flags["set"] or ()),
    )
    settings = configuration.read()
    pool = ModelPool(settings, home(), UpstreamMember, configuration)
    names = [name for model in pool.bases for name in (model.name, *model.settings.aliases)]
    if unknown := [name for name in configuration.one_model if name not in names]:
        known = ", ".join(names) or "none"
        raise SettingsError(f"--set: there is no model {unknown[0]!r}; this server has {known}")
    return pool, settings.server
