"""A machine that starts without llama.cpp, as Apple Silicon does. Its installer is a stand-in."""

import asyncio

import pytest

from warmlm import ModelUnavailable, Pool
from warmlm.pool import ModelPool
from warmlm.settings import settings_from
from warmlm.upstream.member import UpstreamMember
from warmlm_engines.llamacpp.descriptor import LlamaCppDescriptor

INSTALLER = """
import pathlib, sys
here = pathlib.Path(__file__).parent
if not (here / "compiler").exists():
    print("it needs a compiler")
    sys.exit(1)
(here / "installed").touch()
"""


@pytest.fixture(autouse=True)
def lacking(monkeypatch, tmp_path):
    (tmp_path / "installer.py").write_text(INSTALLER)
    is_installed = property(lambda _: (tmp_path / "installed").exists())
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(LlamaCppDescriptor, "installer", "installer")
    monkeypatch.setattr(LlamaCppDescriptor, "is_installed", is_installed)


def test_it_comes_before_the_download_of_the_first_model_that_needs_it(hub, published, tmp_path):
    hub.repositories["org/m"] = {"m-Q4_0.gguf": published("llamacpp", "gemma4").read_bytes()}
    with Pool({"m": {"source": "org/m"}}) as pool:
        with pytest.raises(ModelUnavailable, match="it needs a compiler"):
            pool.load()
        assert hub.downloads == []
        (tmp_path / "compiler").touch()
        pool.load()
        assert pool.metrics()["m"].state == "ready" and (tmp_path / "installed").exists()


def test_until_then_a_model_is_described_from_its_headers(published, tmp_path):
    (tmp_path / "compiler").touch()
    models = {"m": {"source": str(published("llamacpp", "gemma4"))}}
    member = ModelPool(settings_from({"models": models}), tmp_path, UpstreamMember).get("m")

    async def describe():
        await member.check()
        return (await member.abilities()).capabilities, (await member.status()).use

    capabilities, use = asyncio.run(describe())
    assert "chat" in capabilities and use == "chat" and not (tmp_path / "installed").exists()
