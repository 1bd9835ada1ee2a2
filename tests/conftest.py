import gc
import os
from functools import cache
from pathlib import Path

import pytest

from tests.support.adapters import STYLES, make_adapter
from tests.support.layouts import write_gguf, write_mlx_community
from tests.support.tiny_models import CONFIGS, make_tiny_model
from warmlm.store.source import locate, parse_source

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_collection_modifyitems(items):
    """The longest file goes first, so that no core is left waiting for it at the end."""
    items.sort(key=lambda item: item.path.name != "test_installation.py")
    # Or else every full collection would walk PyTorch.
    gc.freeze()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """An architecture's name to its `TinyModel`."""
    return cache(lambda name: make_tiny_model(tmp_path_factory.mktemp(name), CONFIGS[name]))


@pytest.fixture(scope="session")
def lora(tiny, tmp_path_factory):
    """An architecture's name and a style to its `TinyAdapter`."""

    @cache
    def adapter(name, style="plain"):
        return make_adapter(tiny(name), tmp_path_factory.mktemp(style), **STYLES[style])

    return adapter


@pytest.fixture(scope="session")
def published(tiny, tmp_path_factory):
    """A tiny model's path, in the form in which users would have it for an engine."""

    @cache
    def path(engine, name):
        if "text_config" not in CONFIGS[name]:
            return tiny(name).folder
        folder = tmp_path_factory.mktemp(engine)
        if engine == "mlx":
            return write_mlx_community(tiny(name), folder / f"{name}-4bit")
        return write_gguf(tiny(name), folder / f"{name}.gguf")

    return path


@pytest.fixture(scope="session")
def smollm():
    """The folder of a real model, downloaded once into the standard cache."""
    return locate(parse_source(SMOLLM))


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A WARMLM_HOME shared by the whole run, so that each model is converted once."""
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("WARMLM_CORPUS"):
        pytest.skip("WARMLM_CORPUS is not set")
    return Path(os.environ["WARMLM_CORPUS"])
