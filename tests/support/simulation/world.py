"""Clients, an owner and faults around one pool, and what must hold whatever they do."""

import asyncio
import itertools
import logging
from collections import Counter
from contextlib import aclosing, suppress
from random import Random

import pytest

from tests.support.simulation.clock import SkippingLoop
from tests.support.simulation.files import VersionedFile, cold_reply
from tests.support.simulation.workers import System
from warmlm import errors
from warmlm.inference.events import ChoiceDelta, Summary
from warmlm.inference.options import AdapterChoice, RequestOptions
from warmlm.pool import ModelPool, attachments, lineup, load_planner
from warmlm.pool.configuration import Configuration
from warmlm_engines.protocol import Generation

MODELS, ADAPTERS = "abc", "vwxyz"
MOST_ATTACHED = 2
# Simulated seconds, far beyond any queue and any timeout here.
_LONGEST_WAIT = 900
_REFUSALS = (errors.QueueFull, errors.NoRoom, errors.UnknownModel, errors.UnknownAdapter)


def simulate(seed, events, folder):
    """Counts what happened. Odd seeds have faults; with the others, no request may fail."""
    with pytest.MonkeyPatch.context() as patch, asyncio.Runner(loop_factory=SkippingLoop) as runner:
        runner.get_loop().take_over(patch, random := Random(seed))
        return runner.run(World(patch, random, folder, has_faults=seed % 2 == 1).run(events))


