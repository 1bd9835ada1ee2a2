from dataclasses import replace
from pathlib import Path

import pytest

from warmlm.errors import SettingsError
from warmlm.pool.engine_choice import described_engines
from warmlm.pool.machine import default_budget
from warmlm.pool.memory.estimate import Estimator
from warmlm.pool.memory.sizing import choose_sizes
from warmlm.settings import ModelSettings
from warmlm.store.card import ModelCard, Presets
from warmlm_engines.memory_model import Footprint
from warmlm_engines.protocol import Device, Sampling
from warmlm_engines.weights import Stored, Weights

GB = 10**9
# 4 GB of weights, and 1 GB of KV for each 8,000 tokens.
FOOTPRINT = Footprint(131_072, 125_000, 0, 0, 0, True, 32_000, 16, 2048, 8192)
TENSORS = {"model.layers.0.mlp.up_proj.weight": Stored(Path(), 0, 4 * GB, "BF16", (GB, 2))}


def estimator(quantize="none", preset=None, **footprint):
    weights, footprint = Weights(Path(), {}, TENSORS), replace(FOOTPRINT, **footprint)
    card = ModelCard(
        weights, "safetensors", False, "BF16", footprint, "", Sampling(), Presets(context=preset)
    )
    return Estimator(
        card,
        described_engines()["llamacpp"],
        Device("CPU"),
        ModelSettings(source="x", quantize=quantize),
    )


def sizes(room, model=None, alone=True, **settings):
    settings = ModelSettings(source="x", **settings)
    chosen = choose_sizes(model or estimator(), settings, int(room * GB), alone=alone)
    return chosen.context, chosen.kv_tokens


def test_the_default_context_is_the_models_own_up_to_64k():
    assert sizes(100, estimator(trained_context=2048)) == (2048, 16_384)
    assert sizes(100, estimator(trained_context=8192)) == (8192, 32_768)
    assert sizes(100) == (65_536, 65_536)


@pytest.mark.parametrize("room", [6, 100])
@pytest.mark.parametrize("idle", [0, 40])
def test_a_stated_number_of_idle_sequences_is_kept(room, idle):
    settings = ModelSettings(source="x", parallel=2, idle_sequences=idle)
    assert choose_sizes(estimator(), settings, room * GB, alone=True).slots == 2 + idle


def test_past_32k_kv_takes_half_of_what_is_left_or_a_quarter_beside_other_models():
    assert sizes(16)[0] == pytest.approx(47_500, rel=0.05)
    assert sizes(24, alone=False)[0] == pytest.approx(39_500, rel=0.05)
    assert sizes(12, estimator("q4"))[0] == pytest.approx(43_500, rel=0.05)


@pytest.mark.parametrize("alone", [True, False])
def test_up_to_32k_the_context_may_take_all_the_room(alone):
    assert sizes(8.5, alone=alone) == (32_768, 32_768)
    assert sizes(6, alone=alone)[0] == pytest.approx(14_500, rel=0.05)


def test_room_is_left_for_adapters_but_no_more_than_half_of_what_the_model_leaves():
    model, settings = estimator(), ModelSettings(source="x")

    def left(adapter_bytes):
        chosen = choose_sizes(model, settings, 6 * GB, alone=True, adapter_bytes=adapter_bytes)
        return (6 * GB - model.estimate(chosen).total) / GB

    assert left(0) < 0.1 and 0.5 <= left(GB // 2) < 0.6 and 0.9 <= left(10 * GB) < 1


@pytest.mark.parametrize("room", [5.5, 8, 12, 100])
def test_windows_states_and_checkpoints_stay_within_the_room(room):
    model = estimator(
        window=512, window_bytes_per_token=10**5, recurrent_bytes=10**7, rewinds=False
    )
    chosen = choose_sizes(model, ModelSettings(source="x"), int(room * GB), alone=True)
    assert chosen.checkpoint_bytes > 0
    assert model.estimate(chosen).total <= room * GB


def test_a_context_that_the_model_does_not_state_is_no_limit():
    assert sizes(100, estimator(trained_context=None))[0] == 4096
    assert sizes(100, estimator(trained_context=None), context=50_000)[0] == 50_000


def test_settings_are_kept_and_the_room_holds_one_context():
    assert sizes(8, context=100_000) == (100_000, 100_000)
    assert sizes(100, kv_tokens=1000) == (1000, 1000)
    assert sizes(100, context=500, kv_tokens=1000) == (500, 1000)


def test_a_context_beyond_the_models_own_is_refused_but_ollamas_is_cut_to_it():
    with pytest.raises(SettingsError, match="made for 2048"):
        sizes(100, estimator(trained_context=2048), context=4096)
    assert sizes(100, estimator(preset=4096, trained_context=2048))[0] == 2048
    assert sizes(100, estimator(preset=10_000))[0] == 10_000


def test_the_default_budget_leaves_the_system_a_reserve():
    assert [default_budget(n * GB) / GB for n in (2, 6, 16, 64)] == [1, 4, 12, 48]
