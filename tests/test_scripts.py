"""What `scripts/run` does on systems that are not here. Their programs are stand-ins."""

import os
import platform
import runpy
import shutil
import subprocess
import sys

import pytest

from tests.support.commands import stand_in
from tests.support.server import ROOT

PYTHON = """#!/bin/sh
echo "$*" >> "$CALLS"
case "$*" in
    *system_fault.py) echo "$FAULT" ;;
    "-m venv"*) mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
esac
"""


@pytest.fixture
def run(tmp_path):
    checkout, calls = tmp_path / "a checkout", tmp_path / "calls"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, checkout)

    def start(system, fault=""):
        for name in ("python3", *(f"python3.{minor}" for minor in range(11, 15))):
            stand_in(tmp_path / "bin", name, PYTHON)
        path = stand_in(tmp_path / "bin", "uname", f"#!/bin/sh\necho {system}")
        calls.write_text("")
        env = os.environ | {"PATH": path, "CALLS": calls, "FAULT": fault}
        result = subprocess.run([checkout / "scripts/run", "ls"], env=env, capture_output=True)
        return result, calls.read_text()

    return start


@pytest.mark.parametrize(("system", "later"), [("Darwin arm64", True), ("Linux x86_64", False)])
def test_only_apple_silicon_starts_without_llama_cpp(run, system, later):
    result, calls = run(system)
    assert result.returncode == 0 and "pip install" in calls, result.stderr
    assert ("llamacpp.install" not in calls) == later
    assert run(system)[1] == "-P -m warmlm ls\n"


def test_a_system_that_cannot_work_installs_nothing(run):
    result, calls = run("Darwin arm64", "MLX needs macOS 14")
    assert (result.returncode, result.stderr) == (1, b"warmlm: MLX needs macOS 14\n")
    assert "venv" not in calls and "pip" not in calls


@pytest.mark.parametrize(
    ("system", "machine", "macos", "python", "told"),
    [
        ("Darwin", "arm64", "13.6.1", (3, 12), "macOS 14 or later, and this is 13.6.1"),
        ("Darwin", "arm64", "26.0", (3, 14), ""),
        ("Darwin", "arm64", "15.1", (3, 9), "Python 3.11 to 3.14"),
        ("Darwin", "x86_64", "15.1", (3, 12), "Rosetta"),
        ("Linux", "x86_64", "", (3, 15), "Python 3.11 to 3.14"),
        ("MINGW64_NT-10.0", "x86_64", "", (3, 12), "WSL"),
    ],
)
def test_it_is_told_why(monkeypatch, tmp_path, system, machine, macos, python, told):
    fault = runpy.run_path(str(ROOT / "scripts/system_fault.py"))["fault"]
    stand_in(tmp_path, "sysctl", "#!/bin/sh\necho 1")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", stand_in(tmp_path, "sw_vers", f"#!/bin/sh\necho {macos}"))
        patch.setattr(platform, "system", lambda: system)
        patch.setattr(platform, "machine", lambda: machine)
        patch.setattr(sys, "version_info", python)
        found = fault()
    assert told in found and bool(found) == bool(told)
