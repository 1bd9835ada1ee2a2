"""The manual's first page is run as a reader would run it, and every link is followed."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.server import ROOT, Server, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def assert_shown(shown, printed):
    """Each line that the page shows was printed. Three dots stand for any text."""
    for line in shown.splitlines():
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
        assert re.search(pattern, " ".join(printed.split())), f"{line!r} is not in:\n{printed}"


@pytest.fixture
def home(home, tmp_path):
    """One in which the commands find no other test's server. It shares the conversions."""
    (home / "converted").mkdir(exist_ok=True)
    (tmp_path / "converted").symlink_to(home / "converted")
    return tmp_path


def test_getting_started_works_as_it_is_written(home, smollm, capsys):
    """`sh` blocks install, which test_installation.py covers. Only the port is changed."""
    text = (ROOT / "docs" / "getting-started.md").read_text()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {"PATH": path, "HF_HUB_CACHE": smollm.parents[2]}
    url, program, commands = "http://127.0.0.1:8081", {"__name__": "reader"}, []

    def here(written):
        return written.replace("http://127.0.0.1:8081", url)

    with ExitStack() as running:
        for language, block in BLOCK.findall(text):
            if language == "python":
                exec(here(block), program)
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, _, shown = step.partition("\n")
                commands.append(words := shlex.split(here(command)))
                if words[:2] == ["warmlm", "serve"]:
                    server = running.enter_context(Server(*words[2:], home=home, **variables))
                    url, printed = server.url, server.log
                else:
                    env = environment(home, **variables)
                    done = subprocess.run(words, env=env, input="", capture_output=True, text=True)
                    assert done.returncode == 0, done.stderr
                    printed = done.stdout
                assert_shown(here(shown), printed)
        assert "The capital of France is Paris." in capsys.readouterr().out
    assert isinstance(program["reply"].choices[0].message.parsed, program["Answer"])
    assert len(commands) == text.count("\n$ ") > 0


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
