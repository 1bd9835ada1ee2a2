"""The wheel that llama-cpp-python's makers have built, where one suits this machine and works."""

import os
import shutil
from pathlib import Path

from warmlm_engines.llamacpp.install import PACKAGE, REQUIREMENT
from warmlm_engines.llamacpp.install.steps import Workshop, say
from warmlm_engines.llamacpp.install.target import BuildTarget
from warmlm_engines.llamacpp.install.trial import works

_MAKERS = "https://abetlen.github.io/llama-cpp-python/whl"
# pip's own patience is over a minute, and compiling is always open to us.
_PATIENCE = ("--timeout", "5", "--retries", "0")


def prebuilt(shop: Workshop, target: BuildTarget) -> Path | None:
    index = os.environ.get("WARMLM_WHEEL_INDEX", _MAKERS).rstrip("/")
    if not (index and target.variant):
        return None
    folder = shop.folder / "prebuilt"
    shutil.rmtree(folder, ignore_errors=True)
    shop.pip(
        "fetching a prebuilt llama.cpp",
        *("download", REQUIREMENT, "--dest", str(folder), "--only-binary", ":all:", *_PATIENCE),
        *("--no-index", "--find-links", f"{index}/{target.variant}/{PACKAGE}/"),
    )
    if (wheel := next(folder.glob("*.whl"), None)) is None:
        say("no prebuilt llama.cpp for this machine could be fetched")
    elif works(shop, wheel, on_gpu=target.wants_gpu):
        return wheel
    else:
        say("the prebuilt llama.cpp does not work on this machine")
        wheel.unlink()
    return None
