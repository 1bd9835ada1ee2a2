"""A wheel compiled for this machine. Its objects stay until it is done, to resume from."""

import os
import shutil
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from warmlm_engines.llamacpp.install import PACKAGE, REQUIREMENT, InstallError
from warmlm_engines.llamacpp.install.steps import Workshop, say
from warmlm_engines.llamacpp.install.target import BuildTarget, lacks_compiler
from warmlm_engines.llamacpp.install.trial import works

_TRIM = Path(__file__).with_name("trim.cmake")


def kept_wheel(shop: Workshop) -> Path | None:
    for wheel in shop.folder.glob("*.whl"):
        if works(shop, wheel, on_gpu=False):
            return wheel
        wheel.unlink()
    return None


def compiled(shop: Workshop, target: BuildTarget) -> Path:
    if lacks_compiler():
        raise InstallError(
            "llama.cpp has to be compiled, which needs a C++ compiler: install build-essential, "
            "or on a Mac run `xcode-select --install`"
        )
    source, build, done = _source(shop), shop.folder / "build", shop.folder / "done"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(cores or 1)
    variables = {"CMAKE_ARGS": target.cmake_arguments, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
    advice = "; the next run carries on from here"
    if target.nvcc:
        say("building for CUDA, which takes longer; CMAKE_ARGS= builds for the CPU alone")
        variables["PATH"] = f"{os.environ['PATH']}{os.pathsep}{target.nvcc.parent}"
        advice = "; to do without CUDA, run this again with CMAKE_ARGS="
    stage = "carrying on with the build" if build.exists() else "llama.cpp is compiled once"
    say(f"{stage}, {jobs} files at a time")
    shutil.rmtree(done, ignore_errors=True)
    # A compiler that has moved since would be looked for where it was.
    (build / "CMakeCache.txt").unlink(missing_ok=True)
    if not shop.pip(
        "compiling llama.cpp",
        *("wheel", str(source), "--verbose", "--wheel-dir", str(done)),
        f"--config-settings=build-dir={build}".replace("{", "{{").replace("}", "}}"),
        f"--config-settings=cmake.define.CMAKE_PROJECT_llama_cpp_INCLUDE={_TRIM}",
        variables=variables,
    ):
        raise shop.failure("llama.cpp could not be compiled", advice)
    (wheel,) = done.glob("*.whl")
    wheel = wheel.rename(shop.folder / wheel.name)
    for spent in (source, build, done):
        shutil.rmtree(spent)
    return wheel


def _source(shop: Workshop) -> Path:
    if (source := shop.folder / "source").exists():
        return source
    with TemporaryDirectory(dir=shop.folder) as scratch:
        fetch = ("download", REQUIREMENT, "--no-binary", PACKAGE, "--dest", scratch)
        if not shop.pip("fetching llama.cpp's source", *fetch):
            raise shop.failure("llama.cpp's source could not be fetched")
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            # Python has it from 3.11.4.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(scratch)
        return next(Path(scratch).glob("*/")).rename(source)
