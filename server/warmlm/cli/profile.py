"""`warmlm profile`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from warmlm.cli.terminal import AsJson, as_for_serve, confirm_downloads, print_json, print_table

if TYPE_CHECKING:
    from warmlm.tuning.profile import Breakdown


def profile(
    source: Annotated[str, typer.Argument(help="A model.")],
    tokens: Annotated[int, typer.Option(min=32, max=16_384, help="The prompt's length.")] = 128,
    engine: Annotated[str | None, as_for_serve("engine")] = None,
    quantize: Annotated[str | None, as_for_serve("quantize")] = None,
    kv_cache: Annotated[str | None, as_for_serve("kv_cache")] = None,
    experts: Annotated[str | None, as_for_serve("experts")] = None,
    device: Annotated[str | None, as_for_serve("device")] = None,
    gpu_layers: Annotated[int | None, as_for_serve("gpu_layers")] = None,
    threads: Annotated[int | None, as_for_serve("threads")] = None,
    memory_budget: Annotated[str | None, as_for_serve("memory_budget")] = None,
    as_json: AsJson = False,
) -> None:
    """Time one prompt and one step after it, layer by layer."""
    from warmlm.settings import load_settings
    from warmlm.store.source import parse_source
    from warmlm.tuning import profile as profiling
    from warmlm_engines.protocol import PROFILED_STEPS

    chosen: dict[str, object] = {"engine": engine, "quantize": quantize, "kv_cache": kv_cache}
    chosen |= {"experts": experts, "device": device, "gpu_layers": gpu_layers, "threads": threads}
    chosen |= {"parallel": 1, "context": tokens + PROFILED_STEPS + 1, "batch_tokens": tokens}
    settings = load_settings(None, [source], {"memory_budget": memory_budget}, chosen)
    confirm_downloads([parse_source(source)])
    report = profiling.profile(settings.models[source], tokens, settings.server.memory_budget)
    if as_json:
        print_json(asdict(report))
        return
    print(f"{source}, {report.quantization}, on {report.engine} ({report.device})\n")
    phases = [dict(_rows(phase)) for phase in (report.prefill, report.decode)]
    rows = [(*key, *(phase.get(key) for phase in phases)) for key in phases[0] | phases[1]]
    print_table(("", "", f"PREFILL OF {tokens}", "ONE STEP"), rows)


def _rows(phase: "Breakdown") -> Iterator[tuple[tuple[str, str], str]]:
    def cell(seconds: float) -> str:
        return f"{seconds * 1000:9.2f} ms {seconds / phase.seconds:4.0%}"

    for layer in phase.layers:
        yield (f"layer {layer.index}", layer.kind), cell(layer.seconds)
    for title, parts in (
        ("kind", phase.kinds),
        ("section", phase.sections),
        ("outside", phase.outside),
    ):
        for name, seconds in parts.items():
            yield (title, name), cell(seconds)
    yield ("total", "forced"), cell(phase.seconds)
    yield ("total", "plain"), cell(phase.plain_seconds)
    yield ("slowest", "layers"), ", ".join(map(str, phase.slowest))
