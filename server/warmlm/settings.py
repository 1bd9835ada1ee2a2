"""The configuration: a TOML file, with values from flags and variables laid over it."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from warmlm.errors import SettingsError
from warmlm.units import parse_seconds
from warmlm_engines.protocol import (
    DRAFT_TOKENS_PER_STEP,
    Experts,
    KvFormat,
    KvType,
    Placement,
    Quantization,
)


def _has_a_unit(size: ByteSize) -> ByteSize:
    if 0 < size < 10**6:
        raise ValueError(f'{size} bytes is too little; write a size such as "12GB"')
    return size


def _fits_a_header(key: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", key.get_secret_value()):
        raise ValueError("a key is one or more ASCII letters, digits and signs, with no spaces")
    return key


def _is_an_origin(origin: str) -> str:
    if not re.fullmatch(r"\*|null|[\w+.*-]+://[^/\s]+/?", origin):
        raise ValueError(f'{origin!r} is not an origin such as "http://localhost:3000"')
    return origin


def _is_an_address(address: str) -> str:
    if not ((parts := re.fullmatch(r"[\w.-]+:(\d{1,5})", address)) and int(parts[1]) < 2**16):
        raise ValueError(f'{address!r} is not an address such as "192.168.1.5:50052"')
    return address


def _is_a_host(host: str) -> str:
    if not re.fullmatch(r"(?:[\w-]+(?:\.[\w-]+)*|\[[0-9a-fA-F:]+\])(?::\d{1,5})?", host):
        raise ValueError(f'{host!r} is not a host such as "example.com" or "127.0.0.1:9000"')
    return host


Size = Annotated[ByteSize, AfterValidator(_has_a_unit)]
Tokens = Annotated[int, Field(ge=2, le=2**24)]
Seconds = Annotated[float, BeforeValidator(parse_seconds), Field(gt=0, le=1e9)]

# Where `parallel` is not set, and memory allows.
USUAL_PARALLEL = 8
# A plus sign joins a model's name to its adapters'.
ADAPTER_NAME = r"[^+/\s]+"

FOR_REMOTE = {
    *("source", "engine", "remote_model", "remote_api_key", "context", "parallel", "queue"),
    *("aliases", "preload", "stall_timeout"),
}
# A program's own choice, for the work of one of its pools.
HOME_IN_CODE = ContextVar[str | Path | None]("home", default=None)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ServerSettings(_Table):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8081, ge=0, le=65535)
    api_key: Annotated[SecretStr, AfterValidator(_fits_a_header)] | None = None
    allowed_origins: tuple[Annotated[str, AfterValidator(_is_an_origin)], ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    memory_budget: Annotated[Size, Field(gt=0)] | None = None
    adapter_folders: tuple[Path, ...] = ()
    prefix_cache_disk: Size = ByteSize(10**10)
    discover: bool | None = None
    allow_changes: bool | None = None
    picture_hosts: tuple[Annotated[str, AfterValidator(_is_a_host)], ...] = ()


class KvCache(_Table):
    keys: KvType = "f16"
    values: KvType = "f16"
    group_size: Literal[32, 64, 128] | None = None

    @property
    def format(self) -> KvFormat:
        return KvFormat(self.keys, self.values, self.group_size or KvFormat().group_size)


def _for_both(value: object) -> object:
    """One type, or that of the keys and that of the values with a comma between."""
    if not isinstance(value, str):
        return value
    kinds = [kind.strip() for kind in value.split(",", 1)]
    if unknown := [kind for kind in kinds if kind not in get_args(KvType)]:
        raise ValueError(f"there is no KV type {unknown[0]!r}; use {', '.join(get_args(KvType))}")
    return {"keys": kinds[0], "values": kinds[-1]}


class ModelSettings(_Table):
    source: str = Field(min_length=1)
    engine: str = "auto"
    format: str | None = None
    context: Tokens | None = None
    parallel: int | None = Field(None, ge=1, le=128)
    idle_sequences: int | None = Field(None, ge=0, le=128)
    kv_tokens: Tokens | None = None
    queue: int = Field(128, ge=0)
    quantize: Quantization | None = None
    kv_cache: Annotated[KvCache, BeforeValidator(_for_both)] = KvCache()
    threads: int | None = Field(None, ge=1, le=512)
    batch_tokens: int | None = Field(None, ge=32, le=16_384)
    flash_attention: bool | None = None
    device: str = Field("auto", min_length=1)
    gpu_layers: int | None = Field(None, ge=0, le=10_000)
    mmap: bool | None = None
    mlock: bool | None = None
    experts: Experts = "device"
    expert_cache: Annotated[Size, Field(gt=0)] | None = None
    rpc: tuple[Annotated[str, AfterValidator(_is_an_address)], ...] = Field((), max_length=16)
    draft: str | None = Field(None, min_length=1)
    draft_tokens: int | None = Field(None, ge=0, le=DRAFT_TOKENS_PER_STEP)
    projector: str | None = Field(None, min_length=1)
    picture_tokens: int | None = Field(None, ge=16, le=16_384)
    prefix_cache_ram: Size | None = None
    truncate: bool = False
    aliases: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    preload: bool = True
    pinned: bool = False
    idle_timeout: Seconds | None = None
    stall_timeout: Seconds = 300
    adapters: dict[str, Annotated[str, Field(min_length=1)]] = {}
    default_adapter: str | None = None
    fuse: bool = False
    remote_model: str | None = None
    remote_api_key: Annotated[SecretStr, AfterValidator(_fits_a_header)] | None = None
    _overridden: Mapping[str, Any] = PrivateAttr({})

    @property
    def overridden(self) -> Mapping[str, Any]:
        """The settings that come from flags for several models, and its values without those."""
        return self._overridden

    def overriding(self, values: Mapping[str, Any]) -> Self:
        marked = self.model_copy()
        marked._overridden = values
        return marked

    @property
    def is_remote(self) -> bool:
        return self.engine == "remote" or self.source.startswith(("http://", "https://"))

    @property
    def draft_source(self) -> str | None:
        """That of a draft model, as opposed to the model's own head."""
        return None if self.draft == "mtp" else self.draft

    @property
    def projector_source(self) -> str | None:
        return None if self.projector == "none" else self.projector

    @property
    def placement(self) -> Placement:
        return Placement(
            self.device,
            self.gpu_layers,
            self.threads,
            self.flash_attention,
            self.mmap,
            self.mlock,
            self.experts,
            self.rpc,
        )

    @model_validator(mode="after")
    def _one_context_fits(self) -> Self:
        if self.context and self.kv_tokens and self.kv_tokens < self.context:
            raise ValueError(f"kv_tokens ({self.kv_tokens}) is less than context ({self.context})")
        if self.batch_tokens and self.parallel and self.batch_tokens <= self.parallel:
            raise ValueError(f"batch_tokens must be more than parallel ({self.parallel})")
        return self

    @model_validator(mode="after")
    def _options_go_together(self) -> Self:
        if self.kv_cache.values != "f16" and self.flash_attention is False:
            raise ValueError("quantised values in kv_cache need flash_attention")
        given = self.model_dump(exclude_defaults=True).keys()
        if self.is_remote and (local := given - FOR_REMOTE):
            raise ValueError(f"{min(local)} is not a setting of a remote model")
        if self.is_remote and self.engine not in ("auto", "remote"):
            raise ValueError(f"a URL needs the engine remote, not {self.engine}")
        if not self.is_remote and (remote := given & {"remote_model", "remote_api_key"}):
            raise ValueError(f"{min(remote)} is for the engine remote")
        if self.draft and self.draft_tokens == 0:
            raise ValueError("draft is set, but a draft_tokens of 0 turns drafts off")
        if self.picture_tokens and self.projector == "none":
            raise ValueError("picture_tokens is set, but a projector of none turns pictures off")
        if self.experts == "disk" and (self.mmap is False or self.mlock):
            raise ValueError("experts on disk need mmap, and no mlock")
        if self.rpc and self.device.lower() == "cpu":
            raise ValueError("with rpc, device cannot be cpu")
        if self.prefix_cache_ram and not hasattr(os, "memfd_create"):
            raise ValueError("prefix_cache_ram needs Linux's memfd_create; raise kv_tokens instead")
        return self

    @field_validator("adapters")
    @classmethod
    def _names_can_be_joined(cls, adapters: dict[str, str]) -> dict[str, str]:
        if bad := [name for name in adapters if not re.fullmatch(ADAPTER_NAME, name)]:
            raise ValueError(f"the name {bad[0]!r} may not be empty, or hold +, / or a space")
        return adapters


