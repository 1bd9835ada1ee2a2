"""warmlm keeps local models warm, behind the OpenAI API or in your own program."""

from importlib import import_module
from typing import TYPE_CHECKING

from warmlm.errors import (
    Conflict,
    ContextOverflow,
    InvalidRequest,
    ModelUnavailable,
    QueueFull,
    SettingsError,
    UnknownModel,
    WarmlmError,
)

if TYPE_CHECKING:
    from warmlm.client import Options, Pool
    from warmlm.client.stream import Piece, Reply, Stream, TokenLogprob, ToolCall
    from warmlm.pictures.part import picture
    from warmlm.pool.status import Status
    from warmlm.store.progress import Progress

    __version__: str

__all__ = [
    "Conflict",
    "ContextOverflow",
    "InvalidRequest",
    "ModelUnavailable",
    "Options",
    "Piece",
    "Pool",
    "Progress",
    "QueueFull",
    "Reply",
    "SettingsError",
    "Status",
    "Stream",
    "TokenLogprob",
    "ToolCall",
    "UnknownModel",
    "WarmlmError",
    "picture",
]

# Imported on first use, so that the command starts fast.
_MODULES = {
    **dict.fromkeys(("Options", "Pool"), "client"),
    **dict.fromkeys(("Piece", "Reply", "Stream", "TokenLogprob", "ToolCall"), "client.stream"),
    "picture": "pictures.part",
    "Status": "pool.status",
    "Progress": "store.progress",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("warmlm")
        if name not in _MODULES:
            raise AttributeError(f"module 'warmlm' has no attribute {name!r}")
        return getattr(import_module(f"warmlm.{_MODULES[name]}"), name)
