"""The flags that stand for settings, in tables that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

Command = TypeVar("Command", bound=Callable[..., None])
# A setting's key, to the annotation from which typer makes its flag.
Flags = Mapping[str, Any]


def _table(**rows: tuple[Any, str] | tuple[Any, str, str]) -> Flags:
    """A row is a type, a line of help, and the flag if that is not the key."""
    return {
        key: Annotated[
            kind | None,
            typer.Option(*flag, envvar=f"WARMLM_{key.upper()}", help=text, show_default=False),
        ]
        for key, (kind, text, *flag) in rows.items()
    }


SERVER_FLAGS = _table(
    host=(str, "Default: 127.0.0.1."),
    port=(int, "Default: 8081."),
    api_key=(str, "Clients must send it. Prefer the variable."),
    allowed_origins=(list[str], "A web page that may call. Repeatable.", "--allowed-origin"),
    allowed_hosts=(list[str], "Another name of this machine. Repeatable.", "--allowed-host"),
    discover=(bool, "Serve all that `ls` finds. Default: if none is named."),
    allow_changes=(bool, "Clients may pull and delete. Default: on loopback."),
    picture_hosts=(list[str], "A host to fetch pictures from. Repeatable.", "--picture-host"),
    adapter_folders=(list[Path], "Clients may register adapters from here.", "--adapter-folder"),
)
ROOM_FLAGS = _table(
    memory_budget=(str, "Such as 12GB. Default: from the machine."),
    prefix_cache_disk=(str, "Disk for prompts, or 0. Default: 10GB."),
)
LOADING_FLAGS = _table(
    engine=(str, "auto (default), llamacpp or mlx."),
    format=(str, "The family of tool calls."),
    context=(int, "The longest request, in tokens."),
    parallel=(int, "Replies made at once. Default: 8, or fewer to keep the context."),
    kv_tokens=(int, "The KV capacity that they share."),
    idle_sequences=(int, "Cached prompts that stay in it. Default: up to 24."),
    quantize=(str, "none, q8, q4 or fp8."),
    kv_cache=(str, "f16 (default), q8, q4, turbo3.5 or turbo2.5."),
    threads=(int, "CPU threads for llama.cpp."),
    batch_tokens=(int, "The most tokens in one pass."),
    flash_attention=(bool, "For llama.cpp."),
    device=(str, "auto (default), cpu, gpu, or such as CUDA0."),
    gpu_layers=(int, "For llama.cpp. Default: all."),
    mmap=(bool, "Map the weights, for llama.cpp."),
    mlock=(bool, "Keep the weights from being swapped."),
    experts=(str, "A mixture's: device (default), host or disk."),
    expert_cache=(str, "Memory for experts on disk, for MLX. Default: what is left."),
    rpc=(list[str], "An RPC server, as host:port. Repeatable."),
    draft=(str, "A smaller model or a trained drafter, or mtp."),
    draft_tokens=(int, "A fixed depth of drafts, or 0 for none."),
    projector=(str, "For pictures: a source, or none. Default: the model's."),
    picture_tokens=(int, "The most tokens that a picture becomes."),
    prefix_cache_ram=(str, "Memory for evicted prompts."),
    fuse=(bool, "Bake the only adapter in."),
    stall_timeout=(str, "The longest step. Default: 5m."),
)
SERVING_FLAGS = _table(
    queue=(int, "Requests that may wait. Default: 128."),
    default_adapter=(str, "For requests that name none."),
    truncate=(bool, "Cut an input that is too long to embed or rerank."),
    idle_timeout=(str, "Unload after this long unused, such as 10m."),
    preload=(bool, "Load at the start (default), or on first use."),
)


def with_flags(*tables: Flags) -> Callable[[Command], Command]:
    """Gives a command the tables' flags, which arrive as its keyword arguments."""

    def extend(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        added = (
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for table in tables
            for key, kind in table.items()
        )
        named = (each for each in own if each.kind is not each.VAR_KEYWORD)
        vars(command)["__signature__"] = inspect.Signature([*named, *added])
        return command

    return extend


def given(values: Mapping[str, Any], *tables: Flags) -> dict[str, Any]:
    keys = (key for table in tables for key in table)
    return {key: values[key] for key in keys if values.get(key) not in (None, [], ())}


def typed(call: typer.Context) -> set[str]:
    """The parameters that are on the command line, as opposed to in a variable."""
    sources = {key: call.get_parameter_source(key) for key in call.params}
    return {key for key, source in sources.items() if source and source.name == "COMMANDLINE"}


def flag_for(key: str) -> str:
    return "--" + key.replace("_", "-")
