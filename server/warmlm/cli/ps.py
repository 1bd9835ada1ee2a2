"""`warmlm ps`."""

import json
from typing import Any

import typer

from warmlm.cli.running_server import choose_server
from warmlm.cli.terminal import AsJson, Host, Port, UrlArgument, print_json, print_table
from warmlm.units import size_text

_HEADER = "NAME STATE ENGINE DEVICE QUANT MEMORY LOAD LOADS RUNNING QUEUED CACHE-HITS ADAPTERS"


def ps(
    call: typer.Context,
    url: UrlArgument = None,
    host: Host = None,
    port: Port = None,
    as_json: AsJson = False,
) -> None:
    """Show the models of a running server."""
    with choose_server(call).call("GET", "/admin/models") as reply:
        pool = json.loads(reply.read())
        rows = [_row(model) for model in pool["models"]]
    if as_json:
        print_json(pool)
        return
    print_table(_HEADER.split(), rows)
    print()
    for kind, memory in pool["memory"].items():
        used, budget = size_text(memory["used_bytes"]), size_text(memory["budget_bytes"])
        print(f"{kind} memory: {used} of {budget}")
    for model in pool["models"]:
        if model["error"]:
            print(f"{model['name']}: {model['error']}")
        for wait in () if model.get("base") else model.get("waits", ()):
            print(f"{model['name']}: {wait['what']} ({wait['seconds']} s)")


def _row(model: dict[str, Any]) -> list[object]:
    if base := model.get("base"):
        # Its figures are its base's, and would seem to count twice.
        return [model["name"], f"see {base}", *[None] * (len(_HEADER.split()) - 2)]
    return [
        model["name"],
        model["state"] + (", pinned" if model["pinned"] else ""),
        *(model[key] for key in ("engine", "device", "quantization")),
        size_text(model["memory_bytes"]) if model["memory_bytes"] else None,
        f"{model['load_seconds']:.1f} s" if model["load_count"] else None,
        *(model[key] for key in ("load_count", "running", "queued")),
        f"{model['cache_hits']}/{model['replies']}",
        ",".join(adapter["name"] for adapter in model["adapters"]) or None,
    ]
