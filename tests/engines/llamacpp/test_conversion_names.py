"""When a checkpoint is converted again, and what becomes of its earlier files."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from tests.support.loading import followed_by, recipe
from tests.support.tiny_followers import write_checkpoint
from warmlm_engines.llamacpp.convert import converted, converted_follower


@pytest.fixture
def snapshot(tiny, tmp_path):
    folder = shutil.copytree(tiny("qwen2").folder, tmp_path / "models--org--m/snapshots/one")
    (folder / "generation_config.json").write_text("{}")
    return folder


def as_released(folder, home):
    """A file with the name that 0.1.0 would give it now."""
    files = sorted(f for f in folder.iterdir() if f.suffix in (".safetensors", ".json", ".jinja"))
    stamps = (repr((str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns)) for f in files)
    digest = hashlib.sha256("".join(stamps).encode()).hexdigest()[:12]
    (home / "converted").mkdir(exist_ok=True)
    (file := home / "converted" / f"org--m-{digest}-none-v1.gguf").write_text("released")
    return file


def kept_in(home):
    return set(home.glob("converted/*.gguf"))


def add_unread(folder, *names):
    """Their times of arrival differ, even where the clock is coarse."""
    for name in names:
        latest = max(file.lstat().st_ctime_ns for file in folder.iterdir())
        (file := folder / name).write_text("{}")
        while file.lstat().st_ctime_ns <= latest:
            file.touch()


def test_files_that_are_not_read_change_nothing(snapshot, tmp_path):
    first = converted(recipe(snapshot), tmp_path)
    add_unread(snapshot, "README.md", "vocab.json", "._config.json", "consolidated.safetensors")
    (snapshot / "generation_config.json").touch()
    assert converted(recipe(snapshot), tmp_path) == first


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_file_that_is_read_supersedes_the_released_conversion(snapshot, tmp_path, name):
    released = as_released(snapshot, tmp_path)
    add_unread(snapshot, "vocab.json", "added_tokens.json")
    assert converted(recipe(snapshot), tmp_path) == released
    (snapshot / name).write_bytes((snapshot / name).read_bytes())
    assert {converted(recipe(snapshot), tmp_path)} == kept_in(tmp_path) != {released}


def test_of_the_copies_that_the_release_made_one_stays(snapshot, tmp_path):
    as_released(snapshot, tmp_path)
    add_unread(snapshot, "vocab.json")
    second = as_released(snapshot, tmp_path)
    assert {converted(recipe(snapshot), tmp_path)} == kept_in(tmp_path) == {second}


def test_a_new_revision_supersedes_the_old_but_no_other_quantisation(snapshot, tmp_path):
    as_released(snapshot, tmp_path)
    newer = shutil.copytree(snapshot, snapshot.with_name("two"))
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text("two")
    wanted = {converted(recipe(newer, kind), tmp_path) for kind in ("q8", "none")}
    assert kept_in(tmp_path) == wanted and len(wanted) == 2


def test_other_weights_of_the_same_size_and_date_are_converted_again(snapshot, tmp_path):
    first = converted(wanted := recipe(snapshot), tmp_path).read_bytes()
    tensor = wanted.weights.tensors["model.embed_tokens.weight"]
    before = tensor.file.stat()
    with tensor.file.open("r+b") as file:
        file.seek(tensor.offset)
        file.write(bytes(tensor.size))
    os.utime(tensor.file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert converted(wanted, tmp_path).read_bytes() != first


def test_a_fused_adapters_new_version_takes_the_old_ones_place(snapshot, lora, tmp_path):
    adapter = shutil.copytree(lora("qwen2").folder, tmp_path / "adapter")
    plain = converted(recipe(snapshot), tmp_path)
    first = converted(recipe(snapshot, fused=adapter), tmp_path)
    shutil.copytree(lora("qwen2", "rslora").folder, adapter, dirs_exist_ok=True)
    second = converted(recipe(snapshot, fused=adapter), tmp_path)
    assert first != second and kept_in(tmp_path) == {plain, second}


def test_so_does_a_heads_file_for_a_model_that_was_replaced(tiny, published, tmp_path):
    model = Path(shutil.copy(published("llamacpp", "qwen3_5"), tmp_path / "model.gguf"))
    (folder := tmp_path / "head").mkdir()
    head = followed_by(write_checkpoint("mtp", tiny("qwen3_5"), folder), model)
    first = converted_follower(head, recipe(model), tmp_path)
    os.utime(model, (1, 1))
    assert {converted_follower(head, recipe(model), tmp_path)} == kept_in(tmp_path) != {first}
