"""`warmlm tune`."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warmlm.cli.terminal import AsJson, print_json
from warmlm.errors import SettingsError
from warmlm.units import size_text

if TYPE_CHECKING:
    from warmlm.tuning.tune import TunedModel

_UNTOUCHED = (
    "No model was downloaded, and no server was started.",
    "No system setting, such as a limit on GPU memory, was changed.",
    "Other engines, their models and your clients' settings are as they were.",
)


def tune(
    source: Annotated[str | None, typer.Argument(help="A model. Default: one is chosen.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="The file to write. Default: tuned.toml in WARMLM_HOME.")
    ] = None,
    parallel: Annotated[
        int | None, typer.Option(min=1, max=128, help="Replies at once. Default: from the machine.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it differs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Choose an engine, a model and settings for this machine, and write them to a file."""
    from warmlm.settings import expand_home, home
    from warmlm.store.preview import preview
    from warmlm.store.source import parse_source
    from warmlm.tuning import config_text, doctor
    from warmlm.tuning import tune as choosing
    from warmlm.tuning.encoder import tune_encoder
    from warmlm.tuning.offered_drafts import offered_drafts

    given = (source, preview(parse_source(source))) if source else None
    audit = doctor.audit()
    file = expand_home(output or home() / "tuned.toml").absolute()
    storage = {"config": file, "downloads": audit.downloads.path, "home": audit.home.path}
    commands = {
        "start": f"warmlm serve --config {shlex.quote(str(file))}",
        "test": "warmlm smoke",
        "stop": "Ctrl-C, or kill with the server's process id",
    }
    notes = {"storage": storage, "commands": commands, "untouched": _UNTOUCHED}
    if given and given[1].card.pooling:
        if parallel:
            raise SettingsError("--parallel is for a chat model; an encoder fills each pass")
        encoder = tune_encoder(audit, *given)
        _write(file, config_text.encoder_config_text(encoder).encode(), force=force)
        if as_json:
            print_json(asdict(encoder) | notes)
            return
        memory = size_text(encoder.memory_bytes)
        facts = {encoder.use: f"{source}: {memory}, inputs cut at {encoder.context} tokens"}
        title = f"Engine: {encoder.engine} on {encoder.device}"
        _show({title: facts, "Storage": storage, "Commands": commands})
        return

    tuning = choosing.tune(audit, given, parallel)
    if given:
        tuning = replace(tuning, drafts=offered_drafts(parse_source(given[0]), given[1].card))
    _write(file, config_text.config_text(tuning).encode(), force=force)
    if as_json:
        print_json(asdict(tuning) | notes)
        return
    profiles = {
        "chat": _describe(tuning.chat),
        "quality": _describe(tuning.quality),
        "why": tuning.why,
    }
    sections = {
        f"Engine: {tuning.engine} on {tuning.device}": tuning.engines,
        f"Models, within {size_text(tuning.budget_bytes)}": profiles,
        **({"Drafts to try, in the file": tuning.drafts} if tuning.drafts else {}),
        "Storage": storage,
        "Commands": commands,
    }
    _show(sections)
    print("Risks", *(f"  {risk}" for risk in tuning.risks), "", sep="\n")
    print("Not touched", *(f"  {line}" for line in _UNTOUCHED), sep="\n")


def _show(sections: Mapping[str, Mapping[Any, object]]) -> None:
    for title, facts in sections.items():
        width = max(map(len, facts))
        print(title, *(f"  {key:{width}}  {value}" for key, value in facts.items()), "", sep="\n")


def _describe(profile: "TunedModel") -> str:
    quantized = f" at {profile.quantization}" if profile.quantize else ""
    return (
        f"{profile.source}{quantized}: {size_text(profile.memory_bytes)}, context "
        f"{profile.context}, {profile.parallel} at once, {profile.kv_cache} KV"
    )


def _write(file: Path, text: bytes, *, force: bool) -> None:
    try:
        if file.exists() and file.read_bytes() != text and not force:
            raise SettingsError(f"{file} exists and differs; add --force, or give another --output")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text)
    except OSError as error:
        raise SettingsError(f"cannot write {file}: {error.strerror}") from error
