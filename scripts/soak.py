"""Many clients, killed workers and evictions, on a server of this script's own.

    python scripts/soak.py [SOURCE] [--requests 5000]

The source is served twice, in a budget that holds one of them, and the clients change between the
two. Each request has a number that only its own reply may hold, and most must hold.
"""

import argparse
import asyncio
import json
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import httpx2
import psutil
from serving import Served, serving

CLIENTS, FAULTS = 64, 20
HUNG_SECONDS = 300
SIZES = {"context": 512, "kv_tokens": 1024, "parallel": 8}
Json = dict[str, Any]


def request_for(tag: str, kind: int) -> tuple[str, Json]:
    messages = [{"role": "user", "content": tag}]
    schema = {"type": "object", "properties": {"n": {"const": tag}}, "required": ["n"]}
    if kind == 0:
        return "chat/completions", {
            "messages": messages,
            "response_format": {"type": "json_object", "schema": schema},
        }
    if kind == 1:
        tools = [{"name": "f", "parameters": schema}]
        return "responses", {
            "input": tag,
            "tools": tools,
            "tool_choice": {"type": "function", "name": "f"},
        }
    if kind == 2:
        return "messages", {
            "messages": [*messages, {"role": "assistant", "content": f"{tag} {tag}"}],
            "max_tokens": 9,
        }
    # No grammar dictates these: the model copies the number from its own KV.
    return "completions", {"prompt": f"{tag} {tag}", "max_tokens": 9, "temperature": 0}


def text_in(value: Any) -> Iterator[str]:
    """What the model wrote, in a reply or a delta of any of the APIs."""
    if isinstance(value, list):
        for item in value:
            yield from text_in(item)
    elif isinstance(value, dict) and not value.get("type", "").endswith((".done", ".completed")):
        for key in ("choices", "message", "delta", "output", "content", "text", "arguments"):
            yield from text_in(value.get(key))
    elif isinstance(value, str):
        yield value


class Soak:
    def __init__(self, server: Served, http: httpx2.AsyncClient, total: int) -> None:
        self._server, self._http, self._total = server, http, total
        self._numbers = iter(range(total))
        # A prime apart, so that a model that counts on, or gets a digit wrong, writes no other tag.
        self._tags = [str(n) for n in Random(0).sample(range(10**7, 10**8, 97), total)]
        self._known = set(self._tags)
        self._phase = -(-total // (FAULTS + 1))
        self.counts = Counter[str]()
        self.longest = 0.0
        # The front's memory and open files, and the largest worker's, after each request.
        self.levels: list[tuple[int, ...]] = []

    async def client(self) -> None:
        for number in self._numbers:
            random, started = Random(number), time.monotonic()
            leaves = random.random() < 0.2
            try:
                async with asyncio.timeout(HUNG_SECONDS):
                    outcome = await self._ask(number, random, leaves=leaves)
            except TimeoutError:
                outcome = "hung"
            self.counts[outcome] += 1
            self.longest = max(self.longest, time.monotonic() - started)
            self._measure()
            if number % self._phase == self._phase // 4 and number < FAULTS * self._phase:
                await self._kill()

    async def _ask(self, number: int, random: Random, *, leaves: bool) -> str:
        """Like an agent, it tries again whenever the model is unavailable."""
        tag, kind = self._tags[number], random.choice([0, 1, 2, 3, 3, 3, 3, 3])
        path, body = request_for(tag, kind)
        body |= {"model": "ab"[number // self._phase % 2], "stream": random.random() < 0.6}
        if leaves:
            body |= {"ignore_eos": True, "max_tokens": 300} if kind == 3 else {}
            with suppress(TimeoutError):
                async with asyncio.timeout(None if body["stream"] else random.uniform(0, 4)):
                    await self._read(path, body, most_events=random.randint(1, 4))
            return "abandoned"
        while (text := await self._read(path, body)) is None:
            self.counts["retries"] += 1
            await asyncio.sleep(0.5)
        found = set(re.findall(r"\d{8}", text))
        if (found - {tag}) & self._known or (kind < 2 and found != {tag}):
            print(f"{tag} got {text!r}", file=sys.stderr)
            return "wrong text"
        return "held its own number" if tag in found else "held no number"

    async def _read(self, path: str, body: Json, most_events: int | None = None) -> str | None:
        events = []
        async with self._http.stream("POST", f"/v1/{path}", json=body) as reply:
            if reply.status_code == 503:
                return None
            reply.raise_for_status()
            async for line in reply.aiter_lines():
                if line.startswith(("data: {", "{")):
                    events.append(json.loads(line.removeprefix("data: ")))
                    if len(events) == most_events:
                        break
        return None if events[-1].get("error") else "".join(text_in(events))

    async def _kill(self) -> None:
        while not (workers := self._server.process.children()):
            await asyncio.sleep(0.1)
        with suppress(psutil.Error):
            workers[0].kill()
            self.counts["kills"] += 1

    def _measure(self) -> None:
        with suppress(psutil.Error, IndexError):
            processes = (self._server.process, self._server.process.children()[0])
            self.levels.append(
                tuple(n for p in processes for n in (p.memory_info().rss, p.num_fds()))
            )


async def soak(server: Served, total: int) -> bool:
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx2.AsyncClient(
        base_url=server.url, timeout=None, limits=limits, trust_env=False
    ) as http:
        run, started = Soak(server, http, total), time.monotonic()
        await asyncio.gather(*(run.client() for _ in range(CLIENTS)))
        await asyncio.sleep(2)
        models = (await http.get("/admin/models")).json()["models"]
    log = server.log.read_text()
    counts = run.counts + Counter(
        evictions=log.count("to make room for"), tracebacks=log.count("Traceback")
    )
    counts["places still held"] = sum(model["running"] + model["queued"] for model in models)
    seconds = time.monotonic() - started
    print(f"{total} requests in {seconds:.0f} s; the longest took {run.longest:.0f} s")
    print(dict(counts))
    fifth, is_flat = len(run.levels) // 5, True
    for place, name in enumerate(("front bytes", "front files", "worker bytes", "worker files")):
        levels = [level[place] for level in run.levels]
        medians = [statistics.median_low(levels[n * fifth : (n + 1) * fifth]) for n in range(5)]
        is_flat &= medians[-1] <= 1.1 * medians[1]
        print(f"{name}, by fifths: {medians}")
    faults = ("hung", "wrong text", "tracebacks", "places still held")
    return is_flat and not any(counts[fault] for fault in faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=int, default=5000)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        own = "".join(
            f"{k} = {json.dumps(v)}\n" for k, v in ({"source": options.source} | SIZES).items()
        )
        config = Path(folder, "soak.toml")
        config.write_text(f'[models.a]\n{own}\n[models.b]\n{own}quantize = "q4"')
        with serving(f"--config={config}", "--no-preload") as server:
            estimate = httpx2.get(
                f"{server.url}/admin/models/a", timeout=60, trust_env=False
            ).json()["estimate"]
        if estimate is None:
            sys.exit(f"first run: warmlm pull {options.source}")
        with serving(
            f"--config={config}", f"--memory-budget={sum(estimate.values()) + 10**6}"
        ) as server:
            sys.exit(0 if asyncio.run(soak(server, options.requests)) else "The soak failed.")


if __name__ == "__main__":
    main()
