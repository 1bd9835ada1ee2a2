"""An event loop on which waiting takes no time, and a thread is a call after a random delay."""

import asyncio
import selectors
import sys
import time
from concurrent.futures import Future
from types import SimpleNamespace

from warmlm.pool import blocking
from warmlm_engines.kvcache import offload


class _Skipping(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is set"
        self.now += timeout
        return []


class _AtOnce:
    def __init__(self, *_):
        pass

    def submit(self, work, *arguments):
        done = Future()
        done.set_result(work(*arguments))
        return done


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Skipping()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def take_over(self, patch, random):
        """Put the product's clocks and threads on this loop."""

        def read():
            self._clock.now += 1e-5
            return self._clock.now

        def thread(target, args, daemon):
            delay = random.choice([0, 0.001, 0.01, 0.01, 0.3]) * random.random()
            return SimpleNamespace(start=lambda: self.call_later(delay, target, *args))

        clocks = SimpleNamespace(**vars(time) | {"monotonic": read, "perf_counter": read})
        for name, module in list(sys.modules.items()):
            if name.startswith("warmlm") and vars(module).get("time") is time:
                patch.setattr(module, "time", clocks)
        patch.setattr(blocking, "threading", SimpleNamespace(Thread=thread))
        patch.setattr(offload, "ThreadPoolExecutor", _AtOnce)
