"""Which of a repository's or folder's files make up a model, or an adapter."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from warmlm.errors import SourceError
from warmlm.store.head import HEAD_TAG, INDEX, head_files
from warmlm.store.listing import PART, Listing, quantization_in, split_parts, stem
from warmlm.store.role import Role, with_article

# For a GGUF repository named without a quantisation, the first of these that it has.
PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "MXFP4", "Q5_K_M", "Q6_K", "Q8_0")

ADAPTER_CONFIG = "adapter_config.json"
PEFT_ADAPTER = "adapter_model.safetensors"
MLX_ADAPTER = "adapters.safetensors"

# The first that a checkpoint has is used.
TOKENIZERS = ("tokenizer.json", "tekken.json")
OPTIONAL = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "hf_quant_config.json",
    *("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
)
# Only for a model that sees. One that was cached without them is whole, and serves text.
_FOR_PICTURES = ("preprocessor_config.json", "processor_config.json")
_DENSE_LAYER = re.compile(r"\d+_Dense/(?:config\.json|model\.safetensors)")
_CHECKPOINT_WEIGHTS = re.compile(r"model[^/]*\.safetensors")


@dataclass(frozen=True, slots=True)
class Repository:
    name: str
    quantization: str | None = None
    # Whether its adapter is meant, where it holds a merged model as well.
    adapter: bool = False
    # Whether a follower will do, where it has no such model.
    draft: bool = False


@dataclass(frozen=True, slots=True)
class Selection:
    weights: tuple[str, ...]
    # A checkpoint's configuration and tokenizer. A GGUF file has them inside.
    metadata: tuple[str, ...] = ()
    quantization: str | None = None
    # A GGUF adapter, taken because there was no such model.
    is_fallback: bool = False
    # The file or folder of a drafter that lies within a checkpoint.
    place: str | None = None

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.metadata, *self.weights)

    def path_in(self, folder: Path) -> Path:
        if self.place:
            return folder / self.place
        return folder if self.metadata else folder / self.weights[0]


def is_adapter_folder(files: Collection[str]) -> bool:
    return ADAPTER_CONFIG in files and not any(map(_CHECKPOINT_WEIGHTS.fullmatch, files))


def model_in(folder: Path, source: str, *, adapter: bool, draft: bool = False) -> Path:
    """The folder itself, or the GGUF file in it."""
    files, wanted = Listing.of(folder), Repository(source, None, adapter, draft)
    if "config.json" not in files and ADAPTER_CONFIG not in files:
        builds = _best(files, files.gguf_files, _wanted_roles(wanted))
        if len(builds) > 1:
            raise SourceError(f"{source} has several GGUF files; name one of {', '.join(builds)}")
    return select_files(wanted, files).path_in(folder)


def builds_in(name: str, files: Listing) -> Iterator[tuple[str, Selection]]:
    """Each whole model or adapter among the files, with the source that names it."""
    with suppress(SourceError):
        if (selection := select_files(Repository(name), files)).metadata:
            yield name, selection
    for build in files.having(*_wanted_roles(Repository(name))):
        for tag in (_label(build), stem(build)):
            with suppress(SourceError):
                if (selection := select_files(Repository(name, tag), files)).weights[0] == build:
                    yield f"{name}:{tag}", selection
                    break


def select_files(repository: Repository, files: Listing) -> Selection:
    source, quantization, builds = repository.name, repository.quantization, files.gguf_files
    shards = [file for file in files.names if _CHECKPOINT_WEIGHTS.fullmatch(file)]
    if ADAPTER_CONFIG in files and not quantization and (repository.adapter or not shards + builds):
        selection = _adapter(source, files)
    elif repository.adapter and not builds:
        raise SourceError(f"{source} has neither {ADAPTER_CONFIG} nor a GGUF file")
    elif quantization and (within := _drafter_within(files, quantization)):
        selection = within
    elif shards and not quantization and not repository.adapter:
        selection = _checkpoint(files, shards)
    elif builds:
        build = _choose_build(repository, files)
        is_fallback = files.role(build) == "adapter" and not repository.adapter
        selection = Selection(split_parts(build), (), _label(build), is_fallback)
    elif shards and quantization and quantization.lower() == HEAD_TAG:
        raise SourceError(f"{source} has no multi-token-prediction head")
    elif shards:
        raise SourceError(
            f"{source} has no GGUF files to take {quantization} from; "
            f"leave out :{quantization}, or name a GGUF repository"
        )
    else:
        raise SourceError(f"{source} has neither GGUF files nor model*.safetensors")
    if missing := [file for file in selection.files if file not in files]:
        raise SourceError(f"{source} lacks {missing[0]}")
    return selection


def inner_folders(files: Listing) -> list[str]:
    """Those with a checkpoint of their own."""
    named = (name.partition("/") for name in files.names)
    folders = {folder for folder, _, rest in named if _CHECKPOINT_WEIGHTS.fullmatch(rest)}
    return sorted(folder for folder in folders if f"{folder}/config.json" in files)


def _drafter_within(files: Listing, tag: str) -> Selection | None:
    if tag in inner_folders(files):
        shard = re.compile(f"{re.escape(tag)}/{_CHECKPOINT_WEIGHTS.pattern}")
        first = min(filter(shard.fullmatch, files.names))
        return Selection(split_parts(first), (f"{tag}/config.json",), tag, place=tag)
    if tag.lower() == HEAD_TAG and (found := head_files(files)):
        weights = tuple(name for name in found if name != INDEX)
        return Selection(weights, ("config.json", *found[len(weights) :]), tag, place=weights[0])
    return None


def _adapter(source: str, files: Listing) -> Selection:
    for weights in (PEFT_ADAPTER, MLX_ADAPTER):
        if weights in files:
            return Selection((weights,), (ADAPTER_CONFIG,))
    pickled = "; a .bin file can run code, so save it as safetensors"
    advice = pickled if "adapter_model.bin" in files else ""
    raise SourceError(f"{source} lacks {PEFT_ADAPTER} or {MLX_ADAPTER}{advice}")


def _checkpoint(files: Listing, shards: list[str]) -> Selection:
    # Some publishers count shards from zero, and then the last number is one less.
    counted_from_zero = any(int(part[2]) == 0 for shard in shards if (part := PART.match(shard)))
    expected = shards if counted_from_zero else split_parts(shards[0])
    optional = [file for file in OPTIONAL if file in files]
    optional += [file for file in files.names if _DENSE_LAYER.fullmatch(file)]
    for_pictures = [file for file in _FOR_PICTURES if file in files]
    if for_pictures and files.mentions("config.json", b'"vision_config"'):
        optional += for_pictures
    tokenizer = next((file for file in TOKENIZERS if file in files), TOKENIZERS[0])
    needed = [tokenizer] if tokenizer in files or not _only_drafts(files) else []
    return Selection(tuple(sorted({*shards, *expected})), ("config.json", *needed, *optional))


def _only_drafts(files: Listing) -> bool:
    """A follower uses its model's tokenizer."""
    marks = (b"dflash_config", b"DFlash", b"DSpark", b"draft_vocab_size", b"speculators_config")
    return files.mentions("config.json", *marks, b"backbone_hidden_size", b'_mtp",')


