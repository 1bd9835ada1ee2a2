"""Trained drafters as sources: fitted to a model or refused, found in repositories, and served."""

import json
import re
import tomllib

import pytest
from safetensors.numpy import load

from tests.support.commands import command
from tests.support.server import Server, bare_machine
from tests.support.tiny_followers import write_checkpoint, write_follower
from warmlm.errors import SettingsError, SourceError
from warmlm.pool.engine_choice import described_engines, usable_follower
from warmlm.store.card import read_card
from warmlm.store.follower import read_draft
from warmlm.store.source import locate, on_disk, parse_source
from warmlm.tuning.offered_drafts import offered_drafts

SHARDS = [f"model.safetensors-0000{n}-of-00002.safetensors" for n in (1, 2)]


@pytest.mark.parametrize(
    ("kind", "made_for", "model", "changes", "reason"),
    [
        ("dflash", "gemma4", "qwen3_5", {}, "DFlash drafter for another model: .* for 6 layers"),
        ("dflash", "qwen3_5", "qwen3_5", {"hidden_size": 32}, "hidden states of 32 numbers"),
        ("dflash", "qwen3_5", "qwen3_5", {"vocab_size": 500}, "vocabulary of 500"),
        ("dflash", "qwen3_5", "qwen3_5", {"dflash_config": {}}, "no mask token"),
        ("dflash", "qwen3_5", "qwen3_5", {"architectures": ["DSparkDraftModel"]}, "DSpark"),
        ("dflash", "qwen3_5", "qwen3_5", {"block_size": 3}, "draft_tokens is 3, .* 2 at most"),
        ("eagle3", "qwen3_5", "qwen3", {}, "EAGLE-3 drafter for another model: it reads layer 4"),
        ("eagle3", "qwen3_5", "qwen2", {"eagle_aux_hidden_state_layer_ids": [0, 1, 1]}, "qwen2"),
        ("assistant", "gemma4", "qwen3_5", {}, "for the architecture gemma4"),
        ("mtp", "qwen3_5", "gemma4", {}, "prediction head for another model: .* qwen35"),
    ],
)
def test_a_mismatch_is_refused_from_headers(
    tiny, published, tmp_path, kind, made_for, model, changes, reason
):
    weights = read_draft(write_follower(kind, tiny(made_for), tmp_path, **changes))
    target = read_card(published("llamacpp", model)).weights
    with pytest.raises(SettingsError, match=reason):
        usable_follower(described_engines()["llamacpp"], weights, target, 3)


@pytest.mark.parametrize(
    ("engine", "kind", "made_for", "model", "changes", "reason"),
    [
        ("mlx", "assistant", "gemma4", "qwen3_5", {}, "for the architecture gemma4"),
        ("mlx", "assistant", "gemma4", "gemma4", {"backbone_hidden_size": 96}, "states of 96"),
        ("mlx", "mtp", "qwen3_5", "qwen3", {}, "runs the heads of .*, not of qwen3"),
        ("mlx", "dflash", "qwen3_5", "qwen3_5", {"rope_is_neox_style": False}, "interleaved"),
        ("llamacpp", "mtp", "qwen3_5", "gemma4", {}, "gemma4 cannot be converted"),
        ("llamacpp", "assistant", "gemma4", "gemma4", {"tie_word_embeddings": False}, "output"),
        *[
            (engine, "assistant", "gemma4", "gemma4", {"text_config": {"head_dim": 32}}, "KV heads")
            for engine in ("mlx", "llamacpp")
        ],
    ],
)
def test_so_is_that_of_a_checkpoint(
    tiny, published, tmp_path, engine, kind, made_for, model, changes, reason
):
    weights = read_draft(write_checkpoint(kind, tiny(made_for), tmp_path, **changes))
    with pytest.raises(SettingsError, match=reason):
        usable_follower(
            described_engines()[engine], weights, read_card(published(engine, model)).weights
        )


def test_mlx_takes_no_gguf_file(tiny, published, tmp_path):
    weights = read_draft(write_follower("mtp", tiny("qwen3_5"), tmp_path))
    model = read_card(published("mlx", "qwen3_5")).weights
    with pytest.raises(SettingsError, match="MLX takes it only as safetensors"):
        usable_follower(described_engines()["mlx"], weights, model)


