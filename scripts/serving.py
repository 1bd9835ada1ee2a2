"""A server of a script's own, on a free loopback port."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil


@dataclass(frozen=True)
class Served:
    url: str
    process: psutil.Process
    log: Path


def config_text(models: Mapping[str, Mapping[str, object]]) -> str:
    return "".join(
        f"[models.{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in table.items())
        for name, table in models.items()
    )


@contextmanager
def serving(*arguments: str, home: Path | None = None) -> Iterator[Served]:
    env = os.environ | ({"WARMLM_HOME": str(home)} if home else {})
    command = [sys.executable, "-m", "warmlm", "serve", *arguments, "--host=127.0.0.1", "--port=0"]
    with (
        NamedTemporaryFile("a") as file,
        subprocess.Popen(command, stderr=file, env=env) as process,
    ):
        log = Path(file.name)
        try:
            while not (address := re.search(r"serving on (\S+)/v1", log.read_text())):
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield Served(address[1], psutil.Process(process.pid), log)
        finally:
            process.terminate()
