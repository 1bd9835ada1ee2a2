"""A model's card, with what its files were when that was read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from warmlm.errors import Outdated, SourceError
from warmlm.store.card import ModelCard
from warmlm.store.listing import split_parts
from warmlm_engines.stamps import Stamps


@dataclass(frozen=True, slots=True)
class StampedCard:
    card: ModelCard
    files: Stamps


def parts_of(path: Path) -> list[Path]:
    """Those of a split GGUF file, or a checkpoint with its sentence-transformers modules."""
    return [*(path.with_name(name) for name in split_parts(path.name)), *path.glob("[0-9]_*/")]


def read_stamped(path: Path, read: Callable[[], ModelCard]) -> StampedCard:
    """The stamps come first, so that a change in mid-read shows as one."""
    files = Stamps().adding(*parts_of(path))
    try:
        card = read()
    except SourceError as error:
        if file := files.changed():
            raise Outdated(f"{file} changed while it was read") from error
        raise
    # These may lie in another folder.
    tensors = [t for part in (card.projector, card.head) if part for t in part.tensors.values()]
    return StampedCard(card, files.adding(*(tensor.file for tensor in tensors)))
