"""`python -m warmlm_engines.llamacpp.install [--compile]`

Progress goes to standard error. Standard output has only the reason for a failure.
"""

import fcntl
import hashlib
import os
import platform
import sys
from pathlib import Path

from warmlm_engines.llamacpp.install import VERSION, InstallError, is_installed
from warmlm_engines.llamacpp.install.compiling import compiled, kept_wheel
from warmlm_engines.llamacpp.install.prebuilt import prebuilt
from warmlm_engines.llamacpp.install.steps import Workshop, say
from warmlm_engines.llamacpp.install.target import BuildTarget, read_target


def install(*, must_compile: bool) -> None:
    target = read_target()
    (folder := _folder_for(target)).mkdir(parents=True, exist_ok=True)
    with (folder / "install.log").open("ab", buffering=0) as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another installation of llama.cpp")
            fcntl.flock(log, fcntl.LOCK_EX)
        if is_installed() and not must_compile:
            return
        log.truncate(0)
        say(f"getting llama.cpp; the log is {log.name}")
        shop = Workshop(folder, log)
        wheel = kept_wheel(shop) or (None if must_compile else prebuilt(shop, target))
        wheel = wheel or compiled(shop, target)
        if not shop.pip("installing llama.cpp", "install", "--force-reinstall", str(wheel)):
            raise shop.failure(f"llama.cpp could not be installed into {sys.prefix}")


def _folder_for(target: BuildTarget) -> Path:
    """Outside the environment, so that a build lasts through an upgrade, and serves every clone."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    tools = [os.environ.get(name) for name in ("CC", "CXX", "CFLAGS", "CXXFLAGS")]
    recipe = (platform.machine(), target.cmake_arguments, sorted(target.features), tools)
    digest = hashlib.sha256(ascii(recipe).encode()).hexdigest()[:8]
    return cache / "warmlm" / f"llama.cpp-{VERSION}-{digest}"


if __name__ == "__main__":
    try:
        install(must_compile="--compile" in sys.argv)
    except (InstallError, OSError) as error:
        print(error)
        sys.exit(1)
    except KeyboardInterrupt:
        say("stopped; the next run carries on from here")
        sys.exit(130)
