"""The public surface, read from the code and from a running server.

It is a section's title, to a name, to that name's parts. A name that ends in `()` has parameters,
whose order counts; any other has a set of flags, values, labels or attributes.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin, is_typeddict
from unittest.mock import patch

import typer
from prometheus_client.parser import text_string_to_metric_families

import warmlm
import warmlm.cli
from warmlm import settings

PLUG_IN_MODULES = (
    *("backend", "protocol", "sampling", "tokenizer", "json_tokenizer", "picking", "weights"),
    *("encoding", "clock", "lora", "descriptor", "memory_model"),
)
_UNDESCRIBED_ROUTES = ("/", "/openapi.json")


def read_surface(http, modules=PLUG_IN_MODULES):
    """`http` is a client of a server that has answered a request."""
    commands = _commands()
    surface = {
        "Commands": {name: _flags(command) for name, command in commands.items()},
        "Settings": _settings(),
        "Variables": {"variables": _variables(commands)},
        "Routes": _routes(http),
        "Metrics": _metrics(http),
        "`warmlm`": _entries(warmlm, warmlm.__all__),
    }
    for name in modules:
        module = import_module(f"warmlm_engines.{name}")
        surface[f"`{module.__name__}`"] = _entries(module, _own_names(module))
    return surface


def render(section):
    lines = []
    for name, parts in section.items():
        if name.endswith("()"):
            line = f"{name[:-1]}{', '.join(parts)})"
        else:
            line = f"{name}: {' '.join(parts)}" if parts else name
        lines += textwrap.wrap(
            line, 100, subsequent_indent="    ", break_on_hyphens=False, break_long_words=False
        )
    return "\n".join(lines)


def _commands():
    with patch.object(typer.Typer, "__call__", autospec=True) as call, patch("warmlm.cli.logging"):
        warmlm.cli.main()
    found = {}
    for name, command in typer.main.get_command(call.call_args.args[0]).commands.items():
        below = getattr(command, "commands", {"": command})
        found |= {f"{name} {verb}".strip(): each for verb, each in below.items()}
    return found


def _flags(command):
    spellings = (each for param in command.params for each in (*param.opts, *param.secondary_opts))
    return [each if each.startswith("-") else each.upper() for each in spellings]


def _variables(commands):
    of_flags = {param.envvar for command in commands.values() for param in command.params}
    source = "".join(file.read_text() for file in Path(warmlm.__file__).parent.rglob("*.py"))
    return sorted(of_flags - {None} | set(re.findall(r'"(WARMLM_[A-Z_]+)"', source)))


def _settings():
    tables = {
        "server": settings.ServerSettings,
        "models.NAME": settings.ModelSettings,
        "models.NAME.kv_cache": settings.KvCache,
    }
    found = {}
    for title, table in tables.items():
        found[f"[{title}]"] = list(table.model_fields)
        choices = {key: _choices(field.annotation) for key, field in table.model_fields.items()}
        found |= {f"{title}.{key}": values for key, values in choices.items() if values}
    return found


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _routes(http):
    routes = {path: ["GET"] for path in _UNDESCRIBED_ROUTES if http.get(path).is_success}
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        routes[path] = sorted(map(str.upper, operations))
    return dict(sorted(routes.items()))


def _metrics(http):
    found = {}
    for family in text_string_to_metric_families(http.get("/metrics").text):
        if family.name.startswith("warmlm_"):
            name = family.name + "_total" * (family.type == "counter")
            labels = {label for sample in family.samples for label in sample.labels} - {"le"}
            found[f"{name} ({family.type})"] = sorted(labels)
    return dict(sorted(found.items()))


def _own_names(module):
    """Those that it defines, and those that it exports on purpose."""
    names = []
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            names += [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            names += _own_names(import_module(node.module))
    names += getattr(module, "__all__", [])
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def _entries(module, names):
    found = {}
    for name in names:
        value = getattr(module, name)
        home = getattr(value, "__module__", "")
        if inspect.isclass(value) and home.startswith("warmlm"):
            found |= _class(name, value)
        elif inspect.isfunction(value):
            found[f"{name}()"] = _parameters(value)
        else:
            found[name] = _choices(value) if get_origin(value) is Literal else []
    return found


def _class(name, kind):
    if is_typeddict(kind):
        return {name: list(kind.__annotations__)}
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("warmlm")]
    members = {key: None for base in ours for key in (*inspect.get_annotations(base), *vars(base))}
    members = {key: getattr(kind, key, None) for key in members if not key.startswith("_")}
    found, given = {}, []
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    is_protocol = getattr(kind, "_is_protocol", False)
    # Of the Python API's classes, a program makes only a pool.
    is_made = kind.__module__.startswith("warmlm_engines") or name == "Pool"
    if is_made and not is_protocol and (is_record or inspect.isfunction(kind.__init__)):
        found[f"{name}()"], given = _parameters(kind), inspect.signature(kind).parameters
    methods = {key: each for key, each in members.items() if callable(each)}
    methods = {key: each for key, each in methods.items() if not inspect.isclass(each)}
    attributes = [key for key in members if key not in methods and key not in given]
    if is_protocol:
        found[f"{name} (protocol)"] = list(members)
    elif issubclass(kind, Exception):
        found[name] = [base.__name__ for base in kind.__mro__[1:] if issubclass(base, Exception)]
    elif attributes or not found:
        found[name] = attributes
    # A protocol's parents have entries of their own.
    own = vars(kind) if is_protocol else methods
    return found | {f"{name}.{key}()": _parameters(methods[key]) for key in methods if key in own}


def _parameters(function):
    parts = []
    for name, each in inspect.signature(function).parameters.items():
        if each.kind == each.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        parts.append(
            stars + name + ("" if each.default is each.empty else f"={_text(each.default)}")
        )
    return parts[parts[:1] == ["self"] :]


def _text(default):
    is_plain = dataclasses.is_dataclass(default) and default == type(default)()
    return f"{type(default).__name__}()" if is_plain else repr(default)
