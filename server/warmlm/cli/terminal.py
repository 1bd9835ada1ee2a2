"""What the commands share: options, questions to the user, and tables for them."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warmlm.errors import SourceError

if TYPE_CHECKING:
    from warmlm.store.source import Source

LARGE_DOWNLOAD = 2 * 10**9
# With these, a model could rewrite the screen, the window's title or the clipboard.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
_WHERE = "The server. Default: from --host and --port, or else the one that is running."
UrlArgument = Annotated[str | None, typer.Argument(help=_WHERE)]
UrlOption = Annotated[str | None, typer.Option(help=_WHERE)]
Host = Annotated[str | None, typer.Option(envvar="WARMLM_HOST", help="The server's host.")]
Port = Annotated[int | None, typer.Option(envvar="WARMLM_PORT", help="The server's port.")]


def as_for_serve(name: str) -> Any:
    return typer.Option(envvar=f"WARMLM_{name.upper()}", help="As for serve.", show_default=False)


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(question: str) -> None:
    typer.confirm(question, abort=True, err=True)


def confirm_downloads(sources: "Iterable[Source]") -> None:
    from warmlm.store.selection import Repository
    from warmlm.store.source import on_disk

    for source in dict.fromkeys(s for s in sources if isinstance(s, Repository) and has_terminal()):
        if on_disk(source) is None:
            from warmlm.store.hub import plan_download
            from warmlm.store.preview import check_pull

            # Whatever goes wrong here goes wrong again in the download, and is reported there.
            with suppress(SourceError):
                if (download := plan_download(source)).size > LARGE_DOWNLOAD:
                    check_pull(download)
                    confirm(f"{download.describe()}. Go on?")


def without_controls(text: str) -> str:
    return _CONTROLS.sub("", text)


def harmless(text: str) -> str:
    """For standard output, where a pipe gets every character."""
    return without_controls(text) if sys.stdout.isatty() else text


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_facts(facts: Iterable[tuple[str, object]]) -> None:
    first, *rest = facts
    print_table((first[0], str(first[1])), rest)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns. A name is never wrapped or cut, so that it can be copied."""
    cells = [["-" if cell is None else str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
