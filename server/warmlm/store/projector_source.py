"""The setting `projector`: another projector than the one that comes with a model, or none."""

from dataclasses import replace
from pathlib import Path

from warmlm.errors import SourceError
from warmlm.settings import ModelSettings, expand_home
from warmlm.store import hub_cache
from warmlm.store.card import ModelCard, reading
from warmlm.store.listing import Listing
from warmlm.store.pairing import precision_rank, projectors_in
from warmlm.store.projector import misfit, read_projector
from warmlm.store.selection import Repository, tags_of
from warmlm.store.source import on_disk, parse_source, read_source
from warmlm_engines.weights import Weights

# A file, a folder or a repository that holds one.
ProjectorSource = Path | Repository


def parse_projector(settings: ModelSettings) -> ProjectorSource | None:
    """Without using the network. A name from `warmlm ls` means that model's projector."""
    if (text := settings.projector_source) is None:
        return None
    with reading(path := expand_home(text).absolute()):
        if path.exists():
            return path
    try:
        source = parse_source(text)
        if isinstance(source, Repository):
            return source
        if (model := on_disk(source)) and (projector := read_source(source, model).projector):
            return projector.path
        raise SourceError(f"{text} has none")
    except SourceError as error:
        raise SourceError(f"projector: {error}") from error


def is_at_hand(source: ProjectorSource | None, card: ModelCard) -> bool:
    return not isinstance(source, Repository) or _cached(source, card.weights) is not None


def with_projector(card: ModelCard, source: ProjectorSource | None) -> ModelCard:
    """It is downloaded if need be."""
    if source is None:
        return card
    try:
        return replace(card, projector=read_projector(_locate(source, card.weights), card.weights))
    except SourceError as error:
        raise SourceError(f"projector: {error}") from error


def choose_projector(source: Repository, files: Listing, model: Weights) -> str:
    """The owner has said that it is the model's, so it need only fit."""
    name, tag = source.name, source.quantization
    held = projectors_in(files)
    named = [each for each in held if not tag or tag.upper() in tags_of(str(each.path))]
    if not named:
        listed = ", ".join(each.path.name for each in held)
        raise SourceError(
            f"{name} has no projector {tag}. It has {listed}"
            if held
            else f"{name} has no GGUF projector"
        )
    if not (fitting := [each for each in named if not misfit(each, model)]):
        raise SourceError(f"{named[0].path} in {name} {misfit(named[0], model)}")
    best = max(map(precision_rank, fitting))
    first, *others = (str(each.path) for each in fitting if precision_rank(each) == best)
    if others:
        raise SourceError(f"{name} has several that fit; name one of {first}, {', '.join(others)}")
    return first


def _cached(source: Repository, model: Weights) -> Path | None:
    for storage in hub_cache.storages(source.name):
        for snapshot, files in hub_cache.snapshots(storage):
            try:
                return snapshot / choose_projector(source, files, model)
            except SourceError:
                continue
    return None


def _locate(source: ProjectorSource, model: Weights) -> Path:
    if isinstance(source, Path):
        if not source.is_dir():
            return source
        return source / choose_projector(Repository(str(source)), Listing.of(source), model)
    if cached := _cached(source, model):
        return cached
    # Importing the hub's client would delay every start.
    from warmlm.store.hub import plan_file

    return plan_file(source.name, lambda files: choose_projector(source, files, model)).run()
