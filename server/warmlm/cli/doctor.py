"""`warmlm doctor`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from warmlm.cli.terminal import AsJson, print_facts, print_json
from warmlm.units import size_text

if TYPE_CHECKING:
    from warmlm.tuning.doctor import Audit


def doctor(as_json: AsJson = False) -> None:
    """Describe this machine, its engines and its models, and say what is wrong."""
    from warmlm.tuning.doctor import audit

    found = audit()
    if as_json:
        report = asdict(found)
        print_json(report.pop("hardware") | report | {"problems": [*map(asdict, found.problems)]})
        return
    print_facts(_facts(found))
    print()
    for problem in found.problems:
        print(problem.text + (f"\n  {problem.fix}" if problem.fix else ""))
    if not found.problems:
        print("No problems found. `warmlm tune` chooses a model and settings for this machine.")


def _facts(found: "Audit") -> list[tuple[str, object]]:
    from warmlm.store.judgement import described_engines

    hardware, later = found.hardware, "; it comes when a model needs it, or by `warmlm install`"
    kind = {True: "laptop", False: "not a laptop", None: "not visible"}[hardware.laptop]
    accelerators = [
        f"{each.kind}: {each.name}"
        + (f", {size_text(each.memory_bytes)}" if each.memory_bytes else "")
        for each in hardware.accelerators
    ]
    models = [model for model in found.models if model.kind == "model"]
    size = size_text(sum(model.size_bytes or 0 for model in models))
    return [
        ("System", f"{hardware.system}, {hardware.architecture}"),
        ("Processor", f"{hardware.processor}, {hardware.cores} cores"),
        ("Memory", size_text(hardware.memory_bytes)),
        *(("Accelerator", each) for each in accelerators or ["none found"]),
        ("Form", f"fanless {kind}" if hardware.fanless else kind),
        *(
            (name, f"{folder.path}, {size_text(folder.free_bytes)} free")
            for name, folder in (("Home", found.home), ("Downloads", found.downloads))
        ),
        *(
            (
                name,
                f"{each.version} on {each.device or 'nothing'}"
                if each.version
                else f"not installed{later if described_engines()[name].installer else ''}",
            )
            for name, each in found.engines.items()
        ),
        ("Other engines", ", ".join(found.other_engines) or "none found"),
        ("Models on disk", f"{len(models)}, {size}; `warmlm ls` lists them" if models else "none"),
    ]
