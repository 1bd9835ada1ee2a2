"""A model gets its own projector, and no other's: on the hub, in its cache and in folders."""

import json
import shutil

import pytest
from huggingface_hub import constants

from tests.support.commands import command
from tests.support.listings import header, snapshot, write
from warmlm.errors import SettingsError, SourceError
from warmlm.settings import ModelSettings, load_settings
from warmlm.store.card import read_card
from warmlm.store.hub import plan_download
from warmlm.store.inventory import take_inventory
from warmlm.store.preview import preview, preview_projector
from warmlm.store.projector_source import parse_projector, with_projector
from warmlm.store.removal import plan_removal
from warmlm.store.source import locate, parse_source
from warmlm.store.survey import survey
from warmlm_engines.llamacpp.convert import converted
from warmlm_engines.protocol import Recipe

WIDTH = 64


def model(architecture="llama", width=WIDTH, title=None, **own):
    sizes = {"block_count": 1, "embedding_length": width, "attention.head_count": 1} | own
    keys = {f"{architecture}.{key}": value for key, value in sizes.items()}
    keys |= {"general.name": title} if title else {}
    return header(architecture, keys, {"blk.0.attn_q.weight": ((width, 32), "F32")})


def projector(kind="F16", width=WIDTH, title=None, type="mlp", sense="vision", **more):
    keys = {"general.type": "mmproj", f"clip.has_{sense}_encoder": True} | more
    keys |= {"clip.projector_type": type, f"clip.{sense}.projection_dim": width}
    keys |= {"general.name": title} if title else {}
    return header("clip", keys, {"v.blk.0.attn_q.weight": ((256, 32), kind)})


def llava(width):
    keys = {"clip.has_vision_encoder": True, "clip.vision.projection_dim": WIDTH}
    return header("clip", keys | {"general.name": "CLIP"}, {"mm.2.weight": ((width, 32), "F16")})


def precisions(pattern, *kinds):
    return {pattern.format(kind): projector(kind) for kind in kinds}


def paired(path):
    found = read_card(path).projector
    return found and found.path.name


def pull(source):
    return plan_download(parse_source(source), update=True).run()


DEEPSTACK = {"clip.vision.is_deepstack_layers": [False, True]}
# Each repository's files, and the projector of its Q8_0 build.
PUBLISHED = {
    "precisions": (precisions("mmproj-{}.gguf", "F32", "BF16", "F16", "Q8_0"), "mmproj-F16.gguf"),
    "no-F16": (precisions("mmproj-m-{}.gguf", "F32", "Q8_0", "BF16"), "mmproj-m-BF16.gguf"),
    "subfolder": (precisions("eyes/{}.gguf", "F32", "Q8_0"), "eyes/Q8_0.gguf"),
    "misnamed": ({"a-F16.gguf": projector("F32"), "b.gguf": projector()}, "b.gguf"),
    "a-base-models": ({"p.gguf": projector(title="Base", type="gemma3")}, "p.gguf"),
    "audio": ({"mmproj-F16.gguf": projector(sense="audio")}, None),
    "too-wide": ({"mmproj-F16.gguf": projector(width=96)}, None),
    "deepstack": ({"mmproj-F16.gguf": projector(**DEEPSTACK)}, None),
    "named-for-another": ({"n-Q4_0.gguf": model(), "mmproj-n-F16.gguf": projector()}, None),
    "in-anothers-folder": ({"n/x-Q4_0.gguf": model(), "n/mmproj.gguf": projector()}, None),
    "damaged": (
        {"mmproj-BF16.gguf": b"GGUF", **precisions("mmproj-{}.gguf", "F32")},
        "mmproj-F32.gguf",
    ),
}


