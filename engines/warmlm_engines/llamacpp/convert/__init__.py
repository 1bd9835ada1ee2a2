"""The GGUF file for a recipe, made once and kept."""

import hashlib
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gguf

from warmlm_engines.encoder_layout import DENSE, RERANK_TEMPLATE
from warmlm_engines.kept import adopt, kept, remove_kept
from warmlm_engines.llamacpp.convert.architecture import read_architecture
from warmlm_engines.llamacpp.convert.companion import write_companion
from warmlm_engines.llamacpp.convert.follower import write_follower
from warmlm_engines.llamacpp.convert.fusing import write_fused
from warmlm_engines.llamacpp.convert.naming import (
    READ_FOR_A_MODEL,
    READ_FOR_A_PROJECTOR,
    earlier_revisions,
    names_of,
)
from warmlm_engines.llamacpp.convert.projector import write_projector
from warmlm_engines.llamacpp.convert.sample import is_of_another, note_sample, sample_of
from warmlm_engines.llamacpp.convert.tensors import plan_tensors, write_tensors
from warmlm_engines.llamacpp.convert.vocabulary import add_vocabulary, can_be_reproduced
from warmlm_engines.lora.gguf_layout import GgufLayout
from warmlm_engines.protocol import ExportModel, LoadError, Recipe, Sampling
from warmlm_engines.waiting import check_wanted
from warmlm_engines.weights import EMBEDDED, Follower

# Part of each file's name. Raise it when the same checkpoint would be written differently.
_FORMAT_VERSION = 1

_log = logging.getLogger(__name__)


def converted(recipe: Recipe, home: Path) -> Path:
    """The file for the model as it is now, which is written if it is not there."""
    if recipe.weights.is_gguf and not recipe.fused:
        return recipe.weights.path
    kind: str = "fused" if recipe.weights.is_gguf else recipe.quantize
    if RERANK_TEMPLATE in recipe.weights.metadata:
        # The same files may have been converted as a chat model's.
        kind += "_rerank"
    return _kept(recipe, kind, home, lambda path: _write(recipe, path))


def converted_projector(recipe: Recipe, home: Path) -> Path:
    projector = recipe.projector
    assert projector
    if projector.is_gguf and EMBEDDED not in projector.metadata:
        return projector.path
    return _kept(
        Recipe(projector), "projector", home, lambda path: write_projector(projector, path)
    )


def converted_follower(follower: Follower, model: Recipe, home: Path) -> Path:
    if follower.weights.is_gguf:
        return follower.weights.path
    # What the file says of its model.
    facts = (follower.layers, follower.model_width, follower.vocabulary, follower.embedding_scale)
    said, write = repr(facts), partial(write_follower, follower, model.quantize)
    version = ""
    if not follower.layers:
        status = model.weights.path.stat()
        said += ascii(str(model.weights.path.resolve()))
        version = repr((status.st_size, status.st_mtime_ns))
        write = partial(write_companion, follower, model.weights, model.quantize)
    kind = f"{model.quantize}_{hashlib.sha256(said.encode()).hexdigest()[:6]}"
    return _kept(Recipe(follower.weights), kind, home, write, version)


def _kept(
    recipe: Recipe, kind: str, home: Path, write: Callable[[Path], None], version: str = ""
) -> Path:
    """`version` is that of whatever else is read. A new one's file supersedes the last one's."""
    source, fused = recipe.weights.path, recipe.fused
    read = READ_FOR_A_PROJECTOR if kind == "projector" else READ_FOR_A_MODEL
    read |= {tensor.file.name for tensor in recipe.weights.tensors.values()}

    def files_for(path: Path) -> list[Path]:
        names = names_of(path, read, fused.key if fused else version)
        return [home / "converted" / f"{name}-{kind}-v{_FORMAT_VERSION}.gguf" for name in names]

    def origin(path: Path) -> object:
        return path, fused and fused.deltas[0].a.file, kind

    candidates = files_for(source)
    *copies, target = [file for file in candidates if file.exists()] or candidates[:1]
    sample = sample_of(recipe.weights)
    check_wanted()
    if is_of_another(target, sample):
        target.unlink(missing_ok=True)
    if target.exists():
        adopt(target, origin(source), superseding=copies)
        note_sample(target, sample)
        return target
    for revision in earlier_revisions(source):
        remove_kept(origin(revision), files_for(revision), but=target)

    def announced(path: Path) -> None:
        _log.info("converting once to GGUF (%s): %s", kind, target)
        write(path)
        note_sample(target, sample)

    return kept(target, announced, origin=origin(source))


def export(order: ExportModel) -> None:
    """A file that stands alone, with its tokenizer, template and sampling defaults."""
    weights = order.recipe.weights
    if not weights.is_gguf:
        read_architecture(weights)
        if weights.metadata.get(DENSE):
            raise LoadError("its Dense layers cannot be written to GGUF; serve it as it is")
        if not can_be_reproduced(weights.path):
            raise LoadError(
                "this tokenizer cannot be written to GGUF (SmolLM's, Llama 3's, Qwen's and uncased "
                "BERT's can); the checkpoint can still be served as it is"
            )
    _write(order.recipe, order.target, order.sampling)
    if (projector := order.recipe.projector) and not projector.is_gguf:
        write_projector(projector, order.target.with_name(f"mmproj-{order.target.name}"))


def _write(recipe: Recipe, path: Path, sampling: Sampling | None = None) -> None:
    weights = recipe.weights
    fused = GgufLayout(weights).factors(recipe.fused) if recipe.fused else {}
    if weights.is_gguf:
        write_fused(weights, fused, path)
        return
    architecture = read_architecture(weights)
    tensors = plan_tensors(weights, architecture, recipe.quantize)
    writer = gguf.GGUFWriter(path, architecture.name)
    architecture.describe(writer)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_vocabulary(writer, weights.path, architecture.config["vocab_size"])
    if recipe.pooling:
        writer.add_pooling_type(gguf.PoolingType[recipe.pooling.upper()])
    elif sampling:
        writer.add_sampling_temp(sampling.temperature)
        writer.add_sampling_top_k(sampling.top_k)
        writer.add_sampling_top_p(sampling.top_p)
        writer.add_sampling_min_p(sampling.min_p)
        writer.add_sampling_penalty_repeat(sampling.repetition_penalty)
    write_tensors(writer, tensors, fused)
