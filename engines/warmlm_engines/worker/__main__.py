"""The first command decides what kind of worker this is."""

import logging
import os
import sys
import threading
from typing import NoReturn

from warmlm_engines.protocol import (
    Device,
    ExportAdapter,
    Exported,
    ExportModel,
    ModelSpec,
    OneOff,
    Probe,
    Profile,
    Timings,
)
from warmlm_engines.worker.encoder import EncoderWorker
from warmlm_engines.worker.file_limit import keep_file_limit
from warmlm_engines.worker.generator import GeneratorWorker
from warmlm_engines.worker.pipe import Pipe
from warmlm_engines.worker.profiling import profile
from warmlm_engines.worker.startup import observe_loading, start_engine

# After each native call, a step waits this long for a thread that is taking in a large job.
_SWITCH_SECONDS = 0.0005


def _run(command: OneOff) -> Device | Timings | Exported:
    match command:
        case Probe(engine, device, servers):
            return start_engine(engine, servers).device(device)
        case Profile(spec):
            return profile(start_engine(spec.engine, spec.placement.rpc), command)
        case ExportModel(engine):
            start_engine(engine).export(command)
        case ExportAdapter():
            from warmlm_engines.lora.export import export_adapter

            export_adapter(command)
    return Exported()


def main() -> NoReturn:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("warmlm_engines").setLevel(logging.INFO)
    keep_file_limit()
    sys.setswitchinterval(_SWITCH_SECONDS)
    pipe = Pipe()
    with pipe.reporting_failure():
        order = pipe.receive()
        if isinstance(order, ModelSpec | Profile):
            observe_loading(pipe, order if isinstance(order, ModelSpec) else order.spec)
        if isinstance(order, ModelSpec):
            (EncoderWorker if order.recipe.pooling else GeneratorWorker)(pipe, order).serve()
        # Nothing more will come, but this ends the process if the pipe closes.
        threading.Thread(target=pipe.receive).start()
        pipe.send(_run(order))
    os._exit(0)


if __name__ == "__main__":
    main()
