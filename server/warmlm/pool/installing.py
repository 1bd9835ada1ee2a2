"""An engine that gets its library when a model first needs it."""

import asyncio
import importlib
import os
import signal
import sys
from contextlib import suppress

from warmlm.errors import ModelUnavailable
from warmlm_engines.descriptor import Descriptor


async def install_engine(engine: Descriptor, *, compile: bool = False) -> None:
    """Unless it has its library, and that need not be compiled anew."""
    if engine.installer is None or (engine.is_installed and not compile):
        return
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", engine.installer, *["--compile"] * compile),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        reason, _ = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        raise
    importlib.invalidate_caches()
    if process.returncode:
        told = reason.decode(errors="replace").strip()
        raise ModelUnavailable(told or f"{engine.title} could not be installed")
