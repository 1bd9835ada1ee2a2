"""`warmlm run`."""

import json
import logging
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warmlm.cli.completion import model_names
from warmlm.cli.flags import (
    LOADING_FLAGS,
    ROOM_FLAGS,
    SERVING_FLAGS,
    flag_for,
    given,
    typed,
    with_flags,
)
from warmlm.cli.offer import offer_model
from warmlm.cli.one_model import model_of_run
from warmlm.cli.running_server import RunningServer, find_servers, is_named
from warmlm.cli.served_model import add_served, find_served
from warmlm.cli.terminal import Host, Port, UrlOption, confirm_downloads, has_terminal
from warmlm.errors import SettingsError, SourceError

if TYPE_CHECKING:
    from warmlm.cli.talk import Ask

_PIPE_SECONDS = 2
_FOR_THE_MODEL = {*LOADING_FLAGS, *SERVING_FLAGS, "set"}

_log = logging.getLogger(__name__)


@with_flags(LOADING_FLAGS, SERVING_FLAGS, ROOM_FLAGS)
def run(
    call: typer.Context,
    source: Annotated[
        str | None,
        typer.Argument(
            help="A model's source, or its name. Default: the best for this machine is offered.",
            autocompletion=model_names,
        ),
    ] = None,
    prompt: Annotated[
        str | None, typer.Argument(help="Piped input follows it. With neither, a chat begins.")
    ] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A picture. Repeatable.")
    ] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    repetition_penalty: float | None = None,
    seed: int | None = None,
    max_tokens: int | None = None,
    stop: Annotated[list[str] | None, typer.Option(help="A stop string. Repeatable.")] = None,
    adapter: Annotated[
        str | None, typer.Option(help="An adapter: [NAME=]SOURCE, or its name.")
    ] = None,
    set: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A model's setting. Repeatable.")
    ] = None,
    schema: Annotated[str | None, typer.Option(help="A JSON Schema, or its file.")] = None,
    tools: Annotated[str | None, typer.Option(help="A JSON list of tools, or its file.")] = None,
    think: Annotated[bool | None, typer.Option(help="Default: as the model likes.")] = None,
    show_thinking: Annotated[
        bool, typer.Option("--show-thinking/--hide-thinking", help="On standard error.")
    ] = True,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, with no template.")
    ] = False,
    stats: Annotated[bool, typer.Option("--stats", help="Print counts and speeds.")] = False,
    config: Annotated[Path | None, typer.Option(help="Take the model from this file.")] = None,
    url: UrlOption = None,
    host: Host = None,
    port: Port = None,
    local: Annotated[
        bool, typer.Option("--local", help="Load the model here, even if a server is running.")
    ] = False,
    **flags: Any,
) -> None:
    """Get one answer from a model, or chat with it. A running server is used, if there is one."""
    from warmlm.api.openai.chat_completions.request import ChatRequest
    from warmlm.cli.talk import Talk, ask_server, read_picture

    _refuse_clashes(call)
    for_chat = _stated(
        response_format=schema
        and {"type": "json_schema", "json_schema": {"schema": _json(schema)}},
        tools=tools and _tools(tools),
        enable_thinking=think,
    )
    if raw and (for_chat or system or image):
        raise SettingsError(
            "--raw has no template, and so no --system, --schema, --tools, --think or --image"
        )
    options = for_chat | _stated(
        adapter=adapter,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        seed=seed,
        max_tokens=max_tokens,
        stop=stop or None,
    )
    ChatRequest.parse(json.dumps(options | {"messages": [{"role": "assistant"}]}).encode())
    pictures = [read_picture(file) for file in image or ()]
    source = source or ("default" if config or is_named(call) else offer_model())
    text = _with_piped_input(prompt)
    if served := None if local else _server_for(call, source, adapter, config):
        asking = ask_server(served[0], options | {"model": served[1]})
    else:
        # These variables are there for the server's sake.
        serving = {key: flags[key] for key in typed(call) & SERVING_FLAGS.keys()}
        model = model_of_run(source, adapter, given(flags, LOADING_FLAGS) | serving, set or ())
        asking = _ask_own_pool(model, config, given(flags, ROOM_FLAGS), options)
    with asking as ask:
        talk = Talk(ask, system, raw=raw, shows_thinking=show_thinking, shows_stats=stats)
        talk.pictures = pictures
        if text is None:
            talk.converse()
        else:
            reply = talk.answer(text)
            if reply.finish_reason == "cancelled":
                raise typer.Exit(130)
            if schema and reply.finish_reason == "length":
                raise typer.Exit(1)


