"""The time and memory that large requests take, and how long they hold up another stream.

    python scripts/scaling.py [SOURCE]

Prompts are prepared in full, but are too long for the context, so that the model adds no time.
"""

import json
import re
import sys
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import httpx2
from serving import Served, serving

Json = dict[str, Any]
SENTENCE = "The quick brown fox, who is named <b>, jumps over 12 lazy dogs.\n"
LONG = [{"role": "user", "content": SENTENCE * 200}]


def tools(count: int) -> Json:
    fields = {f"field{n}": {"type": "string", "description": SENTENCE} for n in range(6)}
    schema = {"type": "object", "properties": fields, "required": ["field0"]}
    functions = (
        {"name": f"tool{n}", "description": SENTENCE * 4, "parameters": schema}
        for n in range(count)
    )
    return {"messages": LONG, "tools": [{"function": function} for function in functions]}


def fields(count: int) -> Json:
    schema = {"type": "object", "properties": {f"f{n}": {"type": "integer"} for n in range(count)}}
    return {"messages": LONG, "response_format": {"type": "json_object", "schema": schema}}


# What makes a request, and its usual size.
CASES: dict[str, tuple[Callable[[int], Json], int]] = {
    "kB of text": (lambda n: {"messages": [{"role": "user", "content": SENTENCE * 15 * n}]}, 160),
    "messages": (lambda n: {"messages": [{"role": "user", "content": SENTENCE * 8}] * n}, 100),
    "tools": (tools, 10),
    "schema fields": (fields, 50),
}


def peak_bytes(server: Served) -> int:
    """Since the last call. This needs Linux."""
    folder = Path(f"/proc/{server.process.pid}")
    found = re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())
    (folder / "clear_refs").write_text("5")
    return 1024 * int(found[1]) if found else 0


def measure(server: Served, http: httpx2.Client, body: bytes) -> str:
    arrivals, is_over = list[float](), threading.Event()

    def listen() -> None:
        flow = {"prompt": "1, 2,", "ignore_eos": True, "stream": True, "logprobs": 0}
        with http.stream("POST", "/v1/completions", json=flow) as reply:
            for _ in reply.iter_raw():
                arrivals.append(time.perf_counter())
                if is_over.is_set():
                    return

    (listener := threading.Thread(target=listen)).start()
    while len(arrivals) < 5:
        time.sleep(0.05)
    peak_bytes(server)
    before, started = peak_bytes(server), time.perf_counter()
    code = http.post("/v1/chat/completions", content=body).json()["error"]["code"]
    seconds = time.perf_counter() - started
    is_over.set()
    listener.join()
    silence = max(b - a for a, b in pairwise(arrivals[3:]))
    grown = peak_bytes(server) - before
    return f"{seconds:.3f} s, {grown / 1e6:.0f} MB, silence {silence:.2f} s ({code})"


def main() -> None:
    source = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
    for name, (make, usual) in CASES.items():
        with (
            serving(source, "--context=2048", "--threads=1") as server,
            httpx2.Client(base_url=server.url, timeout=600, trust_env=False) as http,
        ):
            http.post("/v1/chat/completions", json=make(usual + 1))
            for size in (usual, 10 * usual, 100 * usual):
                print(
                    size, name, measure(server, http, json.dumps(make(size)).encode()), flush=True
                )


if __name__ == "__main__":
    main()
