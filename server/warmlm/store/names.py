"""The file of names that clients have made, and of what they have pulled."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, field_validator

from warmlm.errors import Conflict, SourceError, WriteFailed
from warmlm.store.card import Presets, StatedSampling
from warmlm.store.json_file import read_json
from warmlm_engines.waiting import locked

REMEDY = "mend it, or delete it and lose the names in it"
_FILE = "names-v1.json"


class _Record(BaseModel):
    # A key that was mistyped by hand would be passed over, and then lost at the next change.
    model_config = ConfigDict(frozen=True, extra="forbid")


class _Sampling(StatedSampling):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    seed: int | None = None
    penalty_window: NonNegativeInt | None = None


class MadeName(_Record):
    # The model that it was made from, by name, and by source for a server that calls it otherwise.
    base: str
    source: str
    adapters: tuple[str, ...] = ()
    presets: Presets = Presets()
    modified: datetime

    @field_validator("modified")
    @classmethod
    def _has_a_zone(cls, modified: datetime) -> datetime:
        return modified if modified.tzinfo else modified.replace(tzinfo=UTC)

    @field_validator("presets")
    @classmethod
    def _can_be_sampled(cls, presets: Presets) -> Presets:
        sampling = _Sampling.model_validate(presets.sampling).model_dump(exclude_none=True)
        # As in Ollama, a count of 0 or less is none.
        cap, context = (max(0, n or 0) or None for n in (presets.max_tokens, presets.context))
        stop = tuple(filter(None, presets.stop))
        return replace(presets, sampling=sampling, stop=stop, max_tokens=cap, context=context)


class Pulled(_Record):
    # As the inventory has it, and as the client wrote it.
    name: str
    spelling: str
    # The configuration of the server through which it came.
    server: str


class Names(_Record):
    version: Literal[1] = 1
    made: dict[str, MadeName] = {}
    pulled: tuple[Pulled, ...] = ()
    # Models that were deleted, and stay on disk for the names that were made from them.
    unlisted: tuple[str, ...] = ()

    def with_made(self, name: str, record: MadeName | None) -> Self:
        made = {key: own for key, own in (self.made | {name: record}).items() if own}
        bases = {own.base for own in made.values()}
        unlisted = tuple(each for each in self.unlisted if each in bases)
        return self.model_copy(update={"made": made, "unlisted": unlisted})

    def with_unlisted(self, name: str) -> Self:
        return self.model_copy(update={"unlisted": (*self.unlisted, name)})

    def with_pull(self, record: Pulled) -> Self:
        pulled = (*(each for each in self.pulled if each != record), record)
        unlisted = tuple(each for each in self.unlisted if each != record.name)
        return self.model_copy(update={"pulled": pulled, "unlisted": unlisted})

    def without_pull(self, name: str, server: str | None) -> Self:
        """None is every server."""
        kept = (p for p in self.pulled if p.name != name or server not in (None, p.server))
        return self.model_copy(update={"pulled": tuple(kept)})


def read_names(home: Path) -> Names:
    return read_json(home / _FILE, Names)


def change_names(home: Path, change: Callable[[Names], Names]) -> None:
    """Several servers may share the file. One that cannot be read is never overwritten."""
    # A link stays a link.
    file = (home / _FILE).resolve()
    try:
        home.mkdir(parents=True, exist_ok=True)
        with locked(file.with_suffix(".lock"), file, patience=10):
            if (changed := change(before := _read_for_change(home))) == before:
                return
            with (partial := file.with_suffix(".partial")).open("w", encoding="utf-8") as stream:
                stream.write(json.dumps(changed.model_dump(mode="json"), indent=2))
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(file)
    except OSError as error:
        raise WriteFailed(f"cannot write {file}: {error.strerror}") from error


def _read_for_change(home: Path) -> Names:
    try:
        return read_names(home)
    except SourceError as error:
        raise Conflict(f"No name can be made or removed, because {error}; {REMEDY}.") from error
