"""The models in plain folders: our home's, and LM Studio's."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from warmlm.errors import SourceError
from warmlm.settings import expand_home, home
from warmlm.store.json_file import read_json
from warmlm.store.listing import Listing
from warmlm.store.selection import builds_in

Place = Literal["home", "converted", "huggingface", "ollama", "lmstudio", "made"]

_OURS: dict[str, Place] = {"models": "home", "converted": "converted"}
_LM_STUDIO_HOMES = ("~/.lmstudio", "~/.cache/lm-studio")


@dataclass(frozen=True, slots=True)
class Found:
    # A source that names it.
    name: str
    path: Path
    place: Place


def find_in_folders() -> Iterator[Found]:
    for folder, place in _OURS.items():
        for build in Listing.of(home() / folder).having("model", "adapter", "unreadable"):
            file = home() / folder / build
            yield Found(file.name if file.with_suffix("").is_dir() else file.stem, file, place)
    for each in sorted(home().glob("models/[!.]*/")):
        yield from _builds(each.name, each, "home")
    for models in dict.fromkeys(lm_studio_folders()):
        for each in sorted(models.glob("[!.]*/[!.]*/")):
            yield from _builds(f"lmstudio:{each.relative_to(models)}", each, "lmstudio")


def _builds(name: str, folder: Path, place: Place) -> Iterator[Found]:
    for build, selection in builds_in(name, Listing.of(folder)):
        yield Found(build, selection.path_in(folder), place)


def lm_studio_folders() -> Iterator[Path]:
    homes = [*map(expand_home, _LM_STUDIO_HOMES)]
    with suppress(OSError):
        homes.insert(0, Path(expand_home("~/.lmstudio-home-pointer").read_text().strip()))
    for each in homes:
        with suppress(SourceError):
            if chosen := read_json(each / "settings.json", dict[str, Any]).get("downloadsFolder"):
                yield expand_home(chosen)
        yield each / "models"
