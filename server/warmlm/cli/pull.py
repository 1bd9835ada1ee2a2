"""`warmlm pull`."""

import logging
from typing import TYPE_CHECKING, Annotated

import typer

from warmlm.cli.running_server import find_servers, is_named
from warmlm.cli.served_model import pull_through
from warmlm.cli.terminal import LARGE_DOWNLOAD, Host, Port, UrlOption, Yes, confirm, has_terminal
from warmlm.errors import SourceError
from warmlm.upstream.connection import Refusal

if TYPE_CHECKING:
    from warmlm.store.selection import Repository

_log = logging.getLogger(__name__)


def pull(
    call: typer.Context,
    source: Annotated[str, typer.Argument(help="org/name or org/name:QUANT, on the hub.")],
    yes: Yes = False,
    url: UrlOption = None,
    host: Host = None,
    port: Port = None,
) -> None:
    """Download or update a model or an adapter, and print its path. A running server serves it."""
    from warmlm.settings import expand_home
    from warmlm.store.folders import find_in_folders
    from warmlm.store.hub import plan_download
    from warmlm.store.hub_names import parse_hub_name
    from warmlm.store.preview import check_pull

    if source.startswith("ollama:"):
        raise SourceError(f"get Ollama's models with `ollama pull {source.partition(':')[2]}`")
    is_here = expand_home(source).exists() or any(f.name == source for f in find_in_folders())
    if is_here and not is_named(call):
        raise SourceError(f"{source} is on this machine already; pull takes org/name")
    repository, asks = parse_hub_name(source), has_terminal() and not yes
    if server := next(iter(find_servers(call)), None):
        if asks and server.record:
            if (download := plan_download(repository, update=True)).size > LARGE_DOWNLOAD:
                check_pull(download)
                confirm(f"{download.describe()}. Go on?")
            asks = False
        try:
            done = pull_through(server, source)
        except Refusal as refusal:
            if refusal.status not in (401, 403) or is_named(call):
                raise
            _log.info("%s takes no pulls from us, so it is downloaded here", server.url)
        else:
            if done["model"]:
                _log.info("%s serves it as %s", server.url, done["model"])
            print(done["path"])
            _offer_drafts(repository)
            return
    download = plan_download(repository, update=True)
    check_pull(download)
    _log.info("%s", download.describe() if download.files else f"{source} is up to date")
    download.check_disk()
    if download.size > LARGE_DOWNLOAD and asks:
        confirm("Go on?")
    print(download.run(announce=False))
    _offer_drafts(repository)


def _offer_drafts(repository: "Repository") -> None:
    """Not for another machine's server, whose hub may not be ours."""
    from warmlm.store.source import on_disk
    from warmlm.tuning.offered_drafts import offered_drafts

    if not on_disk(repository):
        return
    for source, title in offered_drafts(repository).items():
        _log.info("Its repository has %s, which may make it faster: --draft %s", title, source)
