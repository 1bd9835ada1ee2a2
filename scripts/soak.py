"""Many clients on every API, while the pool changes and workers are killed.

    python scripts/soak.py [--requests 50000]

Three models stay loaded throughout, so that a leak in a worker adds up: one that sees on each
engine, and an encoder. Two more take turns in the rest of the budget, and suffer the faults.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import httpx2
import psutil
from serving import Served, config_text, serving
from soak_requests import Json, Judge, Question, embedding, generation

CLIENTS, HUNG_SECONDS = 32, 600
# In requests: how often the two take turns, and how often something happens to the pool.
TURN, CHANGE = 2500, 250
SIZES = {"context": 512, "kv_tokens": 1024, "parallel": 8, "threads": 1}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
STEADY = ("llamacpp", "mlx", "encoder")
FAULTS = ("hung", "wrong", "refused", "tracebacks", "places still held", "steady workers lost")


def pool_in(folder: Path) -> dict[str, Json]:
    on_mlx = {key: value for key, value in SIZES.items() if key != "threads"} | {"engine": "mlx"}
    on_llamacpp = SIZES | {"engine": "llamacpp"}
    return {
        "llamacpp": on_llamacpp | {"source": str(folder / "idefics3"), "pinned": True},
        "mlx": on_mlx | {"source": str(folder / "qwen3_vl"), "pinned": True},
        "encoder": {"source": ENCODER, "threads": 1, "pinned": True},
        "recurrent": on_llamacpp | {"source": str(folder / "qwen3_5.gguf")},
        "windowed": on_mlx | {"source": str(folder / "gemma4")},
    }


class Soak:
    def __init__(self, server: Served, config: Path, total: int) -> None:
        self._server, self._config = server, config
        self._numbers, self._judge = iter(range(total)), Judge()
        self._changing = asyncio.Lock()
        self.counts = Counter[str]()
        self.watched = {"front": server.process}
        self.levels = defaultdict[str, list[int]](list)
        # How often this process has been suspended, which runs out the server's time limits.
        self._pauses = 0

    def connect(self) -> httpx2.AsyncClient:
        limits = httpx2.Limits(keepalive_expiry=1)
        return httpx2.AsyncClient(
            base_url=self._server.url, timeout=None, limits=limits, trust_env=False, verify=False
        )

    async def start(self, http: httpx2.AsyncClient) -> None:
        for name in STEADY:
            (await http.post(f"/admin/models/{name}/load")).raise_for_status()
            (self.watched[name],) = self._passing_workers()

    async def notice_pauses(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(0.1)
            self._pauses += time.monotonic() - before > 3

    async def client(self) -> None:
        async with self.connect() as http:
            for number in self._numbers:
                try:
                    async with asyncio.timeout(HUNG_SECONDS):
                        outcome = await self._ask(http, number)
                        if number % CHANGE == CHANGE // 2:
                            async with self._changing:
                                await self._change(http, number)
                except TimeoutError:
                    outcome = "hung"
                self.counts[outcome] += 1
                if number % 50 == 0:
                    self._measure()
                if number % TURN == 0:
                    print(number, {name: own[-1] for name, own in self.levels.items()}, flush=True)

    async def _ask(self, http: httpx2.AsyncClient, number: int) -> str:
        """Like an agent, it tries again whenever the model is unavailable."""
        random = Random(number)
        names = ["llamacpp", "made", "mlx", "encoder", _turn_of(number)]
        (name,) = random.choices(names, [58, 5, 25, 4, 8])
        model = "llamacpp" if name == "made" else name
        if name == "encoder":
            question = embedding(random)
        else:
            question = generation(number, random, sees=model in STEADY)
            question.body["stream"] = random.random() < 0.6
        question.body["model"] = name
        if random.random() < 0.1:
            with suppress(TimeoutError, httpx2.TransportError):
                async with asyncio.timeout(random.uniform(0, 0.3)):
                    await _read(http, question, most_events=1)
                    return "read only in part"
            return "abandoned"
        while True:
            pauses = self._pauses
            try:
                status, events = await _read(http, question)
            except httpx2.TransportError as error:
                status, events = 0, [{"error": repr(error)}]
            if not events[-1].get("error"):
                outcome = self._judge.verdict(model, question, events)
                break
            if (status, name) == (404, "made"):
                return "name deleted"
            await asyncio.sleep(0.5)
            if pauses == self._pauses and (model in STEADY or status not in (200, 503)):
                outcome = "refused"
                break
            self.counts["retries"] += 1
        if outcome in FAULTS:
            print(f"{outcome}: {question!r:.600} got {events!r:.600}", file=sys.stderr, flush=True)
        return outcome

    async def _change(self, http: httpx2.AsyncClient, number: int) -> None:
        name, send = _turn_of(number), partial(self._administer, http)
        match number % TURN // CHANGE:
            case 0 | 5:
                await send("POST", "/api/create", {"model": "made", "from": "llamacpp"})
                await send("POST", "/api/copy", {"source": "made", "destination": f"copy{number}"})
                await send("DELETE", "/api/delete", {"model": f"copy{number}"})
            case 4 | 9:
                await send("DELETE", "/api/delete", {"model": "made"})
            case 2:
                for worker in self._passing_workers():
                    with suppress(psutil.Error):
                        worker.kill()
                        self.counts["kills"] += 1
            case 7:
                setting = {"batch_tokens": str(64 + number // TURN)}
                await send("PATCH", f"/admin/models/{name}", setting)
            case 3 | 8:
                pool = pool_in(self._config.parent)
                self._config.write_text(config_text(pool | {f"new{number}": pool[name]}))
                await send("POST", "/admin/reload")
        for path in ("/api/tags", "/api/ps", "/v1/models", "/admin/models", "/metrics"):
            await send("GET", path)

    async def _administer(
        self, http: httpx2.AsyncClient, method: str, path: str, body: Json | None = None
    ) -> None:
        pauses = self._pauses
        try:
            reply = await http.request(method, path, json=body)
            fault = reply.text if reply.is_error else None
        except httpx2.TransportError as error:
            await asyncio.sleep(0.5)
            if pauses != self._pauses:
                return await self._administer(http, method, path, body)
            fault = repr(error)
        self.counts["refused" if fault else "changes and listings"] += 1
        if fault:
            print(f"refused: {method} {path} got {fault}", file=sys.stderr, flush=True)
        return None

    def _passing_workers(self) -> list[psutil.Process]:
        return [
            each for each in self._server.process.children() if each not in self.watched.values()
        ]

    def _measure(self) -> None:
        for name, process in self.watched.items():
            with suppress(psutil.Error):
                self.levels[f"{name} MB"].append(process.memory_info().rss // 10**6)
                self.levels[f"{name} files"].append(process.num_fds())


def _turn_of(number: int) -> str:
    return ("recurrent", "windowed")[number // TURN % 2]


async def _read(
    http: httpx2.AsyncClient, question: Question, most_events: int | None = None
) -> tuple[int, list[Json]]:
    events = []
    async with http.stream("POST", question.path, json=question.body) as reply:
        # Not `aiter_lines`, which also breaks at Unicode's separators.
        rest = b""
        async for chunk in reply.aiter_bytes():
            *lines, rest = (rest + chunk).split(b"\n")
            events += [line for line in lines if line.startswith((b"data: {", b"{"))]
            if most_events and len(events) >= most_events:
                return reply.status_code, []
    lines = [*events, rest] if rest else events
    return reply.status_code, [json.loads(line.removeprefix(b"data: ")) for line in lines]


async def soak(server: Served, config: Path, total: int) -> bool:
    run, started = Soak(server, config, total), time.monotonic()
    async with run.connect() as http:
        await run.start(http)
        noticing = asyncio.create_task(run.notice_pauses())
        await asyncio.gather(*(run.client() for _ in range(CLIENTS)))
        noticing.cancel()
        await asyncio.sleep(2)
        models = (await http.get("/admin/models")).json()["models"]
    log = server.log.read_text()
    counts = run.counts + Counter(
        evictions=log.count("to make room for"), tracebacks=log.count("Traceback")
    )
    counts["places still held"] = sum(model["running"] + model["queued"] for model in models)
    counts["steady workers lost"] = sum(not each.is_running() for each in run.watched.values())
    print(f"{total} requests in {time.monotonic() - started:.0f} s: {dict(counts)}")
    processes = run.watched | {"clients": psutil.Process()}
    print(
        "CPU seconds:",
        {n: round(sum(p.cpu_times()[:2])) for n, p in processes.items() if p.is_running()},
    )
    if counts["tracebacks"]:
        print(log[log.index("Traceback") :][:4000], file=sys.stderr)
    is_flat = True
    for name, levels in run.levels.items():
        fifth = max(1, len(levels) // 5)
        medians = [statistics.median_low(levels[n * fifth : (n + 1) * fifth]) for n in range(5)]
        is_flat &= medians[-1] <= 1.05 * medians[1] + 2
        print(f"{name}, by fifths: {medians}")
    return is_flat and not any(counts[fault] for fault in FAULTS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=50_000)
    total = max(250, parser.parse_args().requests)
    with TemporaryDirectory() as name:
        folder, root = Path(name), Path(__file__).parents[1]
        subprocess.run(
            [sys.executable, "-m", "tests.support.soak_models", name], cwd=root, check=True
        )
        (config := folder / "soak.toml").write_text(config_text(pool_in(folder)))
        flags = (f"--config={config}", "--no-preload", "--prefix-cache-disk=20MB")
        with serving(*flags, home=folder / "home") as server:
            listed = httpx2.get(f"{server.url}/admin/models", timeout=600, trust_env=False)
        estimates = {model["name"]: model["estimate"] for model in listed.json()["models"]}
        if estimates["encoder"] is None:
            sys.exit(f"first run: warmlm pull {ENCODER}")
        sizes = {name: sum(estimate.values()) for name, estimate in estimates.items()}
        budget = sum(sizes.values()) - min(sizes["recurrent"], sizes["windowed"]) // 2
        with serving(*flags, f"--memory-budget={budget}", home=folder / "home") as server:
            sys.exit(0 if asyncio.run(soak(server, config, total)) else "The soak failed.")


if __name__ == "__main__":
    main()
