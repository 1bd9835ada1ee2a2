"""Gets llama.cpp into this environment. It runs before any other package is there."""

import sysconfig
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

PACKAGE, VERSION = "llama-cpp-python", "0.3.38"
REQUIREMENT = f"{PACKAGE}=={VERSION}"


class InstallError(Exception):
    pass


def is_installed() -> bool:
    try:
        return version(PACKAGE).partition("+")[0] == VERSION
    except PackageNotFoundError:
        # A build of the owner's may be on the path, with no record of its version. In the
        # environment itself, files without a record are what a broken-off pip has left.
        origin = spec.origin if (spec := find_spec("llama_cpp")) else None
        return bool(origin and not Path(origin).is_relative_to(sysconfig.get_path("platlib")))
