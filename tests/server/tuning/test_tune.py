import json
from dataclasses import replace
from pathlib import Path

import pytest

from scripts.popular_models import POPULAR
from tests.support.commands import command
from tests.support.server import Server
from warmlm.errors import SettingsError
from warmlm.settings import load_settings
from warmlm.store.disk import Folder
from warmlm.store.preview import preview
from warmlm.store.source import locate, parse_source
from warmlm.tuning.config_text import config_text, encoder_config_text
from warmlm.tuning.doctor import Audit, Installed
from warmlm.tuning.encoder import tune_encoder
from warmlm.tuning.hardware import Accelerator, Hardware
from warmlm.tuning.tune import tune
from warmlm_engines.protocol import Device

GIB = 2**30


def machine(memory, *accelerators, cores=8, fanless=False, mlx=None):
    hardware = Hardware("", "", "P", cores, int(memory * GIB), accelerators, fanless, fanless)
    folder = Folder(Path("/nowhere"), 500 * GIB, writable=True)
    engines = {
        "llamacpp": Installed("1", "D", bool(accelerators)),
        "mlx": Installed(mlx, mlx and "D"),
    }
    return Audit(hardware, folder, folder, engines, {})


def mac(memory, **options):
    return machine(memory, Accelerator("metal", "Apple M3"), **{"mlx": "1"} | options)


def nvidia(*sizes):
    return machine(64, *(Accelerator("cuda", "RTX", size * GIB) for size in sizes))


MACHINES = {
    "mac 8": (mac(8, fanless=True), "mlx", "2B-4bit", "4B-6bit"),
    "mac 16": (mac(16, fanless=True), "mlx", "4B-4bit", "9B-8bit"),
    "mac 64": (mac(64), "mlx", "35B-A3B-4bit", "27B-8bit"),
    "mac without mlx": (
        mac(16, fanless=True, mlx=None),
        "llamacpp",
        "4B-GGUF:Q4_K_M",
        "9B-GGUF:Q8_0",
    ),
    "nvidia 24": (nvidia(24), "llamacpp", "27B-GGUF:Q4_K_M", "27B-GGUF:Q6_K"),
    "cpu": (machine(16), "llamacpp", "4B-GGUF:Q4_K_M", "9B-GGUF:Q8_0"),
}


@pytest.mark.parametrize("name", MACHINES)
def test_each_machine_gets_two_profiles_that_fit_in_a_file_that_loads(name, tmp_path):
    audit, engine, chat, quality = MACHINES[name]
    tuning = tune(audit, None)
    chosen = [p.source.partition("Qwen3.5-")[2] for p in (tuning.chat, tuning.quality)]
    assert [tuning.engine, *chosen] == [engine, chat, quality]
    assert tuning.engines[engine].startswith("chosen") and not tuning.recommends_vllm
    assert max(tuning.chat.memory_bytes, tuning.quality.memory_bytes) <= tuning.budget_bytes
    assert tuning.reserve_bytes >= 5 * 10**8

    (tmp_path / "c.toml").write_text(config_text(tuning))
    settings = load_settings(tmp_path / "c.toml")
    assert settings.server.memory_budget >= tuning.budget_bytes
    assert [m.kv_tokens for m in settings.models.values()] == [
        tuning.chat.kv_tokens,
        tuning.quality.kv_tokens,
    ]


@pytest.mark.parametrize("memory", [8, 16, 24, 32, 64])
@pytest.mark.parametrize("fanless", [False, True])
def test_every_mac_gets_an_agents_context(memory, fanless):
    assert tune(mac(memory, fanless=fanless), None).chat.context == 32_768


def test_streams_are_given_up_before_context_unless_they_were_asked_for(smollm):
    card = POPULAR["Gemma 3 12B"].estimator("mlx", Device("Apple")).card
    given = ("gemma", replace(preview(smollm), card=card))
    own, asked = tune(mac(16), given).chat, tune(mac(16), given, 4).chat
    assert own.context == 32_768 and own.parallel < 4
    assert asked.parallel == 4 and asked.context < 32_768


def test_a_fanless_mac_runs_few_streams():
    assert tune(mac(16, fanless=True), None).chat.parallel == 2 < tune(mac(64), None).chat.parallel


@pytest.mark.parametrize(
    ("audit", "parallel"), [(nvidia(80), None), (nvidia(24, 24), None), (nvidia(24), 64)]
)
def test_vllm_is_recommended_for_large_gpus_or_a_crowd(audit, parallel):
    assert tune(audit, None, parallel).engines["vllm"].startswith("recommended")


@pytest.mark.parametrize("gpu", [Accelerator("vulkan", "Arc"), Accelerator("cuda", "GT", 2 * GIB)])
def test_a_gpu_of_small_or_unknown_memory_is_left_out_and_that_is_said(gpu):
    tuning = tune(machine(32, gpu), None)
    assert 'device = "cpu"' in config_text(tuning) and "not used" in " ".join(tuning.risks)


def test_an_unused_gpu_is_the_first_risk():
    audit = replace(nvidia(24), engines={"llamacpp": Installed("1", "CPU"), "mlx": Installed(None)})
    assert "-DGGML_CUDA=on" in tune(audit, None).risks[0]


def test_kv_is_quantised_only_when_that_keeps_the_context(smollm):
    given = (str(smollm), preview(smollm))
    assert tune(machine(16), given).chat.kv_cache == "f16"
    tight = tune(machine(1.35), given)
    assert (tight.chat.kv_cache, tight.chat.context) == ("q8", 8192)
    assert any("may cost speed" in risk for risk in tight.risks)
    with pytest.raises(SettingsError, match="even at q4"):
        tune(machine(0.4), given)


def test_the_file_serves_and_passes_the_smoke_test_and_is_not_overwritten(smollm, home, tmp_path):
    file = tmp_path / "my config.toml"
    report = json.loads(command("tune", smollm, "--output", file, "--json", home=home).stdout)
    assert report["commands"]["start"] == f"warmlm serve --config '{file}'"
    with Server("--config", file, home=home) as server:
        smoke = command("smoke", server.url, "--json", home=home)
        assert server.status("chat")["memory_bytes"] == report["chat"]["memory_bytes"]
    checks = json.loads(smoke.stdout)["checks"]
    assert [check["ok"] for check in checks] == [True] * 7 and smoke.returncode == 0
    assert checks[2]["values"]["decode_tokens_per_second"] > 0

    file.write_text("# mine")
    assert "add --force" in command("tune", "--output", file, home=home).stderr
    assert file.read_text() == "# mine"


def test_an_embedder_is_set_to_cut_long_inputs(tmp_path):
    folder = locate(parse_source("sentence-transformers/all-MiniLM-L6-v2"))
    tuned = tune_encoder(machine(16), str(folder), preview(folder))
    (file := tmp_path / "tuned.toml").write_text(encoder_config_text(tuned))
    settings = load_settings(file).models["embed"]
    assert (settings.truncate, settings.context, settings.engine) == (True, 256, "llamacpp")
    with pytest.raises(SettingsError, match="choose a smaller model"):
        tune_encoder(machine(0.1), str(folder), preview(folder))


def test_a_failed_smoke_test_says_what_to_lower(start_scripted, home):
    with start_scripted("--memory-budget", "20MB", "--no-preload") as server:
        result = command("smoke", server.url, home=home)
        assert "Lower" not in command("smoke", server.url, "--model", "typo", home=home).stdout
    assert result.returncode == 1
    assert "FAIL  model " in result.stdout and "Lower context" in result.stdout
