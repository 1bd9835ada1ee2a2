"""The package as users install it: by pip, into an empty environment, with nothing locked."""

import ast
import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import distribution, packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.calls import CITY
from tests.support.hub import Hub
from tests.support.server import ROOT, Server, environment
from tests.support.wheels import own_wheel

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = list(map(Requirement, PROJECT["dependencies"]))
FOR_MLX = list(map(Requirement, PROJECT["optional-dependencies"]["mlx"]))
AS_A_USER = dict.fromkeys(["PIP_CONSTRAINT", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"], "")
WEB = ROOT / "server" / "warmlm" / "web"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that is tested too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return own_wheel(tmp_path_factory.mktemp("compiled")).parent


class Installation:
    """An environment with nothing in it, not even pip."""

    def __init__(self, folder, compiled, home):
        self._python, self._compiled, self._home = folder / "bin" / "python", compiled, home
        self.command = self._python.with_name("warmlm")
        base = os.environ.get("WARMLM_TEST_PYTHON", sys.executable)
        subprocess.run([base, "-m", "venv", "--without-pip", folder], check=True)

    def pip(self, *arguments):
        pip = [sys.executable, "-m", "pip", "--python", self._python, *arguments]
        subprocess.run(pip, env=environment(self._home, **AS_A_USER), check=True)

    def install(self, *requirements):
        built = ["--find-links", self._compiled, "--only-binary", "llama-cpp-python"]
        self.pip("install", "--no-compile", *built, *requirements)

    def run(self, model, *flags):
        run = [self.command, "run", model, QUESTION, "--temperature", "0", "--max-tokens", "8"]
        options = {"env": environment(self._home, **AS_A_USER), "cwd": self._home, "timeout": 120}
        result = subprocess.run([*run, *flags], capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr
        return result


@pytest.fixture
def installation(compiled, home, tmp_path):
    return Installation(tmp_path / "venv", compiled, home)


@pytest.fixture
def check_serving(installation, smollm, tiny, home, tmp_path):
    """Goes through what leans on the dependencies most."""

    def check():
        hub, files = Hub(), tiny("qwen2").folder.iterdir()
        hub.repositories["org/m"] = {file.name: file.read_bytes() for file in files}
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": tmp_path / "hub", **AS_A_USER}
        command = [installation.command]
        with hub, Server(smollm, "org/m", home=home, command=command, **variables) as server:
            options = {"model": str(smollm), "temperature": 0, "max_tokens": 16}
            stream = server.create(QUESTION, stream=True, **options)
            assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in stream)

            form = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
            reply = server.say(QUESTION, response_format=form, **options)
            assert json.loads(reply) == {"city": "Paris"}

            converted = server.create("hi", "org/m", max_tokens=2, ignore_eos=True)
            assert converted.usage.completion_tokens == 2
            assert ("model.safetensors", 0) in hub.downloads

            assert server.post(temperature="warm").json()["error"]["param"] == "temperature"
            assert "/v1/messages" in server.http.get("/openapi.json").json()["paths"]
            assert 'model="org/m"' in server.http.get("/metrics").text
            assert "<html" in server.http.get("/").text
            for file in WEB.rglob("[!.]*.*"):
                served = server.http.get(f"/static/{file.relative_to(WEB)}")
                assert served.content == file.read_bytes()
            page = server.http.post("/page/markdown", json={"text": "$x$\n```c\nint\n```"})
            assert '"math"' in page.text and '"keyword"' in page.text
            assert "Traceback" not in server.log

    return check


def check_mlx(installation, tiny):
    """On a tiny model, since MLX is slow on a CPU."""
    report = installation.run(tiny("qwen2").folder, "--engine", "mlx", "--stats").stderr
    assert "mlx on" in report and "8 out at" in report


def bound(requirement, *operators):
    return next((s.version for s in requirement.specifier if s.operator in operators), None)


def test_the_newest_versions_answer(installation, wheel, check_serving, smollm, tiny):
    """Each origin takes its turn in one environment, to spare installing the rest again."""
    installation.install(wheel)
    assert "Paris" in installation.run(smollm).stdout
    check_serving()

    if (ROOT / ".git").exists():
        installation.pip("uninstall", "--yes", "warmlm")
        installation.install(f"git+{ROOT.as_uri()}")
        assert "Paris" in installation.run(smollm).stdout

    # Last, since the extra's own requirements would hide a range of ours that is too wide.
    installation.pip("uninstall", "--yes", "warmlm")
    installation.install(f"{wheel}[mlx]")
    check_mlx(installation, tiny)


@pytest.mark.thorough
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="some have no wheel for this Python")
def test_the_lowest_versions_answer(installation, wheel, check_serving, tiny):
    here = [each for each in REQUIRED + FOR_MLX if not each.marker or each.marker.evaluate()]
    installation.install(f"{wheel}[mlx]", *(f"{r.name}=={bound(r, '>=', '==')}" for r in here))
    check_serving()
    check_mlx(installation, tiny)


def test_every_dependency_isbounded_at_both_ends():
    for each in REQUIRED + FOR_MLX:
        assert bound(each, ">=", "==") and bound(each, "<", "=="), each


def test_apple_silicon_gets_what_the_extra_gives_linux():
    def only_for(system, machine):
        there = {"sys_platform": system, "platform_machine": machine}
        return {r.name: r.specifier for r in REQUIRED if r.marker and r.marker.evaluate(there)}

    assert only_for("darwin", "arm64") == {each.name: each.specifier for each in FOR_MLX}
    for other in (("darwin", "x86_64"), ("linux", "aarch64")):
        assert only_for(*other).keys() == {"llama-cpp-python"}


def test_llama_cpp_finds_its_dependencies_when_it_comes_later():
    needed = (Requirement(each) for each in distribution("llama-cpp-python").requires)
    ours = {each.name for each in REQUIRED if not each.marker}
    # pydantic brings this one.
    assert {each.name for each in needed if not each.marker} - ours == {"typing-extensions"}


def test_the_dependencies_are_what_the_source_imports():
    imported = set()
    for file in (*ROOT.glob("server/**/*.py"), *ROOT.glob("engines/**/*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    declared = {canonicalize_name(each.name) for each in REQUIRED}
    providers, used = packages_distributions(), set()
    for module in imported - sys.stdlib_module_names - {"warmlm", "warmlm_engines"}:
        names = set(map(canonicalize_name, providers[module]))
        assert names & declared, f"{module} is imported, but not declared"
        used |= names
    # uvicorn, mlx-lm and llama-cpp-python import the first three, and our installer runs the last.
    assert declared - used == {"httptools", "transformers", "diskcache", "pip"}
