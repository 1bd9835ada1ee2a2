"""Servers compared in alternating rounds, so that a drift in the machine's speed hits all alike."""

import logging
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle
from random import Random
from typing import Self

import httpx2

from warmlm.tuning.target import Measurement, Target, TargetClient
from warmlm.tuning.workloads import WORKLOADS, Workload, followed_up

# Lets a server finish what it does after a round, before the next server's begins.
_PAUSE_SECONDS = 0.05

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Spread:
    median: float
    low: float
    high: float
    rounds: tuple[float, ...]

    @classmethod
    def of(cls, rounds: Sequence[float]) -> Self:
        return cls(statistics.median(rounds), min(rounds), max(rounds), tuple(rounds))


@dataclass(frozen=True, slots=True)
class Result:
    workload: str
    url: str
    model: str
    unit: str
    # From sending the first request to the end of the last reply.
    speed: Spread
    # This server's speed over the last server's, round by round.
    ratio: Spread | None
    # The longest that a stream waited between two tokens, in any round.
    silence_seconds: float


def compare(targets: Sequence[Target], workloads: Sequence[str], pairs: int) -> list[Result]:
    limits = httpx2.Limits(max_keepalive_connections=64)
    with httpx2.Client(timeout=httpx2.Timeout(900, connect=10), limits=limits) as client:
        servers = [TargetClient(client, target) for target in targets]
        return [result for name in workloads for result in _compare_on(name, servers, pairs)]


def _compare_on(name: str, servers: Sequence[TargetClient], pairs: int) -> Iterator[Result]:
    workload, random = WORKLOADS[name], Random()
    unit = f"{workload.counts}/s"
    # It loads the model and adapters, compiles the schema, and opens the connections.
    brief = replace(
        workload, reply_tokens=4, shared_tokens=0, restarts=False, interruption_tokens=0
    )
    for server in servers:
        _measure(server, brief, random.random())
    rounds: dict[TargetClient, list[tuple[float, float]]] = {server: [] for server in servers}
    for pair in range(pairs):
        seed = random.random()
        for server in servers[::-1] if pair % 2 else servers:
            time.sleep(_PAUSE_SECONDS)
            rounds[server].append(_measure(server, workload, seed))
        latest = ", ".join(f"{own[-1][0]:.4g}" for own in rounds.values())
        _log.info("%s %d/%d: %s %s", name, pair + 1, pairs, latest, unit)
    for server, own in rounds.items():
        speeds, silences = zip(*own, strict=True)
        ratios = [
            speed / last for speed, (last, _) in zip(speeds, rounds[servers[-1]], strict=True)
        ]
        ratio = None if server is servers[-1] else Spread.of(ratios)
        url = server.target.url
        yield Result(name, url, server.model, unit, Spread.of(speeds), ratio, max(silences))


def _measure(server: TargetClient, workload: Workload, seed: float) -> tuple[float, float]:
    """One round's speed and longest silence."""
    random = Random(seed)
    bodies = workload.bodies(random)
    if workload.adapters:
        choices = cycle(server.adapters(workload.adapters))
        bodies = [body | next(choices) for body in bodies]
    if workload.restarts:
        server.stream(bodies[0])
        server.restart()
    if workload.is_read:
        server.stream(bodies[0] | {"max_tokens": 1})
    if workload.follows_up:
        server.stream(bodies[0])
        bodies = list(map(followed_up, bodies))

    with ThreadPoolExecutor(workload.streams + 1) as threads:
        late: list[Future[Measurement]] = []

        def interrupt() -> None:
            if workload.interruption_tokens:
                (body,) = Workload(1, 1, shared_tokens=workload.interruption_tokens).bodies(random)
                late.append(threads.submit(server.stream, body))

        started = time.perf_counter()
        replies = list(threads.map(lambda body: server.stream(body, interrupt), bodies))
        for future in late:
            future.result()
        seconds = time.perf_counter() - started
    counts = {
        "tokens": sum(reply.tokens for reply in replies),
        "prompt tokens": sum(reply.prompt_tokens for reply in replies),
        "objects": len(replies),
        "replies": len(replies),
    }
    return counts[workload.counts] / seconds, max(reply.silence for reply in replies)
