"""`warmlm ps`."""

import json
from typing import Annotated, Any

import typer

from warmlm.cli.terminal import print_table
from warmlm.errors import WarmlmError
from warmlm.units import size_text

_HEADER = "NAME STATE ENGINE DEVICE QUANT MEMORY LOAD LOADS RUNNING QUEUED CACHE-HITS ADAPTERS"


def ps(
    url: Annotated[
        str | None, typer.Argument(help="The server. Default: from --host and --port.")
    ] = None,
    host: Annotated[str, typer.Option(envvar="WARMLM_HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="WARMLM_PORT")] = 8081,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the models of a running server."""
    import httpx2

    url = url or (f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
    try:
        reply = httpx2.get(f"{url}/admin/models", timeout=60, trust_env=False)
        pool = reply.raise_for_status().json()
        rows = [_row(model) for model in pool["models"]]
    except httpx2.TransportError as error:
        raise WarmlmError(f"no server answers at {url}: {error}") from error
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise WarmlmError(f"{url} is not a warmlm server") from error
    if as_json:
        print(json.dumps(pool, indent=2))
        return
    print_table(_HEADER.split(), rows)
    print()
    for kind, memory in pool["memory"].items():
        used, budget = size_text(memory["used_bytes"]), size_text(memory["budget_bytes"])
        print(f"{kind} memory: {used} of {budget}")
    for model in pool["models"]:
        if model["error"]:
            print(f"{model['name']}: {model['error']}")


def _row(model: dict[str, Any]) -> list[object]:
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
