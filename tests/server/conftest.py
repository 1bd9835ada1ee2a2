import shutil

import pytest

from tests.support.server import Server, scripted_plugin


@pytest.fixture(scope="session")
def start_scripted(tiny, home, tmp_path_factory):
    """Makes a server whose model repeats the last message; `.folder` is the model's."""
    path = scripted_plugin(tmp_path_factory.mktemp("plugin"))

    def start(*flags, files=()):
        folder = shutil.copytree(tiny("qwen2").folder, tmp_path_factory.mktemp("echo") / "model")
        for name in files:
            (folder / name).touch()
        # An echo is all drafts, and these tests want it token by token.
        flags = ("--draft-tokens", 0, *flags)
        server = Server(folder, "--engine", "scripted", *flags, home=home, PYTHONPATH=path)
        server.folder = folder
        return server

    return start


@pytest.fixture(scope="session")
def echo(start_scripted):
    with start_scripted("--context", 256) as server:
        yield server


@pytest.fixture(scope="session")
def roomy(start_scripted):
    """The same, with room for tools."""
    with start_scripted() as server:
        yield server
