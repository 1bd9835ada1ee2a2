"""What the command line says of one model: `NAME=SOURCE`, and `--set NAME.KEY=VALUE`."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from warmlm.errors import SettingsError

# A name may have dots of its own.
_TARGET = re.compile(r"(.+)\.(adapters|kv[-_]cache)\.(.+)|(.+)\.([\w-]+)")
_LISTS = ("aliases", "rpc")


def named_sources(arguments: Iterable[str]) -> dict[str, str]:
    """Each name's source. One that is given no name has itself."""
    sources: dict[str, str] = {}
    for text in arguments:
        name, sign, source = text.partition("=")
        is_whole = "://" in name or os.path.lexists(os.path.expanduser(text))  # noqa: PTH111
        if is_whole or not sign:
            name = source = text
        elif not (name and source):
            raise SettingsError(f"{text} needs a name and a source, as in chat=org/name")
        if sources.setdefault(name, source) != source:
            raise SettingsError(f"the name {name} is given to two models")
    return sources


def own_settings(flags: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Each name's table of settings, as the configuration file would have it."""
    tables: dict[str, dict[str, Any]] = {}
    for flag in flags:
        target, sign, value = flag.partition("=")
        if not (sign and (parts := _TARGET.fullmatch(target))):
            raise SettingsError(f"--set {flag}: write NAME.KEY=VALUE, as in chat.context=4096")
        name, key, *inner = filter(None, parts.groups())
        table, key = tables.setdefault(name, {}), key.replace("-", "_")
        if inner and isinstance(nested := table.setdefault(key, {}), dict):
            is_number = key == "kv_cache" and value.isdecimal()
            nested[inner[0] if key == "adapters" else inner[0].replace("-", "_")] = (
                int(value) if is_number else value
            )
        elif inner or key == "adapters":
            raise SettingsError(f"--set {flag}: write {name}.{key}.PART=VALUE throughout")
        elif key in _LISTS:
            table.setdefault(key, []).extend(filter(None, map(str.strip, value.split(","))))
        else:
            table[key] = value
    return tables


def named_adapters(flags: Iterable[str]) -> dict[str, str]:
    adapters: dict[str, str] = {}
    for flag in flags:
        name, _, source = flag.partition("=")
        if not source:
            raise SettingsError(f"--adapter {flag} needs a name, as in --adapter sql={flag}")
        if adapters.setdefault(name, source) != source:
            raise SettingsError(f"--adapter {name} is given twice")
    return adapters


def model_of_run(
    source: str, adapter: str | None, flags: Mapping[str, Any], settings: Iterable[str]
) -> dict[str, Any]:
    """Its table of settings. As there is one model, neither it nor its adapter needs a name."""
    adapters = named_sources([adapter] if adapter else [])
    adapters = {"adapter" if name == own else name: own for name, own in adapters.items()}
    unnamed = (each.removeprefix(f"{source}.").removeprefix("default.") for each in settings)
    own = own_settings(f"default.{each}" for each in unnamed)
    if others := own.keys() - {"default"}:
        raise SettingsError(f"--set: there is no model {min(others).removeprefix('default.')!r}")
    table = {"source": source, "parallel": 1, **flags, **own.get("default", {})}
    return table | {"adapters": adapters | table.get("adapters", {})}
