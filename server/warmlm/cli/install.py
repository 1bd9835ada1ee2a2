"""`warmlm install`."""

import logging
from typing import Annotated

import typer

_log = logging.getLogger(__name__)


def install(
    compile: Annotated[
        bool,
        typer.Option("--compile", help="Replace it with a build for this machine and CMAKE_ARGS."),
    ] = False,
) -> None:
    """Get llama.cpp now. Otherwise it comes when a model first needs it."""
    import asyncio

    from warmlm.pool.installing import install_engine
    from warmlm.store.judgement import described_engines

    for engine in (each for each in described_engines().values() if each.installer):
        if engine.is_installed and not compile:
            _log.info("%s is installed already; --compile builds it anew", engine.title)
        else:
            asyncio.run(install_engine(engine, compile=compile))
            _log.info("%s is installed", engine.title)
