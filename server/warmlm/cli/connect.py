"""`warmlm connect`."""

import logging
import shlex
from dataclasses import replace
from typing import Annotated

import typer

from warmlm.cli.clients import CLIENTS, Endpoint, Pieces
from warmlm.cli.completion import served_names
from warmlm.cli.embedding_clients import EMBEDDING_CLIENTS
from warmlm.cli.endpoint import (
    can_chat,
    chat_model,
    embedding_model,
    endpoint_of,
    warn_of_shortcomings,
)
from warmlm.cli.running_server import choose_server
from warmlm.cli.terminal import Host, Port, UrlOption
from warmlm.errors import SettingsError
from warmlm.json_object import Json

_log = logging.getLogger(__name__)


def connect(
    call: typer.Context,
    client: Annotated[
        str,
        typer.Argument(help=f"One of {', '.join(CLIENTS)}.", autocompletion=lambda: list(CLIENTS)),
    ],
    model: Annotated[
        str | None,
        typer.Option(
            help="Default: the first that can chat, and the first that embeds.",
            autocompletion=served_names,
        ),
    ] = None,
    url: UrlOption = None,
    host: Host = None,
    port: Port = None,
) -> None:
    """Print the settings that point a client at a running server. No file is changed."""
    name = client.lower().replace("_", "-").replace(" ", "-")
    if name not in CLIENTS:
        raise SettingsError(f"there are no settings for {client!r}; use {', '.join(CLIENTS)}")
    server = choose_server(call)

    def endpoint(chosen: Json) -> Endpoint:
        return replace(endpoint_of(server, chosen), key="YOUR_API_KEY" if server.key else None)

    embedder = embedding_model(server, model) if name in EMBEDDING_CLIENTS else None
    if not embedder or can_chat(server, model):
        _show(CLIENTS[name](endpoint(chosen := chat_model(server, model))))
        warn_of_shortcomings(name, chosen)
    if embedder:
        _show(EMBEDDING_CLIENTS[name](endpoint(embedder)))
        setting = shlex.quote(f"{embedder['id']}.truncate=true")
        _log.info("To cut long inputs for every client, serve with --set %s", setting)
    elif name in EMBEDDING_CLIENTS:
        _log.info("For its embeddings too, serve a model for them and run this again.")


def _show(pieces: Pieces) -> None:
    for place, text in pieces:
        _log.info("%s:", place)
        print(text, flush=True)
