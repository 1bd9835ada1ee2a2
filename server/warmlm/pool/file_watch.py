"""Noticing that a loaded model's files have changed, and waiting until they are whole."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from warmlm.pool.blocking import off_loop
from warmlm_engines.protocol import ModelSpec
from warmlm_engines.stamps import Stamps
from warmlm_engines.waiting import Activity, report
from warmlm_engines.weights import Follower

_LOOK_SECONDS = 1


async def watch_files(files: Stamps, on_change: Callable[[], None]) -> NoReturn:
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if await off_loop(files.changed):
            on_change()


def was_overwritten(spec: ModelSpec) -> bool:
    """A GGUF file may be mapped, and experts on disk are read all the time. The rest is copied."""
    own = (spec.weights.is_gguf and not spec.recipe.fused) or spec.expert_bytes
    in_use = [spec.weights] if own else []
    if isinstance(spec.draft, ModelSpec | Follower) and spec.draft.weights.is_gguf:
        in_use.append(spec.draft.weights)
    files = {tensor.file for weights in in_use for tensor in weights.tensors.values()}
    return not files.isdisjoint(spec.files.overwritten())


async def until_steady(files: Stamps) -> None:
    """A copy of many gigabytes takes a while."""
    last, now = None, await off_loop(files.again)
    while now != last:
        report(Activity("waiting for its files to stop changing", now))
        await asyncio.sleep(_LOOK_SECONDS)
        last, now = now, await off_loop(files.again)
    report(Activity("reading its files"))