class Settings(_Table):
    server: ServerSettings = ServerSettings()
    models: dict[str, ModelSettings] = {}


def load_settings(
    file: Path | None,
    sources: Sequence[str] = (),
    server: Mapping[str, object] = {},
    every_model: Mapping[str, Any] = {},
) -> Settings:
    """The file's models come first, then `sources`. An override of `None` is no override."""
    written = _read(expand_home(file)) if file else Settings()
    models = {name: model.model_dump() for name, model in written.models.items()}
    for source in sources:
        models.setdefault(source, {"source": source})
    for model in models.values():
        adapters = model.get("adapters", {}) | (every_model.get("adapters") or {})
        model.update(_given(every_model), adapters=adapters)
    merged = {
        "server": written.server.model_dump() | _given(server),
        "models": models,
    }
    return settings_from(merged)


def settings_from(table: Mapping[str, Any]) -> Settings:
    return _validate(table, "")


def explicit_home() -> Path | None:
    chosen = HOME_IN_CODE.get() or os.environ.get("WARMLM_HOME")
    return expand_home(chosen).absolute() if chosen else None


def home() -> Path:
    return explicit_home() or Path.home() / ".warmlm"


def _read(file: Path) -> Settings:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{file} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}") from error
    settings = _validate(table, f"{file}: ")
    models = {name: _anchored(model, file) for name, model in settings.models.items()}
    folders = [file.absolute().parent / expand_home(f) for f in settings.server.adapter_folders]
    server = settings.server.model_copy(update={"adapter_folders": tuple(folders)})
    return Settings(server=server, models=models)