@pytest.mark.parametrize("case", PUBLISHED)
def test_a_repositorys_projector_comes_first_and_is_found_again_offline(hub, case):
    others, expected = PUBLISHED[case]
    files = hub.repositories["org/m"] = {"Q8_0/m-Q8_0.gguf": model(title="M")} | others
    path = locate(parse_source("org/m:Q8_0"), projector=True)
    assert [name for name, _ in hub.downloads] == [*filter(None, [expected]), "Q8_0/m-Q8_0.gguf"]
    write(snapshot("org/m"), {n: data for n, data in files.items() if n != "Q8_0/m-Q8_0.gguf"})
    found = read_card(path).projector
    assert (found and found.path) == (expected and snapshot("org/m") / expected)


def test_a_projector_that_is_copied_in_after_its_model_is_noticed(hub, tmp_path):
    write(folder := tmp_path / "home" / "models", {"a.gguf": model()})
    seen = [survey({})]
    for contents in (projector()[:20], projector()):
        (folder / "mmproj-a.gguf").write_bytes(contents)
        seen.append(survey(seen[-1]))
    alone, half, whole = (each["a"] for each in seen)
    assert alone.files == half.files != whole.files
    assert whole.item.projector == folder / "mmproj-a.gguf"
    assert survey(seen[-1])["a"] is whole


# Each folder's files, and the projector of each model that has one.
FOLDERS = {
    "alone": ({"a.gguf": model(), "b.gguf": projector()}, {"a.gguf": "b.gguf"}),
    "builds of one": (
        {"a-Q8_0.gguf": model(), "a-Q4_0.gguf": model(), "mmproj-F16.gguf": projector()},
        dict.fromkeys(["a-Q8_0.gguf", "a-Q4_0.gguf"], "mmproj-F16.gguf"),
    ),
    "either's": ({"a.gguf": model(), "b.gguf": model(), "mmproj.gguf": projector()}, {}),
    "by width": (
        {"a.gguf": model(), "b.gguf": model(width=96), "mmproj.gguf": projector(width=96)},
        {"b.gguf": "mmproj.gguf"},
    ),
    "by file name": (
        {"org_a-4b-Q8_0.gguf": model(), "a-4b-x.gguf": model(), "a-40b.gguf": model()}
        | {"mmproj-a-4b-F16.gguf": projector(), "a-4b-x.mmproj-Q8_0.gguf": projector("Q8_0")},
        {"org_a-4b-Q8_0.gguf": "mmproj-a-4b-F16.gguf", "a-4b-x.gguf": "a-4b-x.mmproj-Q8_0.gguf"},
    ),
    "by title": (
        {"a.gguf": model(title="A 4B"), "b.gguf": model(), "p.gguf": projector(title="a-4b")},
        {"a.gguf": "p.gguf"},
    ),
    "by family": (
        {"a.gguf": model("qwen3"), "b.gguf": model("gemma3"), "p.gguf": projector(type="gemma3")},
        {"b.gguf": "p.gguf"},
    ),
    "a stray": ({"a.gguf": model(title="A"), "mmproj.gguf": projector(title="B")}, {}),
    "old, and as wide": (
        {"a.gguf": model(width=96, title="A"), "b.gguf": model(), "p.gguf": llava(96)},
        {"a.gguf": "p.gguf"},
    ),
    "above a build's folder": (
        {"Q8_0/a-Q8_0.gguf": model(), "other/b.gguf": model(), "mmproj.gguf": projector()},
        {"Q8_0/a-Q8_0.gguf": "mmproj.gguf"},
    ),
}


@pytest.mark.parametrize("case", FOLDERS)
def test_in_a_folder_a_pair_is_made_only_when_it_is_sure(tmp_path, case):
    files, expected = FOLDERS[case]
    write(tmp_path, files)
    found = {name: paired(tmp_path / name) for name, data in files.items() if b"clip" not in data}
    assert {name: own for name, own in found.items() if own} == expected


def test_lm_studios_folder_is_a_repository_and_ls_counts_its_projector(hub, tmp_path):
    files = {"m-Q8_0.gguf": model(title="Tuned"), "mmproj-F16.gguf": projector(title="Base")}
    folder = write(tmp_path / ".lmstudio/models/p/m", files)
    (item,) = take_inventory()
    assert (item.projector, item.size_bytes) == (
        folder / "mmproj-F16.gguf",
        sum(map(len, files.values())),
    )


