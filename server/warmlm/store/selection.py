"""Which of a repository's or folder's files make up a model, or an adapter."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from warmlm.errors import SourceError

# For a GGUF repository named without a quantisation, the first of these that it has.
PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "MXFP4", "Q5_K_M", "Q6_K", "Q8_0")

ADAPTER_CONFIG = "adapter_config.json"
PEFT_ADAPTER = "adapter_model.safetensors"
MLX_ADAPTER = "adapters.safetensors"

_REQUIRED = ("config.json", "tokenizer.json")
OPTIONAL = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "hf_quant_config.json",
    *("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
)
_PART = re.compile(r"(.*-)(\d+)(-of-(\d{1,6})\.(?:gguf|safetensors))", re.IGNORECASE)
_CHECKPOINT_WEIGHTS = re.compile(r"model[^/]*\.safetensors")
# Vision projectors, importance matrices and draft heads are published beside the model.
_COMPANION = re.compile(r"mmproj|^imatrix|^mtp-", re.IGNORECASE)
_QUANTIZATION = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[a-z0-9]+)*|B?FP?(?:16|32)|MXFP4(?:_MOE)?)(?![a-z0-9])",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Repository:
    name: str
    quantization: str | None = None
    # Whether its adapter is meant, where it holds a merged model as well.
    adapter: bool = False


@dataclass(frozen=True, slots=True)
class Selection:
    weights: tuple[str, ...]
    # A checkpoint's configuration and tokenizer. A GGUF file has them inside.
    metadata: tuple[str, ...] = ()
    quantization: str | None = None

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.metadata, *self.weights)

    def path_in(self, folder: Path) -> Path:
        return folder if self.metadata else folder / self.weights[0]


def gguf_builds(files: Collection[str]) -> list[str]:
    """Each GGUF model among the files, by its first part."""
    return sorted(
        file
        for file in files
        if file.lower().endswith(".gguf")
        and not _COMPANION.search(PurePosixPath(file).name)
        and split_parts(file)[0] == file
    )


def is_adapter_folder(files: Collection[str]) -> bool:
    return ADAPTER_CONFIG in files and not any(map(_CHECKPOINT_WEIGHTS.fullmatch, files))


def model_in(folder: Path, source: str, *, adapter: bool) -> Path:
    """The folder itself, or the GGUF file in it."""
    files = [file.name for file in folder.iterdir() if file.is_file()]
    builds = gguf_builds(files)
    if len(builds) > 1 and "config.json" not in files and ADAPTER_CONFIG not in files:
        raise SourceError(f"{source} has several GGUF files; name one of {', '.join(builds)}")
    return select_files(Repository(source, adapter=adapter), files).path_in(folder)


def builds_in(name: str, files: Collection[str]) -> Iterator[tuple[str, Selection]]:
    """Each whole model among the files, with the source that names it."""
    with suppress(SourceError):
        if (selection := select_files(Repository(name), files)).metadata:
            yield name, selection
    for label in dict.fromkeys(map(_label, gguf_builds(files))):
        with suppress(SourceError):
            yield f"{name}:{label}", select_files(Repository(name, label), files)


def select_files(repository: Repository, files: Collection[str]) -> Selection:
    source, quantization = repository.name, repository.quantization
    builds = gguf_builds(files)
    shards = sorted(file for file in files if _CHECKPOINT_WEIGHTS.fullmatch(file))
    if ADAPTER_CONFIG in files and not quantization and (repository.adapter or not shards + builds):
        selection = _adapter(source, files)
    elif repository.adapter and not builds:
        raise SourceError(f"{source} has neither {ADAPTER_CONFIG} nor a GGUF file")
    elif shards and not quantization and not repository.adapter:
        selection = _checkpoint(files, shards)
    elif builds:
        build = _choose_build(source, builds, quantization)
        selection = Selection(split_parts(build), quantization=_label(build))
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


def split_parts(name: str) -> tuple[str, ...]:
    """The names of all the parts of a split file, given one of them."""
    part = _PART.fullmatch(name)
    if part is None or not int(part[4]):
        return (name,)
    return tuple(f"{part[1]}{n:0{len(part[2])}}{part[3]}" for n in range(1, int(part[4]) + 1))


def quantization_in(name: str) -> str | None:
    labels: list[str] = _QUANTIZATION.findall(name)
    return labels[-1].upper() if labels else None


def _adapter(source: str, files: Collection[str]) -> Selection:
    for weights in (PEFT_ADAPTER, MLX_ADAPTER):
        if weights in files:
            return Selection((weights,), (ADAPTER_CONFIG,))
    pickled = "; a .bin file can run code, so save it as safetensors"
    advice = pickled if "adapter_model.bin" in files else ""
    raise SourceError(f"{source} lacks {PEFT_ADAPTER} or {MLX_ADAPTER}{advice}")


def _checkpoint(files: Collection[str], shards: list[str]) -> Selection:
    # Some publishers count shards from zero, and then the last number is one less.
    counted_from_zero = any(int(part[2]) == 0 for shard in shards if (part := _PART.match(shard)))
    expected = shards if counted_from_zero else split_parts(shards[0])
    optional = (file for file in OPTIONAL if file in files)
    return Selection(tuple(sorted({*shards, *expected})), (*_REQUIRED, *optional))


def _choose_build(source: str, builds: list[str], quantization: str | None) -> str:
    if len(builds) == 1 and not quantization:
        return builds[0]
    for wanted in (quantization.upper(),) if quantization else PREFERRED:
        for label in (wanted, f"UD-{wanted}"):
            found = [build for build in builds if _label(build) == label]
            # Some builds are published both whole and split.
            found = [build for build in found if not _PART.fullmatch(build)] or found
            if len(found) > 1:
                raise SourceError(f"{source} has several {label} files: {', '.join(found)}")
            if found:
                return found[0]
    labels = ", ".join(sorted({_label(build) for build in builds}))
    problem = f"has no {quantization} build" if quantization else "has several builds: name one"
    raise SourceError(f"{source} {problem}. It has {labels}")


def _label(build: str) -> str:
    """The quantisation in a file's name or folder, or failing that the name itself."""
    return quantization_in(build) or PurePosixPath(build).stem.upper()
