"""`warmlm bench`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from warmlm.cli.terminal import print_table
from warmlm.errors import SettingsError
from warmlm.tuning.workloads import USUAL, WORKLOADS, Body

_BAR_CELLS = 20


def _each(text: str) -> Any:
    return typer.Option(help=f"{text} Once for all servers, or once for each.")


def bench(
    urls: Annotated[
        list[str],
        typer.Argument(metavar="URL...", help="OpenAI-compatible servers. Ratios are to the last."),
    ],
    model: Annotated[list[str] | None, _each("Default: the server's first model.")] = None,
    workload: Annotated[
        list[str] | None,
        typer.Option(help=f"Any of {', '.join(WORKLOADS)}. Default: {', '.join(USUAL)}."),
    ] = None,
    pairs: Annotated[int, typer.Option(min=1, help="Timed rounds on each server.")] = 5,
    restart: Annotated[list[str] | None, _each("A command that restarts the server.")] = None,
    adapters: Annotated[
        list[str] | None, _each("A JSON list of the request fields that choose each adapter.")
    ] = None,
    label: Annotated[list[str] | None, _each("A name to show in place of the URL.")] = None,
    chart: Annotated[Path | None, typer.Option(help="An SVG file to draw the results in.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every round.")] = False,
) -> None:
    """Measure servers side by side, taking turns, and report ratios with their spread."""
    from warmlm.tuning.benchmark import compare
    from warmlm.tuning.chart import draw, speed_text
    from warmlm.tuning.target import Target

    def for_each(flag: str, values: list[str] | None) -> list[str | None]:
        if values and len(values) not in (1, len(urls)):
            raise SettingsError(f"give --{flag} once, or once for each URL")
        return [values[place % len(values)] if values else None for place in range(len(urls))]

    names = list(dict.fromkeys(workload or USUAL))
    if unknown := [name for name in names if name not in WORKLOADS]:
        raise SettingsError(f"there is no workload {unknown[0]!r}; use {', '.join(WORKLOADS)}")
    if not restart and any(WORKLOADS[name].restarts for name in names):
        raise SettingsError("the workload restart needs --restart COMMAND")
    if chart and not chart.parent.is_dir():
        raise SettingsError(f"there is no folder {chart.parent} for the chart")
    fields = map(_adapter_fields, for_each("adapters", adapters))
    targets = list(
        map(Target, urls, for_each("model", model), for_each("restart", restart), fields)
    )
    labels = [own or url for own, url in zip(for_each("label", label), urls, strict=True)]
    results = compare(targets, names, pairs)

    if as_json:
        print(json.dumps({"results": [asdict(result) for result in results]}, indent=2))
    else:
        rows = []
        for place, result in enumerate(results):
            fastest = max(r.speed.median for r in results if r.workload == result.workload)
            bar = "#" * round(_BAR_CELLS * result.speed.median / fastest)
            spread = result.ratio
            ratio = spread and f"{spread.median:.2f} ({spread.low:.2f} to {spread.high:.2f})"
            cells = (speed_text(result), ratio, f"{result.silence_seconds:.2f} s", bar)
            rows.append((result.workload, labels[place % len(urls)], *cells))
        print_table(("WORKLOAD", "SERVER", "SPEED", "RATIO", "SILENCE", ""), rows)
    if chart:
        try:
            chart.write_text(draw(results, labels), encoding="utf-8")
        except OSError as error:
            raise SettingsError(f"cannot write {chart}: {error.strerror}") from error


def _adapter_fields(text: str | None) -> tuple[Body, ...]:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(tuple[Body, ...]).validate_json(text or "[]")
    except ValidationError as error:
        raise SettingsError('--adapters takes a list such as [{"model": "a"}, ...]') from error
