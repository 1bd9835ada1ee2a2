"""What heavy requests cost, and how long they hold up a running stream and a small request.

    python scripts/scaling.py [--source SOURCE] [--engine ENGINE] [CASE ...]

Each case is in scripts/scaling_cases.py. It fails if the stream is ever silent for half a second.
"""

import argparse
import re
import sys
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
from scaling_cases import CASES, Case
from serving import Served, config_text, serving

LONGEST_SILENCE = 0.5
SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def peak_bytes(server: Served) -> int:
    """Since the last call. This needs Linux."""
    folder = Path(f"/proc/{server.process.pid}")
    found = re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())
    (folder / "clear_refs").write_text("5")
    return 1024 * int(found[1]) if found else 0


def measure(server: Served, http: httpx2.Client, name: str, act: Callable[[], str]) -> float:
    """Returns the longest silence."""
    arrivals, waits, is_over = list[float](), list[float](), threading.Event()

    def listen() -> None:
        flow = {"model": "main", "prompt": "1, 2,", "ignore_eos": True, "stream": True}
        flow |= {"logprobs": 0, "max_tokens": 4000}
        with http.stream("POST", "/v1/completions", json=flow) as reply:
            for _ in reply.raise_for_status().iter_raw():
                arrivals.append(time.perf_counter())
                if is_over.is_set():
                    return

    def ask() -> None:
        while not is_over.wait(0.2):
            asked, small = time.perf_counter(), {"model": "main", "prompt": "a", "max_tokens": 1}
            http.post("/v1/completions", json=small).raise_for_status()
            waits.append(time.perf_counter() - asked)

    (listener := threading.Thread(target=listen)).start()
    while len(arrivals) < 5 and listener.is_alive():
        time.sleep(0.05)
    (asker := threading.Thread(target=ask)).start()
    peak_bytes(server)
    before, started = peak_bytes(server), time.perf_counter()
    try:
        outcome, ended = act(), time.perf_counter()
    finally:
        is_over.set()
    listener.join()
    asker.join()
    # A stream that ended early counts as silent from then on.
    silence = max(b - a for a, b in pairwise([*arrivals[3:], max(ended, arrivals[-1])]))
    grown, wait = peak_bytes(server) - before, f"{max(waits):.2f} s" if waits else "none"
    print(
        f"{name}: {ended - started:.2f} s, {grown / 1e6:.0f} MB, silence {silence:.2f} s, "
        f"a small request's wait {wait} ({outcome})",
        flush=True,
    )
    return silence


def run(case: Case, source: str, engine: str) -> list[float]:
    main = {"source": source, "engine": engine, "context": 4096, "kv_tokens": 8192, "parallel": 4}
    # The other core is for the front process, and for whatever takes a job in.
    main |= {"threads": 1} if engine == "llamacpp" else {}
    with TemporaryDirectory() as folder:
        models = {"main": main | case.settings, **case.other_models}
        (config := Path(folder, "scaling.toml")).write_text(config_text(models))
        with (
            serving(f"--config={config}") as server,
            httpx2.Client(base_url=server.url, timeout=600, trust_env=False) as http,
        ):
            for name in models:
                if (loaded := http.post(f"/admin/models/{name}/load")).is_error:
                    sys.exit(loaded.text)
            return [measure(server, http, name, act) for name, act in case.acts(http)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default=SOURCE)
    parser.add_argument("--engine", default="llamacpp")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    given = parser.parse_args()
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"no case {unknown.pop()}; there are {', '.join(CASES)}")
    runs = [run(CASES[name], given.source, given.engine) for name in given.cases or CASES]
    if max(map(max, runs)) >= LONGEST_SILENCE:
        sys.exit(f"A stream was silent for {LONGEST_SILENCE} s or more.")


if __name__ == "__main__":
    main()
