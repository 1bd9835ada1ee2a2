"""Pictures on llama.cpp against transformers: in tiles, under M-RoPE, and attending both ways."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from tests.support.layouts import write_gguf, write_gguf_with_head
from tests.support.loading import as_on_a_gpu, followed_by
from tests.support.seeing import SeeingDriver, seeing_spec
from tests.support.tiny_followers import write_follower
from tests.support.tiny_vlms import VLMS, make_image, make_tiny_vlm
from warmlm.store.gguf_header import read_gguf_header
from warmlm_engines.pictures import PictureError
from warmlm_engines.protocol import LoadError
from warmlm_engines.weights import Weights

# Sizes that no processor changes, since llama.cpp does not resample quite as Pillow does.
SIZES = {
    "idefics3": [(64, 32), (48, 64)],
    "qwen3_5": [(64, 48), (24, 56)],
    "gemma4_large": [(120, 84), (84, 120)],
}
TOLERANCE = 0.03
_UPSTREAM = """
import sys, gguf
from pathlib import Path
from conversion import ModelType, get_model_class
for folder, name in zip(map(Path, sys.argv[1::2]), sys.argv[2::2]):
    kind = get_model_class(name, mmproj=True)
    kind(folder, gguf.LlamaFileType.ALL_F32, folder / "mmproj.gguf").write()
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    made = {name: make_tiny_vlm(tmp_path_factory.mktemp(name), VLMS[name]) for name in SIZES}
    made["idefics3"].tokenizer.add_tokens(["\n\n"])
    made["idefics3"].tokenizer.save(str(made["idefics3"].folder / "tokenizer.json"))
    return made


@pytest.fixture(scope="module")
def wanted(models, home):
    """SmolVLM's files are made by our converter, and the other projectors by llama.cpp's."""

    @cache
    def convert():
        if not (source := os.environ.get("WARMLM_LLAMA_SOURCE")):
            pytest.skip("WARMLM_LLAMA_SOURCE is not set")
        theirs, arguments = Path(source, "vendor/llama.cpp"), []
        for model in (models["qwen3_5"], models["gemma4_large"]):
            name = type(model.module).__name__
            config = model.module.config.to_dict() | {"architectures": [name]}
            (model.folder / "config.json").write_text(json.dumps(config))
            arguments += [model.folder, name]
            write_gguf(model, model.folder / "text.gguf")
        variables = os.environ | {"PYTHONPATH": f"{theirs}:{theirs / 'gguf-py'}"}
        subprocess.run([sys.executable, "-c", _UPSTREAM, *arguments], env=variables, check=True)

    def make(name, file="text.gguf", **options):
        folder = models[name].folder
        if name == "idefics3":
            return seeing_spec(folder, home, on="llamacpp", **options)
        convert()
        options.setdefault("picture_tokens", 70)
        own = seeing_spec(folder / file, home, on="llamacpp", **options)
        projector = Weights(folder / "mmproj.gguf", *read_gguf_header(folder / "mmproj.gguf"))
        return replace(own, recipe=replace(own.recipe, projector=projector))

    return make


def drive(spec, **options):
    with as_on_a_gpu():
        return SeeingDriver(spec, **options)


def question(name, seed=0, ending="the dog"):
    first, second = (make_image(*size, seed) for size in SIZES[name])
    return ["<bos>the fox ", first, "jumps over", second, ending]


@pytest.mark.parametrize("name", SIZES)
def test_pictures_beside_text_and_a_follow_up_and_after_a_restart(models, wanted, name):
    model, driver = models[name], drive(wanted(name), saves=True)
    long = "a question " * 6
    jobs = [driver.ask(["<bos>the lazy dog"], 30), driver.ask(question(name, ending=long), 6)]
    jobs.append(driver.ask(question(name, seed=1), 6))
    driver.drain()
    assert driver.finish(jobs[2]).cached_tokens < 8
    assert max(driver.error(job, model) for job in jobs) < TOLERANCE

    driver.scheduler.cache.save_all()
    pictured = max(place for place, t in enumerate(driver.tokens(question(name))) if t < 0) + 1
    for each in (driver, drive(wanted(name), saves=True)):
        for ending in (long + "then", "and then"):
            job = each.answer(question(name, ending=ending))
            assert each.finish(job).cached_tokens >= pictured
            assert each.error(job, model) < TOLERANCE


@pytest.mark.parametrize("name", SIZES)
def test_jobs_come_and_go_while_a_picture_is_encoded(models, wanted, name, monkeypatch):
    driver = drive(wanted(name))
    jobs = driver.answer_amid_others(question(name), monkeypatch)
    assert max(driver.error(job, models[name]) for job in jobs) < TOLERANCE


@pytest.mark.parametrize("name", SIZES)
def test_a_paused_or_cancelled_request_goes_on_where_it_can(models, wanted, name):
    length = len(drive(wanted(name)).tokens(question(name)))
    driver = drive(wanted(name, kv_tokens=2 * length + 80), draft_tokens=3)
    cancelled = driver.ask(question(name))
    driver.step(2)
    driver.scheduler.cancel(cancelled)
    jobs = [driver.ask(question(name, seed), 70) for seed in (0, 1)]
    driver.drain()
    assert max(driver.error(job, models[name]) for job in jobs) < TOLERANCE


def test_the_models_own_head_drafts_after_a_picture(models, wanted):
    model, name = models["qwen3_5"], "qwen3_5"
    wanted(name)
    file = write_gguf_with_head(model, model.folder / "head.gguf")
    driver = drive(wanted(name, file, draft="mtp"), draft_tokens=2)
    job = driver.answer(question(name), 12)
    assert driver.finish(job).drafted_tokens
    assert driver.error(job, model) < TOLERANCE


@pytest.mark.parametrize(
    ("kind", "name"), [("dflash", "qwen3_5"), ("eagle3", "qwen3_5"), ("assistant", "gemma4_large")]
)
def test_a_follower_drafts_after_a_picture(models, wanted, tmp_path, kind, name):
    own, model = wanted(name), models[name]
    draft = followed_by(write_follower(kind, model, tmp_path), own.weights.path)
    driver = drive(replace(own, draft=draft), draft_tokens=2)
    for ending in ("the dog", "a cat"):
        job = driver.answer(question(name, ending=ending), 6)
        assert driver.finish(job).drafted_tokens
        assert driver.error(job, model) < TOLERANCE


def test_picture_tokens_is_kept_to_or_refused(wanted):
    for name, most in (("idefics3", 20), ("qwen3_5", 16), ("gemma4_large", 30)):
        tokens = drive(wanted(name, picture_tokens=most)).tokens([make_image(300, 200), "x"])
        assert most // 2 <= sum(token < 0 for token in tokens) <= most
    with pytest.raises(LoadError, match="picture_tokens is 4"):
        drive(wanted("idefics3", picture_tokens=4))


def test_a_tile_that_no_pass_holds_is_refused_before_it_can_abort(wanted):
    with pytest.raises(PictureError, match="batch_tokens"):
        drive(wanted("gemma4_large", picture_tokens=30)).tokens([make_image(2000, 10), "x"])


def test_a_projector_that_mtmd_cannot_load_is_a_message(wanted):
    own = wanted("qwen3_5")
    with pytest.raises(PictureError, match="cannot use the projector"):
        drive(replace(own, recipe=replace(own.recipe, projector=own.weights)))
