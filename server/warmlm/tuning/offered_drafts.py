"""The drafters that lie beside a model in its repository, and that would work with it."""

from collections.abc import Iterator
from contextlib import suppress

from warmlm.errors import WarmlmError
from warmlm.pool.engine_choice import best_engine, on_apple_silicon, usable_follower
from warmlm.store.card import ModelCard
from warmlm.store.head import HEAD_TAG, head_files
from warmlm.store.hub import explained, list_files
from warmlm.store.listing import Listing, quantization_in, stem, without_quantization
from warmlm.store.preview import preview, preview_draft
from warmlm.store.selection import Repository, inner_folders, select_files
from warmlm.store.source import Source, on_disk
from warmlm_engines.descriptor import ModelKind
from warmlm_engines.weights import Weights


def offered_drafts(source: Source, card: ModelCard | None = None) -> dict[str, str]:
    """Values for `draft`, and what each is. An offer is not worth an error."""
    offers: dict[str, str] = {}
    with suppress(WarmlmError):
        if not ((path := on_disk(source)) and path.is_file()):
            card = card or preview(source, projector=False).card
        if card and card.head:
            offers.update(_if_usable(HEAD_TAG, card.head, card))
        if isinstance(source, Repository):
            with explained(source.name):
                files = list_files(source.name)[1]
                if card and card.format != "gguf":
                    offers.update(_within(source, files, card))
                else:
                    offers.update(_fitting(source, files))
    return offers


def _within(repository: Repository, files: Listing, card: ModelCard) -> Iterator[tuple[str, str]]:
    """A checkpoint's are in folders, or are a head in a file of its own."""
    heads = [HEAD_TAG] if not card.head and head_files(files) else []
    for tag in dict.fromkeys([*heads, *inner_folders(files)]):
        with suppress(WarmlmError):
            if isinstance(weights := preview_draft(name := f"{repository.name}:{tag}"), Weights):
                yield from _if_usable(name, weights, card)


def _if_usable(name: str, weights: Weights, card: ModelCard) -> Iterator[tuple[str, str]]:
    engine = best_engine(card.kind, apple_silicon=on_apple_silicon())
    with suppress(WarmlmError):
        yield name, usable_follower(engine, weights, card.weights).title


def _fitting(repository: Repository, files: Listing) -> Iterator[tuple[str, str]]:
    if (selection := select_files(repository, files)).metadata:
        return
    files.assume_alike()
    # Of each drafter's builds, that in 8 bits if there is one.
    drafters = sorted(files.having("drafter"), key=lambda name: quantization_in(name) == "Q8_0")
    builds = {without_quantization(stem(name)): name for name in drafters}
    if not builds or files.role(selection.weights[0]) != "model":
        return
    if not (model := files.weights(selection.weights[0], tensors=True)):
        return
    kind = ModelKind("gguf", model.architecture, is_quantized=True)
    engine = best_engine(kind, apple_silicon=on_apple_silicon())
    for name in sorted(builds.values()):
        with suppress(WarmlmError):
            if weights := files.weights(name, tensors=True):
                title = usable_follower(engine, weights, model).title
                yield f"{repository.name}:{stem(name)}", title