def test_a_projector_is_read_afresh_and_a_cut_one_leaves_a_model_for_text(tmp_path, caplog):
    write(tmp_path, {"m.gguf": model(), "p.gguf": projector()})
    before = read_card(tmp_path / "m.gguf").projector
    write(tmp_path, {"p.gguf": projector("F32")})
    assert read_card(tmp_path / "m.gguf").projector.tensors != before.tensors
    write(tmp_path, {"p.gguf": projector()[: -256 * 32 * 2]})
    assert paired(tmp_path / "m.gguf") is None
    assert "p.gguf is cut short" in caplog.text


@pytest.fixture
def seeing(hub):
    files = {"m-Q8_0.gguf": model(), "m-Q4_0.gguf": model(vocab_size=1)}
    hub.repositories["org/m"] = files | precisions("mmproj-{}.gguf", "F16", "F32")
    return hub.repositories["org/m"]


def test_a_model_cached_alone_opens_as_it_is_and_pull_completes_it(hub, seeing):
    path = locate(parse_source("org/m:Q8_0"))
    asked = hub.requests
    assert paired(locate(parse_source("org/m:Q8_0"), projector=True)) is None
    assert hub.requests == asked
    assert pull("org/m:Q8_0") == path
    assert paired(path) == "mmproj-F16.gguf"
    assert [name for name, _ in hub.downloads] == ["m-Q8_0.gguf", "mmproj-F16.gguf"]


def test_a_projector_is_removed_with_the_last_build_that_uses_it(hub, seeing, tmp_path):
    kept = pull("org/m:Q4_0")
    pull("org/m:Q8_0")
    plan_removal("org/m:Q8_0").run()
    assert paired(kept)
    plan_removal("org/m:Q4_0").run()
    assert not kept.parents[2].exists()

    folder = write(tmp_path / "home/models", seeing | {"n.gguf": model(width=96)})
    assert [path.name for path in plan_removal("n").paths] == ["n.gguf"]
    plan_removal("m-Q8_0").run()
    assert (folder / "mmproj-F32.gguf").exists()
    plan_removal("m-Q4_0").run()
    assert [file.name for file in folder.glob("[!.]*")] == ["n.gguf"]


def test_a_preview_counts_the_projector_before_and_after_a_download(hub, seeing):
    source, alone = parse_source("org/m:Q8_0"), len(seeing["m-Q8_0.gguf"])
    before = preview(source)
    assert (
        before.disk_bytes == alone + len(seeing["mmproj-F16.gguf"]) == before.builds["org/m:Q8_0"]
    )
    bare = preview(source, projector=False)
    assert (bare.disk_bytes, bare.card.projector) == (alone, None)
    other = preview_projector(bare, parse_source("org/m:F32"))
    assert other.disk_bytes == alone + len(seeing["mmproj-F32.gguf"])
    assert not hub.downloads
    pull("org/m:Q8_0")
    after = preview(source)
    assert (after.disk_bytes, after.builds) == (before.disk_bytes, before.builds)
    assert after.card.projector.metadata == before.card.projector.metadata


def test_a_checkpoint_cached_without_its_picture_files_is_whole(hub, tiny, tmp_path, caplog):
    files = {file.name: file.read_bytes() for file in tiny("qwen3_5").folder.iterdir()}
    files.pop("processor_config.json", None)
    files.pop("preprocessor_config.json", None)
    hub.repositories["org/m"] = files
    folder = locate(parse_source("org/m"))
    files["preprocessor_config.json"] = b'{"patch_size": 16}'
    asked = hub.requests
    assert paired(locate(parse_source("org/m"), projector=True)) is None
    assert hub.requests == asked
    assert not [record for record in caplog.records if record.levelname != "INFO"]
    hub.downloads.clear()
    assert read_card(pull("org/m")).projector.path == folder
    assert hub.downloads == [("preprocessor_config.json", 0)]


