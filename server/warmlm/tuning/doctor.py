"""The machine, the engines and the models on it, and what is wrong with them."""

import asyncio
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from warmlm.errors import WarmlmError
from warmlm.pool.engine_choice import described_engines
from warmlm.pool.worker.process import run_one_off
from warmlm.settings import home
from warmlm.store import hub_cache
from warmlm.store.disk import Folder
from warmlm.store.inventory import InventoryItem, take_inventory
from warmlm.tuning.hardware import Hardware, read_hardware
from warmlm.units import size_text
from warmlm_engines.protocol import Device, Probe

_OTHER_ENGINES = ("ollama", "llama-server", "lms", "vllm", "koboldcpp", "local-ai")
_LITTLE_DISK = 10**10


@dataclass(frozen=True, slots=True)
class Installed:
    version: str | None
    device: str | None = None
    on_gpu: bool = False
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    text: str
    fix: str | None = None


@dataclass(frozen=True, slots=True)
class Audit:
    hardware: Hardware
    home: Folder
    downloads: Folder
    engines: Mapping[str, Installed]
    # Each program's path.
    other_engines: Mapping[str, str]
    models: tuple[InventoryItem, ...] = ()

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems())

    @property
    def unused_gpu(self) -> Problem | None:
        gpu = next(iter(self.hardware.accelerators), None)
        for name, installed in self.engines.items():
            engine = described_engines()[name]
            is_unused = installed.version and not (installed.on_gpu or installed.error)
            if gpu and is_unused and (build := engine.gpu_build(gpu.kind)):
                pip = "pip install --force-reinstall --no-deps --no-cache-dir"
                again = f"{pip} {engine.package}=={installed.version}"
                again = "warmlm install --compile" if engine.installer else again
                return Problem(
                    f"There is a GPU ({gpu.name}), but {engine.title} was built without it, or "
                    f"cannot reach its driver. Building for it needs {build[0]}.",
                    f"{build[1]} {shlex.quote(sys.executable)} -m {again}",
                )
        return None

    def _problems(self) -> Iterator[Problem]:
        if self.unused_gpu:
            yield self.unused_gpu
        for name, engine in self.engines.items():
            if engine.error:
                yield Problem(f"The engine {name} does not start: {engine.error}")
        for folder, variable in ((self.home, "WARMLM_HOME"), (self.downloads, "HF_HUB_CACHE")):
            elsewhere = f"Set {variable} to another folder."
            if not folder.writable:
                yield Problem(f"{folder.path} cannot be written to. {elsewhere}")
            elif folder.free_bytes < _LITTLE_DISK:
                yield Problem(
                    f"Only {size_text(folder.free_bytes)} is free at {folder.path}. {elsewhere}"
                )


def audit() -> Audit:
    paths = {name: shutil.which(name) for name in _OTHER_ENGINES}
    return Audit(
        read_hardware(),
        Folder.at(home()),
        Folder.at(hub_cache.caches()[0]),
        {name: _installed(name, e.package) for name, e in described_engines().items() if e.package},
        {name: path for name, path in paths.items() if path},
        tuple(take_inventory()),
    )


def _installed(engine: str, package: str) -> Installed:
    try:
        number = version(package)
        device = asyncio.run(run_one_off(Probe(engine), Device))
    except PackageNotFoundError:
        return Installed(None)
    except WarmlmError as error:
        return Installed(number, error=str(error))
    return Installed(number, device.name, device.memory_bytes is not None)
