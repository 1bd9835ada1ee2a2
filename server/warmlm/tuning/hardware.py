"""What this machine is. Only tools that report are run, and no other engine."""

import json
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from warmlm.pool.machine import system_memory

# SMBIOS's portable, laptop, notebook, sub-notebook, tablet, convertible and detachable.
_PORTABLE_CHASSIS = ("8", "9", "10", "14", "30", "31", "32")
_FANLESS_MACS = ("MacBook Air", "MacBook Neo")
# An AMD processor's own graphics get no more than this set aside.
_LARGEST_CARVE_OUT = 4 * 2**30


@dataclass(frozen=True, slots=True)
class Accelerator:
    kind: Literal["metal", "cuda", "rocm", "vulkan"]
    name: str
    # None if it shares the system's memory, or does not say.
    memory_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Hardware:
    system: str
    architecture: str
    processor: str
    cores: int
    memory_bytes: int
    accelerators: tuple[Accelerator, ...] = ()
    # None where it cannot be seen.
    laptop: bool | None = None
    fanless: bool | None = None

    @property
    def is_apple_silicon(self) -> bool:
        return any(each.kind == "metal" for each in self.accelerators)


def read_hardware(root: Path = Path("/")) -> Hardware:
    """`root` is where /proc, /sys and /dev are."""
    laptop = fanless = None
    if platform.system() == "Darwin":
        system = f"macOS {platform.mac_ver()[0]}"
        processor = _output("sysctl", "-n", "machdep.cpu.brand_string").strip()
        accelerators = [Accelerator("metal", processor)] if processor.startswith("Apple") else []
        with suppress(ValueError, LookupError):
            report = json.loads(_output("system_profiler", "-json", "SPHardwareDataType"))
            name = report["SPHardwareDataType"][0]["machine_name"]
            laptop, fanless = "Book" in name, bool(accelerators) and name in _FANLESS_MACS
    else:
        system = f"{platform.system()} {platform.release()}"
        found = re.search(r"^model name\s*: (.+)", _text(root / "proc/cpuinfo"), re.MULTILINE)
        processor = found[1] if found else ""
        accelerators = [*_cuda(), *_rocm(root), *_vulkan()]
        if chassis := _text(root / "sys/class/dmi/id/chassis_type"):
            laptop = chassis in _PORTABLE_CHASSIS
    return Hardware(
        system,
        platform.machine(),
        processor or platform.machine(),
        psutil.cpu_count(logical=False) or 1,
        system_memory(),
        tuple(accelerators),
        laptop,
        fanless,
    )


def _cuda() -> Iterator[Accelerator]:
    listing = _output(
        "nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"
    )
    for line in listing.splitlines():
        name, _, mebibytes = line.rpartition(", ")
        yield Accelerator("cuda", name, int(mebibytes) * 2**20 if mebibytes.isdecimal() else None)


def _rocm(root: Path) -> Iterator[Accelerator]:
    if (root / "dev/kfd").exists():
        for total in sorted(root.glob("sys/class/drm/card*/device/mem_info_vram_total")):
            size = int(_text(total) or 0)
            name = _text(total.with_name("product_name")) or "AMD GPU"
            yield Accelerator("rocm", name, size if size > _LARGEST_CARVE_OUT else None)


def _vulkan() -> Iterator[Accelerator]:
    device = r"deviceType\s*= PHYSICAL_DEVICE_TYPE_\w+_GPU\s+deviceName\s*= (.+)"
    for name in re.findall(device, _output("vulkaninfo", "--summary")):
        yield Accelerator("vulkan", name)


def _output(program: str, *arguments: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if path := shutil.which(program):
            return subprocess.check_output(
                [path, *arguments], stderr=subprocess.DEVNULL, errors="replace", timeout=20
            )
    return ""


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""
