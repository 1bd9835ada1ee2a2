"""The adapters that one model knows by name, and what a request's choice among them means."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from warmlm.errors import (
    AdapterError,
    Conflict,
    InvalidRequest,
    SettingsError,
    SourceError,
    UnknownAdapter,
    WriteFailed,
)
from warmlm.inference.options import AdapterChoice
from warmlm.settings import ModelSettings
from warmlm.store.adapter import AdapterCard, adapter_key, read_adapter
from warmlm.store.adapter_fit import fit_adapter, names_another_base
from warmlm.store.ollama import OllamaModel
from warmlm.store.selection import Repository
from warmlm.store.source import Source, locate, on_disk, parse_source
from warmlm_engines.descriptor import Descriptor
from warmlm_engines.weights import Adapter, Weights

# More stay only while they are in use. On llama.cpp, each makes every graph's memory larger.
MOST_ATTACHED = 16

_log = logging.getLogger(__name__)


def joined_name(model: str, choices: Sequence[AdapterChoice] | None) -> str:
    return "+".join([model, *(choice.name for choice in choices or ())])


class Registered:
    """An adapter under a name. Its files are read again whenever they have changed."""

    def __init__(self, name: str, source: Source) -> None:
        self.name, self.source = name, source
        self.path = on_disk(source)
        self.card: AdapterCard | None = None
        if self.path:
            self.read()

    def current(self) -> AdapterCard | None:
        """The card, if it can be had without reading the files."""
        if not (self.card and self.path and self.path.exists()):
            return None
        with self.blamed():
            return self.card if self.card.adapter.key == adapter_key(self.path) else None

    def has_outdated(self, card: AdapterCard) -> bool:
        """Whether its files are others now than those that the card was read from."""
        path = card.adapter.deltas[0].a.file
        path = path if card.adapter.format == "gguf" else path.parent
        with self.blamed():
            return path.exists() and card.adapter.key != adapter_key(path)

    def look_again(self) -> None:
        """A newer download of it lies in another folder."""
        self.path = on_disk(self.source)

    def read(self) -> AdapterCard:
        """This may download it."""
        if card := self.current():
            return card
        with self.blamed():
            self.path = locate(self.source)
            self.card = read_adapter(self.path)
        return self.card

    def fitted(self, card: AdapterCard, base: Weights, engine: Descriptor) -> Adapter:
        with self.blamed():
            if (format := card.adapter.format) not in engine.adapter_formats:
                raise AdapterError(
                    f"{engine.title} cannot run a {format.upper()} adapter; "
                    f"see `warmlm convert --to {engine.adapter_formats[0]}`"
                )
            return fit_adapter(card, base)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except WriteFailed as error:
            raise WriteFailed(f"adapter {self.name}: {error}") from error
        except (SourceError, OSError) as error:
            raise AdapterError(f"adapter {self.name}: {error}") from error


class AdapterRegistry:
    def __init__(self, settings: ModelSettings, model: Source | None) -> None:
        self._known: dict[str, Registered] = {}
        if isinstance(model, OllamaModel):
            for number, blob in enumerate(model.adapters, 1):
                name = "ollama" if len(model.adapters) == 1 else f"ollama{number}"
                self._known[name] = Registered(name, blob)
        self.default = [settings.default_adapter] if settings.default_adapter else [*self._known]
        for name, text in settings.adapters.items():
            self._known[name] = Registered(name, _parse(name, text))
            card = self._known[name].card
            if card and isinstance(model, Repository) and names_another_base(card, model.name):
                _log.warning("adapter %s was made for %s, not %s", name, card.base_name, model.name)
        if unknown := [name for name in self.default if name not in self._known]:
            raise SettingsError(f"default_adapter is {unknown[0]!r}, and {self._listing()}")

        self.fused: Registered | None = None
        if settings.fuse:
            if len(self._known) != 1:
                raise SettingsError(f"fuse needs exactly one adapter, and {self._listing()}")
            (self.fused,) = self._known.values()
            self.default = [self.fused.name]

    def __iter__(self) -> Iterator[Registered]:
        return iter(list(self._known.values()))

    def get(self, name: str) -> Registered:
        if name not in self._known:
            raise UnknownAdapter(f"There is no adapter {name!r}: {self._listing()}.")
        return self._known[name]

    def resolve(self, choices: Sequence[AdapterChoice] | None) -> dict[Registered, float]:
        """What to apply at run time, with its scale. No choice at all means the default."""
        scales = defaultdict[Registered, float](float)
        for choice in map(AdapterChoice, self.default) if choices is None else choices:
            scales[self.get(choice.name)] += choice.scale
        if self.fused is None:
            return {adapter: scale for adapter, scale in scales.items() if scale}
        if scales != {self.fused: 1}:
            raise InvalidRequest(
                f"{self.fused.name} is fused into this model, so it always applies, at scale 1.",
                "adapter",
            )
        return {}

    def blindness(self, choices: Sequence[AdapterChoice] | None) -> str | None:
        """Why the model must not be shown pictures under these. This may download them."""
        for chosen in filter(None, [*self.resolve(choices), self.fused]):
            if chosen.read().adapter.changes_vision:
                return f"adapter {chosen.name} changes its vision tower, which is not supported"
        return None

    def add(self, adapter: Registered) -> None:
        self._check_unfused()
        self._known[adapter.name] = adapter

    def remove(self, name: str) -> None:
        self.get(name)
        self._check_unfused()
        if name in self.default:
            raise Conflict(f"{name} is this model's default adapter.")
        del self._known[name]

    def _check_unfused(self) -> None:
        if self.fused:
            raise Conflict(f"{self.fused.name} is fused into this model; its adapters are fixed.")

    def _listing(self) -> str:
        return f"this model has {', '.join(self._known) or 'no adapters'}"


def allowed_path(text: str, folders: Sequence[Path]) -> Path | None:
    """Where a client's path leads, if that is inside a folder. It may be relative to one."""
    roots = [folder.resolve() for folder in folders]
    paths = [Path(os.path.realpath(root / text)) for root in roots]
    inside = [path for path in paths if any(path.is_relative_to(root) for root in roots)]
    return next((path for path in inside if path.exists()), next(iter(inside), None))


def _parse(name: str, text: str) -> Source:
    try:
        return parse_source(text, adapter=True)
    except SourceError as error:
        raise AdapterError(f"adapter {name}: {error}") from error
