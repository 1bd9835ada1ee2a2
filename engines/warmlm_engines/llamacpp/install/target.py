"""What llama.cpp should be built for on this machine."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# The versions of CUDA that the makers build wheels for.
_CUDA_WHEELS = ((11, 8), (12, 1), (12, 2), (12, 3), (12, 4), (12, 5), (13, 0), (13, 2))


@dataclass(frozen=True, slots=True)
class BuildTarget:
    # The folder of the makers' index that suits it, if one does.
    variant: str | None
    # The processor's, on Linux.
    features: frozenset[str]
    cmake_arguments: str = ""
    # The toolkit's compiler, if it was we who chose CUDA.
    nvcc: Path | None = None

    @property
    def wants_gpu(self) -> bool:
        return bool(self.nvcc) or self.variant == "metal"


def read_target() -> BuildTarget:
    features = _features()
    if (chosen := os.environ.get("CMAKE_ARGS")) is not None and chosen.strip():
        return BuildTarget(None, features, chosen)
    if platform.system() == "Darwin":
        return BuildTarget("metal" if platform.machine() == "arm64" else "cpu", features)
    # A build for CUDA needs the toolkit, and does not even start without the driver.
    nvcc = _nvcc() if chosen is None else None
    if nvcc and re.search(r"(?m)^GPU", _output("nvidia-smi", "--list-gpus")):
        return BuildTarget(_cuda_variant(nvcc), features, "-DGGML_CUDA=on", nvcc)
    # The wheel for Arm does without dot products, on which quantised models lean.
    return BuildTarget(None if "asimddp" in features else "cpu", features)


def lacks_compiler() -> bool:
    if chosen := os.environ.get("CXX", "").split():
        return not shutil.which(chosen[0])
    # Without Xcode's tools, macOS has a `c++` that only offers to install them.
    is_stub = platform.system() == "Darwin" and not _output("xcode-select", "--print-path")
    return is_stub or not any(map(shutil.which, ("c++", "g++", "clang++")))


def _nvcc() -> Path | None:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    found = shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)
    return Path(found) if found else None


def _cuda_variant(nvcc: Path) -> str | None:
    """A wheel runs on the libraries of a later toolkit of its major version."""
    if not (release := re.search(r"release (\d+)\.(\d+)", _output(str(nvcc), "--version"))):
        return None
    major, minor = map(int, release.groups())
    minors = [own for its, own in _CUDA_WHEELS if its == major and own <= minor]
    return f"cu{major}{max(minors)}" if minors else None


def _features() -> frozenset[str]:
    with suppress(OSError):
        if line := re.search(r"(?m)^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text()):
            return frozenset(line[1].split())
    return frozenset()


def _output(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, errors="replace", timeout=20
        )
    return ""
