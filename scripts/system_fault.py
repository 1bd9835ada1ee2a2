"""Prints why warmlm cannot be installed for this Python, if it cannot. Any Python 3 may run it."""

import platform
import subprocess
import sys
import sysconfig

# constraints.txt pins packages that have no wheels for a later one.
OLDEST, NEWEST = (3, 11), (3, 14)
OLDEST_MACOS = 14


def fault() -> str:
    system = platform.system()
    if system == "Windows" or "_NT" in system:
        return "warmlm runs on Linux and macOS; on Windows, install it in WSL"
    if system == "Darwin" and platform.machine() == "arm64":
        # An older Python is told that every macOS since 11 is 10.16.
        release = _output("sw_vers", "-productVersion")
        if int(release.partition(".")[0] or OLDEST_MACOS) < OLDEST_MACOS:
            return "MLX needs macOS 14 or later, and this is " + release + "; update macOS first"
    elif system == "Darwin" and _output("sysctl", "-n", "sysctl.proc_translated") == "1":
        return "this Python runs under Rosetta, where there is no MLX; use one built for arm64"
    if not OLDEST <= sys.version_info[:2] <= NEWEST:
        found = platform.python_version()
        return "Python 3.11 to 3.14 is needed, and this is " + found + "; put one of those on PATH"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "this Python is free-threaded, and not all that warmlm needs is built for that"
    return ""


def _output(*command: str) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=False)
    return done.stdout.decode().strip()


if __name__ == "__main__":
    print(fault())
