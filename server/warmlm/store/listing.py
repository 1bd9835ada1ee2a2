"""The names of a repository's or a folder's files, and the roles of its GGUF files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Self

from warmlm.store.gguf_header import Outline
from warmlm.store.role import Role, look_at, starts_of
from warmlm_engines.weights import Weights

PART = re.compile(r"(.*-)(\d+)(-of-(\d{1,6})\.(?:gguf|safetensors))", re.IGNORECASE)
_QUANTIZATION = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[a-z0-9]+)*|B?FP?(?:16|32)|MXFP4(?:_MOE)?)(?![a-z0-9])",
    re.IGNORECASE,
)
_CACHED_HEADERS = 512


class Listing:
    """A header is read when its file's role is first asked for."""

    def __init__(
        self,
        names: Iterable[str],
        starts: Callable[[str], Iterable[bytes]],
        folder: Path | None = None,
    ) -> None:
        self.names = sorted(name for name in names if not is_apple_double(PurePosixPath(name)))
        self._starts, self._folder = starts, folder
        self._roles: dict[str, Role] = {}
        self._outlines: dict[str, Outline | None] = {}

    @classmethod
    def of(cls, folder: Path, pattern: str = "*", *, also: Path | None = None) -> Self:
        paths = [*folder.glob(pattern), *(also.glob(pattern) if also else ())]
        names = (str(file.relative_to(folder)) for file in paths if os.path.isfile(file))  # noqa: PTH113
        return cls(names, lambda name: starts_of(folder / name), folder)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @property
    def gguf_files(self) -> list[str]:
        """A split file goes by its first part."""
        return [n for n in self.names if n.lower().endswith(".gguf") and split_parts(n)[0] == n]

    def role(self, name: str) -> Role:
        if name not in self._roles:
            self._roles[name], self._outlines[name] = self._look(name, tensors=False)
        return self._roles[name]

    def was_read(self, name: str) -> bool:
        return name in self._outlines

    def weights(self, name: str, *, tensors: bool = False) -> Weights | None:
        """Its path is its name. A model's keys may end where its vocabulary begins."""
        outline = self._outlines.get(name)
        if not self.was_read(name) or (tensors and outline and outline.tensors is None):
            outline = self._outlines[name] = self._look(name, tensors=tensors)[1]
        return Weights(Path(name), outline.values, outline.tensors or {}) if outline else None

    def mentions(self, name: str, *texts: bytes) -> bool:
        return name in self and any(text in start for start in self._starts(name) for text in texts)

    def start(self, name: str, is_enough: Callable[[bytes], bool] = lambda _: False) -> bytes:
        start = b""
        for start in self._starts(name):
            if is_enough(start):
                break
        return start

    def having(self, *roles: Role) -> list[str]:
        return [name for name in self.gguf_files if self.role(name) in roles]

    def assume_alike(self) -> None:
        """Read one header for all the files whose names differ only in their quantisation.

        That suits a list of what there is, where each header costs a request. It chooses no file.
        """
        for names in self._series():
            known = (self._roles[name] for name in names if name in self._roles)
            role = next(known, None) or self.role(names[0])
            self._roles = dict.fromkeys(names, role) | self._roles

    def _look(self, name: str, *, tensors: bool) -> tuple[Role, Outline | None]:
        if self._folder:
            with suppress(OSError):
                status = (file := self._folder / name).stat()
                return _look_once(file, (status.st_size, status.st_ctime_ns), tensors=tensors)
        return look_at(self._starts(name), tensors=tensors)

    def _series(self) -> Iterator[list[str]]:
        patterns = {name: without_quantization(stem(name)) for name in self.gguf_files}
        for pattern in dict.fromkeys(patterns.values()):
            yield [name for name in patterns if patterns[name] == pattern]


@lru_cache(_CACHED_HEADERS)
def _look_once(file: Path, _stamp: object, *, tensors: bool) -> tuple[Role, Outline | None]:
    """Each model in a folder looks at all the others, in search of its projector."""
    return look_at(starts_of(file), tensors=tensors)


def is_apple_double(path: PurePosixPath | Path) -> bool:
    """macOS keeps a file's attributes in `._NAME`, on a disk that has no place for them."""
    return path.name.startswith("._")


def split_parts(name: str) -> tuple[str, ...]:
    """The names of all the parts of a split file, given one of them."""
    part = PART.fullmatch(name)
    if part is None or not int(part[4]):
        return (name,)
    return tuple(f"{part[1]}{n:0{len(part[2])}}{part[3]}" for n in range(1, int(part[4]) + 1))


def stem(name: str) -> str:
    """Without its folder, its part's number and its suffix."""
    path = PurePosixPath(name)
    return part[1][:-1] if (part := PART.fullmatch(path.name)) else path.stem


def without_quantization(name: str) -> str:
    return _QUANTIZATION.sub("", name)


def quantization_in(name: str) -> str | None:
    labels: list[str] = _QUANTIZATION.findall(name)
    return labels[-1].upper() if labels else None