def test_a_text_models_conversion_outlasts_a_pull(hub, tiny, tmp_path):
    files = {file.name: file.read_bytes() for file in tiny("qwen2").folder.iterdir()}
    hub.repositories["org/m"] = files
    first = converted(Recipe(read_card(locate(parse_source("org/m"))).weights), tmp_path)
    files["preprocessor_config.json"] = b"{}"
    assert converted(Recipe(read_card(pull("org/m")).weights), tmp_path) == first


def overridden(path, text):
    source = parse_projector(ModelSettings(source=str(path), projector=str(text)))
    return with_projector(read_card(path), source).projector.path


def test_the_setting_names_a_file_a_folder_or_a_repository(hub, seeing, tmp_path, monkeypatch):
    path = write(tmp_path / "own", {"m.gguf": model(), "p.gguf": projector()}) / "m.gguf"
    other = write(tmp_path / "other", {"x.gguf": projector("F32"), "y.gguf": projector(width=96)})
    assert overridden(path, other / "x.gguf") == overridden(path, other) == other / "x.gguf"
    assert overridden(path, "org/m").name == "mmproj-F16.gguf"
    assert overridden(path, "org/m:f32") == overridden(path, "org/m:mmproj-F32")
    assert [name for name, _ in hub.downloads] == ["mmproj-F16.gguf", "mmproj-F32.gguf"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert overridden(path, "org/m").name == "mmproj-F16.gguf"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("wide.gguf", "wide.gguf makes embeddings of width 96, where the model takes 64"),
        ("ears.gguf", "ears.gguf has no vision encoder"),
        ("m.gguf", "m.gguf is a model"),
        ("lost.gguf", "there is no file or folder"),
        ("org/m:Q2_K", "has no projector Q2_K. It has mmproj-F16.gguf, mmproj-F32.gguf"),
        ("Qwen/Qwen3-8B-GGUF", "has no GGUF projector"),
    ],
)
def test_a_projector_that_cannot_be_the_models_is_refused(
    seeing, tmp_path, monkeypatch, text, fault
):
    files = {"wide.gguf": projector(width=96), "ears.gguf": projector(sense="audio")}
    monkeypatch.chdir(write(tmp_path, files | {"m.gguf": model()}))
    with pytest.raises(SourceError, match=f"^projector: .*{fault}"):
        overridden(tmp_path / "m.gguf", text)


def test_its_path_is_relative_to_the_configuration_file(tmp_path):
    (tmp_path / "none").touch()
    (file := tmp_path / "w.toml").write_text(
        "".join(
            f'[models.{name}]\nsource = "org/m"\nprojector = "{text}"\n'
            for name, text in {"a": "p.gguf", "b": "none", "c": "org/p:F16"}.items()
        )
    )
    given = [each.projector for each in load_settings(file).models.values()]
    assert given == [str(tmp_path / "p.gguf"), "none", "org/p:F16"]
    with pytest.raises(SettingsError, match="turns pictures off"):
        load_settings(file, every_model={"picture_tokens": 64})


def test_the_commands_refuse_a_mismatch_and_fit_counts_a_match(published, tmp_path):
    shutil.copy(published("llamacpp", "gemma4"), tmp_path)
    width = read_card(path := tmp_path / "gemma4.gguf").footprint.width
    write(tmp_path, {"own.gguf": projector(width=width), "wide.gguf": projector(width=width + 1)})
    refused = command(
        "serve", path, "--projector", tmp_path / "wide.gguf", "--port", 0, home=tmp_path
    )
    assert refused.returncode == 1
    assert f"wide.gguf makes embeddings of width {width + 1}" in refused.stderr
    own, bare = (
        json.loads(command("fit", path, "--json", *flags, home=tmp_path).stdout)
        for flags in ([], ["--projector", "none"])
    )
    assert own["weights_bytes"] - bare["weights_bytes"] == own["projector_bytes"] > 0
    assert own["disk_bytes"] - bare["disk_bytes"] == (tmp_path / "own.gguf").stat().st_size