def _wanted_roles(repository: Repository) -> tuple[Role, ...]:
    """The best first. A damaged file is taken last, so that reading it says what is wrong."""
    if repository.adapter:
        return "adapter", "unreadable"
    return "model", "drafter" if repository.draft else "adapter", "unreadable"


def _best(files: Listing, names: list[str], roles: tuple[Role, ...]) -> list[str]:
    ranks = ([name for name in names if files.role(name) == role] for role in roles)
    return next(filter(None, ranks), [])


def _choose_build(repository: Repository, files: Listing) -> str:
    """Only the headers of the files that have the right label are read, unless none will do."""
    source, tag = repository.name, repository.quantization
    roles = _wanted_roles(repository)
    # A drafter that is named in full can be pulled and removed like any build.
    in_full = [name for name in files.gguf_files if tag and tag.upper() in tags_of(name)[1:]]
    if not repository.adapter and {files.role(name) for name in in_full} == {"drafter"}:
        return in_full[0]
    # With no label to go by, an adapter is not preferred to a model of a rarer quantisation.
    for wanted in (tag.upper(),) if tag else PREFERRED:
        for label in (wanted, f"UD-{wanted}"):
            named = [name for name in files.gguf_files if label in tags_of(name)]
            if found := _best(files, named, roles if tag else (roles[0], "unreadable")):
                return _plainest(source, label, found)
    files.assume_alike()
    builds = _best(files, files.gguf_files, roles)
    if not builds:
        held = ", ".join(f"{name} is {with_article(files.role(name))}" for name in files.gguf_files)
        raise SourceError(f"{source} has no {roles[0]}: {held}")
    if not tag and len(builds) == 1:
        return builds[0]
    if not tag and (preferred := [b for label in PREFERRED for b in builds if _label(b) == label]):
        return preferred[0]
    labels = ", ".join(sorted({_label(build) for build in builds}))
    problem = f"has no {tag} build" if tag else "has several builds: name one"
    raise SourceError(f"{source} {problem}. It has {labels}")


def _plainest(source: str, label: str, builds: list[str]) -> str:
    """A build may also be published split, or with something added, such as a prediction head."""
    first, *others = sorted(builds, key=lambda name: (len(stem(name)), len(split_parts(name))))
    if all(stem(other).startswith(stem(first)) for other in others):
        return first
    names = ", ".join(f"{source}:{stem(build)}" for build in builds)
    raise SourceError(f"{source} has several {label} files; name one of {names}")


def tags_of(build: str) -> tuple[str, ...]:
    return _label(build), stem(build).upper(), PurePosixPath(build).name.upper()


def _label(build: str) -> str:
    """The quantisation in a file's name or folder, or failing that the name itself."""
    return quantization_in(build) or PurePosixPath(build).stem.upper()
