"""Getting llama.cpp. The real compile is what `scripts/test` does on a new machine."""

import os
import platform
import socket
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from pathlib import Path

import pip
import pytest

from tests.support.commands import stand_in
from tests.support.server import ROOT
from tests.support.wheels import WheelIndex, own_wheel
from warmlm_engines.llamacpp import install
from warmlm_engines.llamacpp.install.steps import Workshop
from warmlm_engines.llamacpp.install.target import read_target

needs_a_wheel = pytest.mark.skipif(
    platform.system() == "Linux" and platform.machine() != "x86_64",
    reason="this machine is better off compiling",
)
# It makes an object, breaks off, and next time makes the wheel only if the object is still there.
BACKEND = """
import os, pathlib, shutil, zipfile

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    with zipfile.ZipFile(os.environ["RESULT"]) as wheel:
        name = next(name for name in wheel.namelist() if name.endswith("/METADATA"))
        return pathlib.Path(wheel.extract(name, folder)).parent.name

def build_wheel(folder, config_settings=None, metadata_directory=None):
    build = pathlib.Path(config_settings["build-dir"])
    if not (build / "first.o").exists():
        build.mkdir(exist_ok=True)
        (build / "first.o").touch()
        raise SystemExit("[1/2] first.cpp\\nsecond.cpp: error: out of memory")
    return pathlib.Path(shutil.copy(os.environ["RESULT"], folder)).name
"""


@pytest.fixture
def installer(tmp_path):
    """It runs in an environment that has only pip, on a machine with no compiler and no index."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    (packages / "pip").symlink_to(pip.__path__[0])

    def run(index, **variables):
        own = {"PYTHONPATH": ROOT / "engines", "XDG_CACHE_HOME": tmp_path / "a cache"}
        own |= {"CXX": "absent", "CMAKE_ARGS": "", "PIP_NO_INDEX": "1", "PIP_COMPILE": "0"}
        env = os.environ | own | {"WARMLM_WHEEL_INDEX": index} | variables
        command = [tmp_path / "venv/bin/python", "-P", "-m", install.__name__]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
        assert (result.returncode == 0) == (packages / "llama_cpp").exists(), result.stderr
        return result

    return run


@needs_a_wheel
def test_the_makers_wheel_needs_no_compiler(installer, tmp_path):
    # An installation that was broken off while pip unpacked does not count.
    (left := next(tmp_path.glob("venv/lib/*/site-packages")) / "llama_cpp").mkdir()
    (left / "__init__.py").touch()
    with WheelIndex(own_wheel(tmp_path)) as index:
        assert installer(index.url).returncode == 0
        assert index.paths[0] in ("/whl/cpu/llama-cpp-python/", "/whl/metal/llama-cpp-python/")
        index.paths.clear()
        assert installer(index.url).returncode == 0 and not index.paths


@needs_a_wheel
def test_a_wheel_that_does_not_load_is_passed_over(installer, tmp_path):
    with WheelIndex(own_wheel(tmp_path, {"libmtmd": b"corrupt"})) as index:
        result = installer(index.url)
    assert "does not work on this machine" in result.stderr
    assert "needs a C++ compiler" in result.stdout


@needs_a_wheel
@pytest.mark.thorough
def test_an_index_that_is_silent_or_lacks_our_version_is_passed_over(installer, tmp_path):
    other = (wheel := own_wheel(tmp_path)).with_name(wheel.name.replace(install.VERSION, "0.3.1"))
    with socket.create_server(("127.0.0.1", 0)) as silent, WheelIndex(wheel.rename(other)) as index:
        for url in (f"http://127.0.0.1:{silent.getsockname()[1]}/whl", index.url):
            assert "needs a C++ compiler" in installer(url).stdout


@pytest.mark.thorough
def test_a_build_that_broke_off_is_taken_up_again(installer, tmp_path):
    (source := tmp_path / f"llama_cpp_python-{install.VERSION}").mkdir()
    (source / "backend.py").write_text(BACKEND)
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    (links := tmp_path / "links").mkdir()
    with tarfile.open(packed := links / f"{source.name}.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    variables = {"CXX": "true", "PIP_FIND_LINKS": links, "RESULT": own_wheel(tmp_path)}
    assert "error: out of memory" in installer("", **variables).stdout
    packed.unlink()
    assert "carrying on with the build" in (second := installer("", **variables)).stderr
    assert second.returncode == 0


def test_a_step_shows_its_progress_and_logs_all(tmp_path, capsys):
    with (tmp_path / "log").open("ab", buffering=0) as log:
        shop = Workshop(tmp_path, log)
        assert not shop.run(
            "compiling", ["sh", "-c", "echo '  [3/4] a'; echo 'b: error: c'; false"]
        )
    assert "compiling [##################      ] 3/4" in capsys.readouterr().err
    assert str(shop.failure("it failed")) == f"it failed (b: error: c); see {tmp_path / 'log'}"


@pytest.mark.parametrize(
    ("release", "listing", "chosen", "variant", "arguments"),
    [
        ("12.8", "GPU 0: H100", None, "cu125", "-DGGML_CUDA=on"),
        ("12.0", "GPU 0: H100", None, None, "-DGGML_CUDA=on"),
        ("12.8", "No devices", None, "cpu", ""),
        ("12.8", "GPU 0: H100", "", "cpu", ""),
        ("12.8", "GPU 0: H100", "-DGGML_RPC=on", None, "-DGGML_RPC=on"),
    ],
)
def test_it_is_built_for_cuda_given_the_toolkit_and_a_gpu(
    monkeypatch, tmp_path, release, listing, chosen, variant, arguments
):
    stand_in(tmp_path, "nvcc", f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V'")
    monkeypatch.setenv("PATH", stand_in(tmp_path, "nvidia-smi", f"#!/bin/sh\necho '{listing}'"))
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr("warmlm_engines.llamacpp.install.target._features", frozenset)
    monkeypatch.delenv("CMAKE_ARGS", raising=False)
    if chosen is not None:
        monkeypatch.setenv("CMAKE_ARGS", chosen)
    target = read_target()
    assert (target.variant, target.cmake_arguments) == (variant, arguments)


def test_it_installs_the_version_that_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert install.REQUIREMENT in (each.partition(";")[0] for each in project["dependencies"])
