"""Gets llama.cpp into this environment. It runs before any other package is there."""

from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

PACKAGE, VERSION = "llama-cpp-python", "0.3.38"
REQUIREMENT = f"{PACKAGE}=={VERSION}"


class InstallError(Exception):
    pass


def is_installed() -> bool:
    try:
        return version(PACKAGE).partition("+")[0] == VERSION
    except PackageNotFoundError:
        # A build of the owner's may be on the path, with no record of its version.
        return find_spec("llama_cpp") is not None
