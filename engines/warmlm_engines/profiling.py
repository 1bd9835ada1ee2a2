"""One prompt and one step after it, timed plainly and then section by section."""

import time
from itertools import cycle, islice

import numpy as np

from warmlm_engines.backend import Backend, Engine, ProfilingEngine, Run
from warmlm_engines.clock import Clock
from warmlm_engines.protocol import LoadError, Phase, Profile, Sampling, Timings
from warmlm_engines.sampling import Sampler
from warmlm_engines.tokenizer import SAMPLE_TEXT


def profile(engine: Engine, order: Profile) -> Timings:
    if not isinstance(engine, ProfilingEngine):
        raise LoadError(f"the engine {order.spec.engine} cannot be profiled")
    sample = engine.tokenizer(order.spec).encode(SAMPLE_TEXT)
    *prompt, following = islice(cycle(sample), order.prompt_tokens + 1)
    plain, forced = engine.load_timed(order.spec, clock := Clock())
    sampler = Sampler(Sampling(temperature=0), plain.traits.vocabulary_size)
    # Under a mask, no backend starts the next pass early.
    sampler.restrict(np.ones(plain.traits.vocabulary_size, np.bool_))

    def timed(backend: Backend, *, by_section: bool) -> list[Phase]:
        phases = []
        # The first round pays for faults and for compiling kernels.
        for _ in range(2):
            for run in (Run(0, 0, prompt, sampler), Run(0, len(prompt), [following], sampler)):
                started = time.perf_counter()
                if by_section:
                    clock.start()
                backend.run([run])
                clock.charge(None, "sampling")
                clock.is_running = False
                phases.append(Phase(time.perf_counter() - started, dict(clock.sections)))
            backend.clear(0)
        return phases[2:]

    pairs = zip(timed(plain, by_section=False), timed(forced, by_section=True), strict=True)
    return Timings(*(Phase(whole.plain_seconds, parts.sections) for whole, parts in pairs))