def files_of(folder, prefix=""):
    return {f"{prefix}{file.name}": file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def repositories(hub, tiny, published, tmp_path):
    head = write_follower("mtp", tiny("qwen3_5"), tmp_path / "head").read_bytes()
    hub.repositories["org/m"] = {
        "m-Q4_K_M.gguf": published("llamacpp", "qwen3_5").read_bytes(),
        **dict.fromkeys(["MTP/mtp-m-BF16.gguf", "MTP/mtp-m-Q8_0.gguf"], head),
        "other-Q8_0.gguf": write_follower("assistant", tiny("gemma4"), tmp_path).read_bytes(),
    }
    hub.repositories["org/head"] = {"h-Q8_0.gguf": head}
    checkpoint = write_follower("dflash", tiny("qwen3_5"), tmp_path / "dflash")
    hub.repositories["org/dflash"] = files_of(checkpoint)
    file = write_checkpoint("mtp", tiny("qwen3_5"), tmp_path / "mtp")
    hub.repositories["org/m-4bit"] = files_of(published("mlx", "qwen3_5")) | {
        "mtp.safetensors": file.read_bytes(),
        **files_of(checkpoint, "dflash/"),
        **files_of(write_checkpoint("assistant", tiny("gemma4"), tmp_path / "other"), "other/"),
    }
    original = hub.repositories["org/original"] = files_of(tiny("qwen3_5").folder)
    shards = {SHARDS[0]: original.pop("model.safetensors"), SHARDS[1]: file.read_bytes()}
    places = {name: shard for shard, data in shards.items() for name in load(data)}
    original |= shards | {
        "model.safetensors.index.json": json.dumps({"weight_map": places}).encode()
    }

    def run(*arguments):
        done = command(*arguments, home=tmp_path / "home", HF_ENDPOINT=hub.url)
        assert not done.returncode, done.stderr
        return done

    return run


def test_pull_and_tune_offer_the_drafter_that_fits(repositories, hub, tmp_path):
    said = repositories("pull", "org/m").stderr
    assert said.count("--draft") == 1 and "--draft org/m:mtp-m-Q8_0" in said
    assert [name for name, _ in hub.downloads] == ["m-Q4_K_M.gguf"]
    repositories("tune", "org/m", "--output", file := tmp_path / "tuned.toml")
    chat = tomllib.loads(file.read_text().replace("# draft =", "draft ="))["models"]["chat"]
    assert repositories("pull", chat["draft"]).stdout.strip().endswith("MTP/mtp-m-Q8_0.gguf")
    repositories("rm", "--yes", chat["draft"])
    assert on_disk(parse_source("org/m")) and not on_disk(parse_source(chat["draft"], draft=True))


@pytest.mark.thorough
def test_those_within_a_checkpoint_are_offered_and_removed_alone(repositories, hub):
    offered = re.findall(r"--draft (\S+)", repositories("pull", "org/m-4bit").stderr)
    assert offered == ["org/m-4bit:mtp", "org/m-4bit:dflash"]
    assert not any("mtp" in name or "/" in name for name, _ in hub.downloads)
    assert repositories("pull", offered[1]).stdout.strip().endswith("/dflash")
    repositories("rm", "--yes", offered[1])
    assert on_disk(parse_source("org/m-4bit")) and not on_disk(parse_source(offered[1], draft=True))


def test_a_head_is_taken_from_its_shard_alone(repositories, hub, monkeypatch):
    monkeypatch.setattr("warmlm.tuning.offered_drafts.on_apple_silicon", lambda: True)
    head = read_draft(locate(parse_source("org/original:mtp", draft=True)))
    assert [name for name, _ in hub.downloads if name.endswith("safetensors")] == SHARDS[1:]
    assert not on_disk(parse_source("org/original"))
    whole = locate(parse_source("org/original"))
    assert head.tensors.keys() == read_card(whole).head.tensors.keys()
    assert read_draft(parse_source(f"{whole}:mtp", draft=True)).tensors == head.tensors
    assert offered_drafts(whole) == {"mtp": "a prediction head"}
    with pytest.raises(SourceError, match="org/dflash has no multi-token-prediction head"):
        locate(parse_source("org/dflash:mtp", draft=True))


def test_fit_counts_one_that_is_not_downloaded(repositories, hub):
    plain, followed = (
        json.loads(repositories("fit", "org/m", "--json", "--context", 1024, *flags).stdout)
        for flags in ((), ("--draft", "org/dflash"))
    )
    assert not hub.downloads
    file = len(hub.repositories["org/dflash"]["model.safetensors"])
    assert followed["weights_bytes"] - plain["weights_bytes"] == pytest.approx(file, rel=0.02)
    # Two layers, keys and values, two heads of 32, and two bytes.
    assert followed["kv_bytes"] - plain["kv_bytes"] >= 1024 * 2 * 2 * 64 * 2
    assert followed["working_bytes"] > plain["working_bytes"]
    assert locate(parse_source("org/head", draft=True)).name == "h-Q8_0.gguf"


def test_the_server_fetches_and_converts_one_and_no_reply_changes(repositories, hub, tmp_path):
    (file := tmp_path / "pool.toml").write_text(
        '[models.plain]\nsource = "org/m"\ndraft_tokens = 0\n'
        '[models.dflash]\nsource = "org/m"\ndraft = "org/dflash"\ndraft_tokens = 3\n'
        '[models.head]\nsource = "org/m"\ndraft = "org/original:mtp"\ndraft_tokens = 3\n'
        '[models.mlx]\nsource = "org/m-4bit"\ndraft = "org/m-4bit:mtp"\ndraft_tokens = 3\n'
    )
    flags = ("--config", file, "--context", 512, "--no-preload")
    variables = bare_machine(tmp_path) | {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": 0}
    with Server(*flags, home=tmp_path, **variables) as server:
        plain, *others = (
            server.create("hi", name, temperature=0, max_tokens=20)
            for name in ("plain", "dflash", "head", "mlx")
        )
    for reply in others:
        assert reply.choices[0].message == plain.choices[0].message
        assert reply.timings["drafted_tokens"] > 0
