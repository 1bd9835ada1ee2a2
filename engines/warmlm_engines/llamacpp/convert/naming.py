"""The names of a model's conversions, which change when a file that is read does."""

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from warmlm_engines.weights import conversion_stem

# Beside the weights.
READ_FOR_A_MODEL = frozenset(
    {"config.json", "modules.json", "tokenizer.json", "tokenizer_config.json"}
    | {"chat_template.jinja", "chat_template.json"}
)
READ_FOR_A_PROJECTOR = frozenset(
    {"config.json", "preprocessor_config.json", "processor_config.json"}
)


def names_of(path: Path, read: Collection[str], salt: str = "") -> list[str]:
    """The name that it gets from the files that are read, then those that 0.1.0 may have given it.

    That also counted files that are never read, which other programs add to a folder over time.
    """
    if not path.is_dir():
        return [_name(path, [_stamp(path)], salt)]
    files = [
        file
        for file in path.iterdir()
        if file.suffix in {".safetensors", ".json", ".jinja"} and file.exists()
    ]
    used = [file for file in files if file.name in read]
    # In the order in which they came. macOS leaves a hidden `._NAME` beside each file.
    others = sorted(
        set(files) - set(used), key=lambda file: (file.name[0] == ".", file.lstat().st_ctime_ns)
    )
    stamps = {file: _stamp(file) for file in sorted(files)}
    counted = ({*used, *others[:count]} for count in range(len(others) + 1))
    return [_name(path, (stamps[f] for f in stamps if f in own), salt) for own in counted]


def earlier_revisions(path: Path) -> list[Path]:
    """For the hub's snapshot of `main`, the repository's other snapshots."""
    with suppress(OSError, ValueError):
        main = path.parent.name == "snapshots" and (path.parents[1] / "refs/main").read_text()
        if main == path.name:
            return [other for other in path.parent.glob("*/") if other != path]
    return []


def _stamp(file: Path) -> str:
    status = file.stat()
    return repr((str(file.resolve()), status.st_size, status.st_mtime_ns))


def _name(path: Path, stamps: Iterable[str], salt: str) -> str:
    digest = hashlib.sha256("".join([salt, *stamps]).encode())
    return f"{conversion_stem(path)}-{digest.hexdigest()[:12]}"