def _refuse_clashes(call: typer.Context) -> None:
    """Of the command line alone. A variable may be there for the server's sake."""
    for_loading = sorted(typed(call) & _FOR_THE_MODEL)
    for_here = [*for_loading, *sorted(typed(call) & {*ROOM_FLAGS, "config", "local"})]
    if is_named(call) and for_here:
        raise SettingsError(f"{flag_for(for_here[0])} does not go with --url, --host or --port")
    if call.params["config"] and for_loading:
        raise SettingsError(f"{flag_for(for_loading[0])} does not go with --config")


def _server_for(
    call: typer.Context, source: str, adapter: str | None, config: Path | None
) -> tuple[RunningServer, str] | None:
    """One that runs the model as the command line asks, and the model's name there."""
    from warmlm.settings import expand_home
    from warmlm.store.source import parse_source

    servers = find_servers(call)
    if config:
        file = str(expand_home(config).resolve())
        servers = [server for server in servers if server.record and server.record.config == file]
    found = find_served(servers, source) if servers else None
    if is_named(call):
        return found or (servers[0], add_served(servers[0], source) or source)
    asked = {key: call.params[key] for key in sorted(typed(call) & {*_FOR_THE_MODEL, *ROOM_FLAGS})}
    if found is None:
        is_plain = servers and not (asked or adapter or config)
        name = add_served(servers[0], source) if is_plain else None
        return (servers[0], name) if name else None
    server, status = found[0], found[0].member(found[1])
    lacking = [key for key, value in asked.items() if status.get(key) != value]
    if adapter and all(each["name"] != adapter for each in status["adapters"]):
        lacking.append("adapter")
    if not lacking:
        return found
    fault = f"{server.url} has {source}, but not with this {flag_for(lacking[0])}"
    try:
        if not config:
            parse_source(source)
    except SourceError as error:
        raise SettingsError(
            f"{fault}. To load it here, give its source: {status['source']}"
        ) from error
    advice = "; `warmlm stop` frees the server's copy" if status["state"] == "ready" else ""
    _log.info("%s, so it is loaded here%s", fault, advice)
    return None


@contextmanager
def _ask_own_pool(
    model: dict[str, Any], config: Path | None, room: dict[str, Any], options: dict[str, Any]
) -> "Iterator[Ask]":
    from warmlm import Pool
    from warmlm.store.source import parse_source

    if config:
        options = options | {"model": model["source"]}
    else:
        if "adapter" in options:
            options = options | {"adapter": next(iter(model["adapters"]))}
        confirm_downloads([parse_source(model["source"])])
    with (
        _failures_told_once(),
        Pool({} if config else {model["source"]: model}, config=config, **room) as pool,
    ):
        name = model["source"].partition("+")[0] if config else "default"
        # Among several models, the request tells which one `default` is.
        if model.get("preload", True) and not (config and name == "default"):
            pool.load(name)
        yield (
            lambda said: (
                pool.complete(said, **options)
                if isinstance(said, str)
                else pool.stream(said, **options)
            )
        )


@contextmanager
def _failures_told_once() -> Iterator[None]:
    """The pool logs a model's failure and also raises it, and what is raised gets printed."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR or bool(record.exc_info)

    (logger := logging.getLogger("warmlm.pool.instance")).addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)


def _with_piped_input(prompt: str | None) -> str | None:
    # An argument that is not UTF-8 has lone surrogates.
    prompt = prompt and prompt.encode(errors="replace").decode()
    if has_terminal():
        return prompt
    if prompt and sys.stdin and not select.select([sys.stdin], [], [], _PIPE_SECONDS)[0]:
        _log.info("waiting for piped input; if there is none, add </dev/null")
    piped = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if sys.stdin else ""
    if not (text := "\n\n".join(filter(None, [prompt, piped]))):
        raise SettingsError("there is no prompt, and no terminal to chat at")
    return text


def _json(text: str) -> Any:
    from warmlm.settings import expand_home

    is_inline = text.lstrip().startswith(("{", "["))
    try:
        return json.loads(text if is_inline else expand_home(text).read_bytes())
    except OSError as error:
        raise SettingsError(f"cannot read {text}: {error.strerror}") from error
    except ValueError as error:
        raise SettingsError(f"{text} is not valid JSON: {error}") from error


def _tools(text: str) -> list[Any]:
    """In chat's form, or just each function."""
    tools = _json(text)
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise SettingsError(f"{text} is not a list of tools")
    if any("input_schema" in tool for tool in tools):
        raise SettingsError(f"{text}: call a tool's schema parameters, not input_schema")
    return [tool if "function" in tool else {"function": tool} for tool in tools]


def _stated(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
