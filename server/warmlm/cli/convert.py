"""`warmlm convert`."""

import signal
from pathlib import Path
from typing import Annotated, Literal

import typer

from warmlm.cli.terminal import confirm_downloads


def convert(
    source: Annotated[str, typer.Argument(help="A checkpoint, a GGUF file or an adapter.")],
    output: Annotated[Path, typer.Argument(help="The .gguf file or the folder to make.")],
    to: Annotated[
        Literal["gguf", "mlx", "peft"] | None,
        typer.Option(help="Default: gguf if OUTPUT ends in .gguf, else mlx. peft is for adapters."),
    ] = None,
    quantize: Annotated[
        Literal["none", "q8", "q4", "fp8"] | None,
        typer.Option(help="For a checkpoint. Default: q8."),
    ] = None,
    adapter: Annotated[str | None, typer.Option(help="An adapter to merge into the model.")] = None,
    base: Annotated[
        str | None, typer.Option(help="An adapter's model. Default: the one that it names.")
    ] = None,
) -> None:
    """Write a model as GGUF or for MLX, or an adapter in another format."""
    from warmlm.pool.conversion import Conversion
    from warmlm.settings import expand_home

    target = expand_home(output).absolute()
    format = to or ("gguf" if target.suffix.lower() == ".gguf" else "mlx")
    # Being stopped, or losing the terminal, clears up as Ctrl-C does.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    conversion = Conversion(target, format, before_download=lambda s: confirm_downloads([s]))
    conversion.run(source, quantize=quantize, adapter=adapter, base=base)
    print(target)
