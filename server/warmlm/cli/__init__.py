"""The `warmlm` command. Each command imports what it needs when it runs, so that all start fast."""

import logging
import sys
from typing import Annotated

import typer

from warmlm.cli.bench import bench
from warmlm.cli.connect import connect
from warmlm.cli.convert import convert
from warmlm.cli.doctor import doctor
from warmlm.cli.fit import fit
from warmlm.cli.install import install
from warmlm.cli.launch import launch
from warmlm.cli.profile import profile
from warmlm.cli.ps import ps
from warmlm.cli.pull import pull
from warmlm.cli.rm import rm
from warmlm.cli.run import run
from warmlm.cli.serve import serve
from warmlm.cli.service import service
from warmlm.cli.show import show
from warmlm.cli.smoke import smoke
from warmlm.cli.stop import stop
from warmlm.cli.store import ls
from warmlm.cli.tune import tune
from warmlm.errors import WarmlmError


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"warmlm {version('warmlm')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", "-v", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("warmlm").setLevel(logging.INFO)
    app = typer.Typer(
        help="Keep local models warm behind the APIs of OpenAI, Anthropic and Ollama.",
        no_args_is_help=True,
        callback=_options,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (
        serve,
        run,
        launch,
        connect,
        pull,
        ls,
        rm,
        show,
        ps,
        stop,
        convert,
        install,
        doctor,
        fit,
        tune,
        smoke,
        profile,
        bench,
    ):
        passes_on = {"ignore_unknown_options": command is launch}
        app.command(context_settings=passes_on)(command)
    app.add_typer(service, name="service")
    try:
        app(prog_name="warmlm")
    except WarmlmError as error:
        sys.exit(f"warmlm: {error}")
