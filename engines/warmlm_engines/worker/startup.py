"""How every kind of worker starts."""

from collections.abc import Sequence
from importlib.metadata import entry_points

from warmlm_engines.backend import Engine, SpreadingEngine
from warmlm_engines.protocol import (
    ENGINE_GROUP,
    LoadError,
    ModelSpec,
)
from warmlm_engines.waiting import OBSERVER, Observer
from warmlm_engines.worker.pipe import Pipe


def observe_loading(pipe: Pipe, spec: ModelSpec) -> None:
    """From now on `check_wanted` raises if the files are not those that the server read."""

    def check() -> None:
        if file := spec.files.changed():
            raise LoadError(f"{file} changed while it was read")

    OBSERVER.set(Observer(pipe.send, check))


def start_engine(name: str, servers: Sequence[str] = ()) -> Engine:
    engine: Engine = entry_points(group=ENGINE_GROUP)[name].load()()
    if servers:
        if not isinstance(engine, SpreadingEngine):
            raise LoadError(f"the engine {name} has no rpc")
        engine.connect(servers)
    return engine