class World:
    def __init__(self, patch, random, folder, *, has_faults):
        self._random, self._folder, self._has_faults = random, folder, has_faults
        self._system = System(patch, random, self._check_memory)
        self._versions, self._counts = itertools.count(1), Counter()
        ranks = dict.fromkeys(MODELS) | {a: random.choice([2**14, 2**16]) for a in ADAPTERS}
        self._files = {
            name: VersionedFile(folder / f"{name}.gguf", next(self._versions), rank)
            for name, rank in ranks.items()
        }
        self._budget = random.choice([130, 190, 220, 400]) * 10**6
        self._tables = {name: self._table() for name in MODELS}
        # For each request in flight, the versions that each file has had since it arrived.
        self._seen, self._speaks = {}, asyncio.Event()
        self._tasks, self._violations, self._estimates = set(), [], {}
        plan_load = load_planner.plan_load

        def noting(*arguments, **options):
            plan = plan_load(*arguments, **options)
            self._estimates[_sizes(plan.spec)] = plan.estimate.total
            return plan

        def log(record):
            if record.exc_info:
                self._violations.append(record.exc_info[1])

        (handler := logging.Handler()).emit = log
        patch.setattr(logging.getLogger("warmlm"), "handlers", [handler])
        patch.setattr(load_planner, "plan_load", noting)
        patch.setattr(lineup, "survey", lambda *_: {})
        for module in (attachments, load_planner):
            patch.setattr(module, "MOST_ATTACHED", MOST_ATTACHED)

    async def run(self, events):
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: self._violations.append(
                context.get("exception") or AssertionError(context["message"])
            )
        )
        configuration = Configuration(self._write_configuration())
        self._pool = ModelPool(configuration.read(), self._folder, None, configuration)
        self._start(self._pool.preload())
        odds = {self._request: 30, self._replace: 2, self._reload: 2, self._register: 3}
        odds |= {self._load: 1, self._release: 1, self._look: 2}
        odds |= {self._overwrite: 2, self._harm: 3, self._unload: 1} if self._has_faults else {}
        for event in self._random.choices([*odds], [*odds.values()], k=events):
            self._start(event())
            pause = self._random.choice([0, 0.02, 0.5, 0.5, 2, 2, 10])
            await asyncio.sleep(pause * self._random.random())
            self._check()
        await self._finish()
        await asyncio.sleep(30)
        paths = [p.spec.weights.path for p in self._system.processes.values() if p.spec]
        assert len(paths) == len(set(paths)), "a worker that was replaced lingers"
        await self._check_recovery()
        await self._check_leftovers()
        return self._counts

    def _start(self, work):
        async def bounded():
            task = asyncio.ensure_future(work)
            await asyncio.wait([task], timeout=_LONGEST_WAIT)
            assert task.done(), f"{work.__qualname__} never ended"
            with suppress(errors.WarmlmError):
                task.result()

        self._tasks.add(asyncio.create_task(bounded()))

    def _check(self):
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            task.result()
        self._check_crashes()
        for member in self._pool:
            assert member.state != "waiting" or member.waits, "a wait is not shown"

    def _check_crashes(self):
        for violation in (*self._system.crashes, *self._violations):
            raise violation

    async def _finish(self):
        while self._tasks:
            await asyncio.wait(self._tasks)
            self._check()

    def _check_memory(self):
        """By the workers' own orders, and not by the budget's books."""
        live = [each for each in self._system.processes.values() if each.spec]
        used = sum(self._estimates[_sizes(p.spec)] + sum(p.adapter_bytes.values()) for p in live)
        if used > self._budget:
            self._violations.append(AssertionError(f"{used} bytes are used, of {self._budget}"))

    async def _check_recovery(self):
        """A worker that hung while it was idle is found out by the first request."""
        for name, table in self._tables.items():
            self._tables[name] = (table or self._table()) | {"pinned": "false"}
        self._write_configuration()
        await self._pool.reload()
        for name in MODELS:
            await self._pool.get(name).register(ADAPTERS[0], self._files[ADAPTERS[0]].path)
            for is_last in (False, False, True):
                await asyncio.sleep(61)
                with suppress(*() if is_last else [errors.ModelUnavailable]):
                    await asyncio.wait_for(self._ask(name, ADAPTERS[:1]), _LONGEST_WAIT)
                    break
        for adapter in ADAPTERS:
            await self._pool.get(name).register(adapter, self._files[adapter].path)
            await self._ask(name, [adapter])
            for each in self._system.processes.values():
                assert len(each.adapter_bytes) <= MOST_ATTACHED, "idle adapters pile up"

    async def _check_leftovers(self):
        await asyncio.sleep(30)
        for member in self._pool:
            status = await member.status()
            assert (status.running, status.queued, status.waits) == (0, 0, ())
        await self._pool.close()
        await asyncio.sleep(1)
        self._check()
        assert not self._system.processes, "a worker outlives the pool"
        assert self._pool.machine.budgets["system"].used == 0, "memory was not given back"
        assert asyncio.all_tasks() == {asyncio.current_task()}, "a task outlives the pool"

    async def _request(self, wanted=None):
        """`wanted` is a model or an adapter that it uses."""
        random = self._random
        adapters = random.sample(ADAPTERS[: random.choice([2, 5])], random.choice([0, 0, 1, 1, 2]))
        model = random.choice(MODELS + MODELS[0] * 3)
        if wanted:
            model, adapters = (wanted, adapters) if wanted in MODELS else (model, [wanted])
        changes = self._counts["file changes"]
        patience = random.choice([None] * 9 + [0.1, 1, 5])
        try:
            async with asyncio.timeout(patience and patience * random.random()):
                await self._ask(model, adapters)
        except TimeoutError:
            self._counts["cancelled"] += 1
        except errors.WarmlmError as error:
            self._check_crashes()
            is_refusal = isinstance(error, _REFUSALS) or "the memory budget is" in str(error)
            assert self._has_faults or is_refusal or self._counts["file changes"] > changes + 1, (
                error
            )
            self._counts["refused" if is_refusal else "failed"] += 1

    async def _ask(self, model, adapters):
        random, arrival = self._random, object()
        prompt = (
            "|" + random.choice("pq") * random.choice([20, 280, 280]) + f"|{random.randrange(3)}|"
        )
        length, choices = random.choice([1, 6, 6, 30]), random.choice([1, 1, 1, 3])
        options = RequestOptions(
            Generation(max_tokens=length, choices=choices, ignore_eos=True),
            {"temperature": 0},
            adapters=[AdapterChoice(name) for name in adapters],
            keep_alive=random.choice([None] * 12 + [0, 3]),
        )
        seen = self._seen[arrival] = {
            name: [self._files[name].version] for name in (model, *adapters)
        }
        member, texts = self._pool.get(model), [""] * choices
        try:
            # As when its picture is decoded: the member may leave the pool meanwhile.
            await asyncio.sleep(random.choice([0, 0, 0, 1]))
            async with aclosing(member.complete([prompt], None, options)) as events:
                async for event in events:
                    if isinstance(event, ChoiceDelta):
                        texts[event.choice] += event.content
                        self._speaks.set()
        finally:
            del self._seen[arrival]
        assert isinstance(event, Summary)
        right = (
            [cold_reply(prompt, length, weights, tuple((each, 1.0) for each in versions))] * choices
            for weights, *versions in itertools.product(*seen.values())
        )
        assert texts in right, f"{model} with {adapters} answered from another's state"
        self._counts["answered"] += 1
        self._counts["from the cache"] += event.cached_tokens > 256

    def _new_version(self, name):
        version = next(self._versions)
        for seen in self._seen.values():
            seen.get(name, []).append(version)
        self._counts["file changes"] += 1
        return version

    async def _replace(self):
        name = await self._file_in_use()
        self._files[name].replace(self._new_version(name))
        await self._request(name)

    async def _overwrite(self):
        name = await self._file_in_use()
        if self._random.random() < 0.5:
            self._files[name].truncate()
            await asyncio.sleep(3 * self._random.random())
        self._files[name].overwrite(self._new_version(name))
        await self._request(name)

    async def _file_in_use(self):
        self._start(self._request(name := self._random.choice(MODELS + MODELS[0] * 3 + ADAPTERS)))
        if self._random.random() < 0.5:
            await asyncio.sleep(2 * self._random.random())
        else:
            self._speaks.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._speaks.wait(), 10)
        return name

    async def _harm(self):
        if workers := [each for each in self._system.processes.values() if each.spec]:
            fault = self._random.choice(["die", "die", "stop", "hang", "lock"])
            self._random.choice([*workers, workers[-1]]).suffer(fault)
            self._counts["faults"] += 1

    async def _reload(self):
        name = self._random.choice(MODELS)
        self._tables[name] = self._table() if self._random.random() < 0.85 else None
        self._write_configuration()
        await self._pool.reload()
        self._counts["reloads"] += 1

    async def _register(self):
        member, name = self._member(), self._random.choice(ADAPTERS)
        if self._random.random() < 0.25:
            member.unregister(name)
        else:
            await member.register(name, self._files[name].path)

    async def _load(self):
        await self._member().load()

    async def _release(self):
        await self._member().release()

    async def _unload(self):
        await self._member().unload()

    async def _look(self):
        await self._member().status()

    def _member(self):
        return self._pool.get(self._random.choice(MODELS))

    def _table(self):
        choice = self._random.choice
        adapters = (f"{name} = './{name}.gguf'" for name in ADAPTERS[: choice([2, 5, 5, 5])])
        return {
            "parallel": choice([1, 2, 4]),
            "kv_tokens": choice([400, 1000]),
            "queue": choice([2, 50, 50]),
            "draft_tokens": choice([0, 3]),
            "idle_timeout": choice([5, 600, 600]),
            "preload": choice(["true", "false"]),
            "pinned": choice(["true"] + ["false"] * 7),
            "adapters": f"{{{', '.join(adapters)}}}",
        }

    def _write_configuration(self):
        lines = ["[server]", f"memory_budget = {self._budget}", "discover = false"]
        for name, table in self._tables.items():
            if table:
                lines += [f"[models.{name}]", f"source = './{name}.gguf'", "engine = 'llamacpp'"]
                lines += ["context = 400", "stall_timeout = 20"]
                lines += [f"{key} = {value}" for key, value in table.items()]
        (file := self._folder / "warmlm.toml").write_text("\n".join(lines))
        return file


def _sizes(spec):
    return spec.parallel, spec.slots, spec.kv_tokens, spec.step_tokens, spec.checkpoint_bytes
