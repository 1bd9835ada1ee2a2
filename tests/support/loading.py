"""A real backend in the test's own process."""

from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from unittest.mock import patch

import numpy as np

from warmlm.store.adapter import read_adapter
from warmlm.store.adapter_fit import fit_adapter
from warmlm.store.card import read_card
from warmlm.store.follower import read_draft
from warmlm.store.follower_fit import fit_follower
from warmlm_engines.backend import Run
from warmlm_engines.kvcache.offload import Offload
from warmlm_engines.kvcache.prefix_files import PrefixFiles
from warmlm_engines.llamacpp.backend import LlamaCppBackend
from warmlm_engines.llamacpp.library import Gpu
from warmlm_engines.protocol import ENGINE_GROUP, KvFormat, ModelSpec, Placement, Recipe, Sampling
from warmlm_engines.sampling import Sampler
from warmlm_engines.sampling.picking import pick_rows


@cache
def engine(name):
    """One of each, since llama.cpp keeps a pointer into the engine that last set its log."""
    return entry_points(group=ENGINE_GROUP)[name].load()()


def fitted(adapter, base):
    return fit_adapter(read_adapter(adapter), read_card(base).weights)


def followed_by(follower, model):
    return fit_follower(read_draft(follower), read_card(model).weights)


def recipe(path, quantize="none", fused=None):
    return Recipe(read_card(path).weights, quantize, fused and fitted(fused, path))


def spec(engine_name, path, home, kv_tokens=1024, kv=(), draft=None, **options):
    sizes = {"parallel": 4, "slots": 6, "context": kv_tokens, "kv_tokens": kv_tokens}
    memory = dict.fromkeys(["checkpoint_bytes", "memory_bytes", "working_bytes"], 2**30)
    step_tokens = 128 if engine_name == "mlx" else 512
    return ModelSpec(
        engine_name,
        recipe(path, **options),
        home,
        step_tokens=step_tokens,
        placement=Placement(threads=1),
        kv_format=KvFormat(*kv),
        draft=draft,
        **sizes,
        **memory,
    )


class _WithGpu:
    def __init__(self, library):
        self._library = library

    def __getattr__(self, name):
        return getattr(self._library, name)

    def gpus(self, device):
        return self._library.gpus(device) or [Gpu(0, "CUDA0", "pretended", 0, 0, False)]


def as_on_a_gpu():
    """llama.cpp's backend is told of a GPU, and makes its own choices from that.

    The weights lie where they would anyway. The server's tests cover the choices for a CPU.
    """
    return patch(
        "warmlm_engines.llamacpp.engine.LlamaCppBackend",
        lambda library, *others: LlamaCppBackend(_WithGpu(library), *others),
    )


def load(engine_name, path, home, kv_tokens=1024, adapters=None, **options):
    """`adapters` are paths, by the keys to attach them under."""
    wanted = spec(engine_name, path, home, kv_tokens, **options)
    with as_on_a_gpu():
        backend = engine(engine_name).load(wanted)
    for key, adapter in (adapters or {}).items():
        backend.attach(key, engine(engine_name).read_adapter(wanted, fitted(adapter, path)))
    return backend


def offload_for(backend, wanted, disk=10**9, memory=0):
    files = PrefixFiles(replace(wanted, spill_disk_bytes=disk), backend.traits.state_format)
    return Offload(backend, files if disk else None, memory)


def pick(logits, sampler):
    return pick_rows(logits[None].copy(), [sampler])[0]


def reporting(backend, slot, start, tokens, blend=()):
    """A greedy run that reports the whole distribution."""
    width = backend.traits.vocabulary_size
    return Run(
        slot, start, tokens, Sampler(Sampling(temperature=0, top_logprobs=width), width), blend
    )


def distribution(pick):
    return np.array([logprob for _, logprob in sorted(pick.alternatives)])


def feed(backend, slot, start, tokens, blend=()):
    return distribution(backend.run([reporting(backend, slot, start, tokens, blend)])[slot])
