from dataclasses import replace

import pytest

from warmlm.errors import SettingsError
from warmlm.pool.engine_choice import choose_engine
from warmlm.settings import ModelSettings
from warmlm.store.card import read_card


@pytest.mark.parametrize(
    ("form", "name", "elsewhere", "on_a_mac"),
    [
        ("llamacpp", "gemma4", "llamacpp", "llamacpp"),
        ("mlx", "gemma4", "mlx", "mlx"),
        ("llamacpp", "llama", "llamacpp", "mlx"),
    ],
    ids=["gguf", "mlx-quantised", "safetensors"],
)
def test_auto_goes_by_format_and_machine(published, form, name, elsewhere, on_a_mac):
    card, settings = read_card(published(form, name)), ModelSettings(source="x")
    assert choose_engine(card, settings, apple_silicon=False).name == elsewhere
    assert choose_engine(card, settings, apple_silicon=True).name == on_a_mac


def test_a_mac_asks_mlx_lm_what_it_supports(tiny):
    def chosen(architecture):
        card = read_card(tiny("llama").folder)
        card = replace(card, weights=replace(card.weights, metadata={"model_type": architecture}))
        return choose_engine(card, ModelSettings(source="x"), apple_silicon=True).name

    assert chosen("mistral") == "mlx"
    with pytest.raises(SettingsError, match="MLX has no code for the architecture 'unheard'"):
        chosen("unheard")


@pytest.mark.parametrize(
    ("form", "settings", "message"),
    [
        ("llamacpp", {"engine": "mlx"}, "GGUF file runs on"),
        ("mlx", {"engine": "llamacpp"}, "quantised for MLX"),
        ("mlx", {"threads": 2}, "threads"),
        ("llamacpp", {"quantize": "q4"}, "quantize"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(published, form, settings, message):
    card = read_card(published(form, "gemma4"))
    with pytest.raises(SettingsError, match=message):
        choose_engine(card, ModelSettings(source="x", **settings), apple_silicon=False)
