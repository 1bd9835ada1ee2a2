"""What popular models get on a Mac where the settings are silent."""

import subprocess
import sys
from dataclasses import replace

import pytest

from scripts.popular_models import BITS, POPULAR
from tests.support.server import ROOT
from warmlm.pool.memory.sizing import choose_sizes
from warmlm.tuning.machine_class import mac_budget
from warmlm_engines.memory_model import Sizes
from warmlm_engines.protocol import Device

METAL, CUDA, CPU = Device("Apple", 10**11), Device("H100", 10**11, dedicated=True), Device("CPU")
GB = 10**9


def sized(name, engine, room, **settings):
    estimator = POPULAR[name].estimator(engine, METAL, **settings)
    sizes = choose_sizes(estimator, estimator.settings, room, alone=True)
    return sizes, estimator.estimate(sizes).total


def test_the_table_in_the_docs_is_what_the_code_chooses():
    script = [sys.executable, ROOT / "scripts" / "mac_defaults.py"]
    table = subprocess.check_output(script, text=True)
    assert f"\n\n{table}\n" in (ROOT / "docs" / "large-models.md").read_text()


@pytest.mark.parametrize("engine", BITS)
@pytest.mark.parametrize(
    ("name", "gibibytes"),
    [("gpt-oss-20b", 24), ("Qwen3-8B", 16), ("Qwen3-Coder-30B-A3B", 32), ("Gemma 4 31B", 48)],
)
def test_a_mac_that_suits_a_model_gives_it_an_agents_context(name, gibibytes, engine):
    sizes, need = sized(name, engine, budget := mac_budget(gibibytes * 2**30))
    assert sizes.context >= 32_768 and sizes.parallel >= 4 and need <= budget


@pytest.mark.parametrize("engine", BITS)
@pytest.mark.parametrize("name", ["Qwen3-8B", "Qwen3.5-27B", "GLM-4.7-Flash", "Gemma 4 31B"])
def test_32k_is_given_wherever_the_least_layout_has_room_for_it(name, engine):
    least = sized(name, engine, 0, context=32_768, parallel=1, batch_tokens=128)[1]
    for room in range(least - GB, least + 30 * GB, GB):
        sizes, need = sized(name, engine, room)
        assert need <= room and (sizes.context >= 32_768) == (room >= least)
    assert (sizes.parallel, sizes.step_tokens) == (8, 1024 if engine == "mlx" else 512)


@pytest.mark.parametrize("engine", BITS)
def test_what_the_user_has_set_is_kept_at_the_cost_of_context(engine):
    room = 27 * GB
    own = sized("Gemma 4 31B", engine, room)[0]
    assert own.context == 32_768 and own.parallel < 8
    asked, need = sized("Gemma 4 31B", engine, room, parallel=8, batch_tokens=2048)
    assert (asked.parallel, asked.step_tokens) == (8, 2048)
    assert asked.context < 32_768 and need <= room


def test_a_step_has_room_for_every_stream():
    sizes = sized("Qwen3-8B", "llamacpp", 0, parallel=128)[0]
    assert sizes.step_tokens > sizes.parallel == 128


@pytest.mark.parametrize(
    ("name", "device", "matrices"),
    [
        ("gpt-oss-20b", METAL, 0),
        ("Qwen3-8B", METAL, 0),
        ("Qwen3-8B", CUDA, 0),
        ("Qwen3-8B", CPU, 2),
        ("Qwen3.5-9B", METAL, 2),
        ("Gemma 4 31B", CUDA, 2),
        ("GLM-4.7-Flash", METAL, 3),
    ],
)
def test_scores_are_counted_only_where_mlx_stores_them(name, device, matrices):
    memory = POPULAR[name].estimator("mlx", device).memory

    def growth_with_context(step):
        short = Sizes(1, 1, 16_384, 32_768, step)
        return memory.working_bytes(replace(short, context=32_768)) - memory.working_bytes(short)

    one_matrix = 2 * memory.footprint.heads * 16_384 * 1024
    assert growth_with_context(2048) - growth_with_context(1024) == matrices * one_matrix
