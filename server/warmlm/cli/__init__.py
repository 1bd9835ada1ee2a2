"""The `warmlm` command. Each command imports what it needs when it runs, so that all start fast."""

import logging
import sys

import typer

from warmlm.cli.bench import bench
from warmlm.cli.connect import connect
from warmlm.cli.convert import convert
from warmlm.cli.doctor import doctor
from warmlm.cli.fit import fit
from warmlm.cli.profile import profile
from warmlm.cli.ps import ps
from warmlm.cli.run import run
from warmlm.cli.serve import serve
from warmlm.cli.smoke import smoke
from warmlm.cli.store import ls, pull, rm
from warmlm.cli.tune import tune
from warmlm.errors import WarmlmError


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("warmlm").setLevel(logging.INFO)
    app = typer.Typer(
        help="Keep local models warm behind the OpenAI API.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (
        serve,
        run,
        connect,
        pull,
        ls,
        rm,
        ps,
        convert,
        doctor,
        fit,
        tune,
        smoke,
        profile,
        bench,
    ):
        app.command()(command)
    try:
        app(prog_name="warmlm")
    except WarmlmError as error:
        sys.exit(f"warmlm: {error}")