def _anchored(model: ModelSettings, file: Path) -> ModelSettings:
    adapters = {name: _beside(file, source) for name, source in model.adapters.items()}
    draft = _beside(file, model.draft_source) if model.draft_source else model.draft
    source = _beside(file, model.source)
    projector = _beside(file, model.projector_source) if model.projector_source else model.projector
    paths = {"source": source, "adapters": adapters, "draft": draft, "projector": projector}
    return model.model_copy(update=paths)


def expand_home(path: str | Path) -> Path:
    # Unlike pathlib's, this leaves a `~name` that is no user's as it is.
    return Path(path if "\0" in str(path) else os.path.expanduser(path))  # noqa: PTH111


def looks_like_path(source: str) -> bool:
    return source.startswith((".", "/", "~")) or source.lower().endswith(".gguf")


def is_beside_others(source: str, path: Path) -> bool:
    """With `adapters/sql` missing from a folder `adapters`, no hub user is meant."""
    return "/" in source and ":" not in source and os.path.isdir(path.parent)  # noqa: PTH112


def _beside(file: Path, source: str) -> str:
    path = file.absolute().parent / expand_home(source)
    # pathlib would raise for a folder that is closed to us, which is for the model to report.
    exists = os.path.exists(path)  # noqa: PTH110
    is_path = looks_like_path(source) or exists or is_beside_others(source, path)
    return str(path) if is_path else source


def _given(values: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


def _validate(table: Mapping[str, Any], origin: str) -> Settings:
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        problems = "; ".join(_describe(problem) for problem in error.errors())
        raise SettingsError(origin + problems) from error


def _describe(problem: Mapping[str, Any]) -> str:
    place = problem["loc"]
    name = ".".join(map(str, place))
    if problem["type"] != "extra_forbidden":
        return f"{name}: {problem['msg'].removeprefix('Value error, ')}"
    if len(place) == 3 and isinstance(problem["input"], dict):
        return f'unknown key {name} (a name with a dot needs quotes: [models."{name[7:]}"])'
    table = (Settings, ServerSettings, ModelSettings, KvCache)[len(place) - 1]
    close = difflib.get_close_matches(place[-1], table.model_fields, n=1)
    return f"unknown key {name}" + (f" (did you mean {close[0]}?)" if close else "")
