"""Pictures with the other features, and positions that must survive what the cache does."""

import json
import shutil
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest

from tests.support.adapters import make_adapter, merged
from tests.support.loading import engine, feed, fitted, followed_by
from tests.support.picture_files import image_url
from tests.support.seeing import SeeingDriver, seeing_spec
from tests.support.server import Server
from tests.support.tiny_followers import write_checkpoint
from tests.support.tiny_vlms import make_image
from warmlm_engines.mlx.vision.tower import Tower
from warmlm_engines.speculative.draft_model import ModelDrafter
from warmlm_engines.speculative.follower import FollowerDrafter

CLOSE = 2e-3
WIDE, TALL = make_image(70, 45), make_image(30, 60, 1)
# One rewinds, one is recurrent, and one has windows and tiles that are fed whole.
KINDS = ["qwen3_vl", "qwen3_5", "gemma3"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}<|im_end|>{% endfor %}{{ '<|im_start|>' if add_generation_prompt }}"
)


@pytest.fixture
def encoded(monkeypatch):
    """The widths of the pictures whose tiles have been encoded."""
    widths, encode = [], Tower.encode

    def counted(tower, tile):
        widths.extend([tile.picture.width] if tile.picture.digest else [])
        return encode(tower, tile)

    monkeypatch.setattr(Tower, "encode", counted)
    return widths


@pytest.mark.parametrize("name", KINDS)
def test_pictures_share_a_batch_with_text_and_are_encoded_once(name, vlm, home, encoded):
    driver = SeeingDriver(seeing_spec(vlm(name).folder, home))
    jobs = [driver.ask(["the lazy dog"], 16)]
    driver.step(2)
    prompts = [["a ", WIDE, " fox"], ["the ", TALL, " dog"], ["then ", WIDE, " asks"]]
    jobs += [driver.ask(parts, 6) for parts in prompts]
    driver.drain()
    assert all(driver.error(job, vlm(name)) < CLOSE for job in jobs)
    assert sorted(encoded) == [30, 70]


@pytest.mark.parametrize("name", KINDS)
def test_jobs_come_and_go_while_a_picture_is_encoded(name, vlm, home, encoded, monkeypatch):
    driver = SeeingDriver(seeing_spec(vlm(name).folder, home))
    jobs = driver.answer_amid_others(["a ", WIDE, " fox"], monkeypatch)
    assert encoded == [70, 70]
    assert all(driver.error(job, vlm(name)) < CLOSE for job in jobs)


@pytest.mark.parametrize("name", KINDS)
def test_other_questions_reuse_the_pictures_that_they_share(name, vlm, home):
    model, driver = vlm(name), SeeingDriver(seeing_spec(vlm(name).folder, home))
    first = ["a ", WIDE, " fox ", TALL]
    driver.answer([*first, " jumps over the lazy dog"], 2)
    shared = max(place for place, token in enumerate(driver.tokens([*first, "."])) if token < 0)
    # One takes the sequence over, and the other copies it.
    others = [driver.ask([*first, question], 2) for question in (" what?", " why?")]
    driver.drain()
    assert all(driver.finish(job).cached_tokens > shared for job in others)
    others += [driver.answer(parts, 2) for parts in (["a ", WIDE, " fox ", WIDE, "?"], ["a dog"])]
    assert all(driver.error(job, model) < CLOSE for job in others)


@pytest.mark.parametrize("name", ["qwen3_vl", "qwen3_5"])
def test_a_picture_and_its_positions_survive_a_restart(name, vlm, tmp_path, encoded):
    wanted = seeing_spec(vlm(name).folder, tmp_path, step_tokens=128)
    first = ["a ", WIDE, "!" * 200, TALL]
    before = SeeingDriver(wanted, saves=True)
    before.answer([*first, " dog"], 1)
    before.scheduler.cache.save_all()
    after = SeeingDriver(wanted, saves=True)
    assert after.error(after.answer([*first, " fox"], 2), vlm(name)) < CLOSE
    assert encoded == [70, 30]


def test_a_state_saved_before_there_were_pictures_still_opens(vlm, home, tmp_path):
    model, file = vlm("qwen3_vl"), tmp_path / "state.safetensors"
    backend = engine("mlx").load(seeing_spec(model.folder, home))
    feed(backend, 0, 0, [5, 6, 7])
    backend.save(0, [], file)
    arrays, metadata = mx.load(str(file), return_metadata=True)
    mx.save_safetensors(str(tmp_path / "old"), arrays, {"others": metadata["others"]})
    backend.load(1, tmp_path / "old.safetensors")
    expected = model.logprobs([5, 6, 7, 8])[-1]
    np.testing.assert_allclose(feed(backend, 1, 3, [8]), expected, atol=CLOSE)


def test_a_paused_request_resumes_at_its_positions(vlm, home, encoded):
    name = "qwen3_vl"
    driver = SeeingDriver(seeing_spec(vlm(name).folder, home, kv_tokens=176, step_tokens=64))
    jobs = [driver.ask(["a ", picture, " fox"], 55) for picture in (WIDE, TALL)]
    paused, pause = [], driver.scheduler._pause
    driver.scheduler._pause = lambda request: (paused.append(request.job), pause(request))
    driver.drain()
    assert paused.count(jobs[1]) > 1
    assert all(driver.error(job, vlm(name)) < CLOSE for job in jobs)
    assert sorted(encoded) == [30, 70]


def test_a_request_cancelled_within_a_picture_leaves_nothing_wrong(vlm, home):
    driver = SeeingDriver(seeing_spec(vlm("qwen3_vl").folder, home))
    job = driver.ask(["a ", WIDE, " fox"])
    driver.step(2)
    driver.scheduler.cancel(job)
    assert driver.error(driver.answer(["a ", WIDE, " fox"]), vlm("qwen3_vl")) < CLOSE


@pytest.mark.parametrize("name", ["qwen3_vl", "qwen3_5"])
def test_drafts_change_nothing(name, vlm, home):
    wanted = seeing_spec(vlm(name).folder, home)
    drafter = ModelDrafter(engine("mlx").load(wanted), 2**30, 384)
    driver = SeeingDriver(wanted, draft_tokens=3, drafter=drafter)
    job = driver.answer(["a ", WIDE, " fox"], 12)
    assert driver.finish(job).drafted_tokens > driver.finish(job).accepted_tokens
    assert driver.error(job, vlm(name)) < CLOSE


@pytest.mark.parametrize(("kind", "name"), [("mtp", "qwen3_5"), ("dflash", "gemma4")])
def test_nor_do_those_of_a_follower(kind, name, vlm, tiny, home, tmp_path):
    draft = followed_by(write_checkpoint(kind, tiny(name), tmp_path), vlm(name).folder)
    foreseeing = SimpleNamespace(foresee=lambda depths: driver.backend.foresee(depths))
    wanted = seeing_spec(vlm(name).folder, home, draft=draft)
    driver = SeeingDriver(wanted, draft_tokens=3, drafter=FollowerDrafter(foreseeing))
    job = driver.answer(["a ", WIDE, " fox"], 6)
    assert driver.finish(job).drafted_tokens and driver.error(job, vlm(name)) < CLOSE


@pytest.mark.parametrize("name", ["qwen3_vl", "idefics3"])
def test_an_adapter_reads_the_picture_too(name, vlm, home, tmp_path):
    model, wanted = vlm(name), seeing_spec(vlm(name).folder, home)
    modules = r".*(?:language|text)_model\.layers\..*_proj"
    adapter = make_adapter(model, tmp_path, r=4, lora_alpha=8, target_modules=modules)
    driver = SeeingDriver(wanted)
    driver.backend.attach("a", engine("mlx").read_adapter(wanted, fitted(tmp_path, model.folder)))
    plain, adapted = (driver.ask(["a ", WIDE, " fox"], blend=b) for b in ((), (("a", 1.0),)))
    driver.drain()
    assert driver.error(plain, model) < CLOSE
    assert driver.error(adapted, merged(model, (adapter, 1.0))) < CLOSE


@pytest.mark.parametrize("name", ["qwen3_vl", "gemma3"])
def test_quantised_kv_changes_little(name, vlm, home):
    driver = SeeingDriver(seeing_spec(vlm(name).folder, home, kv=("q8", "q8", 32)))
    jobs = [driver.ask(["a ", picture, " fox"]) for picture in (WIDE, TALL)]
    driver.drain()
    assert all(1e-4 < driver.error(job, vlm(name)) < 0.05 for job in jobs)


def test_a_served_model_sees_as_transformers_does_and_keeps_to_a_schema(vlm, home, tmp_path):
    model = vlm("qwen3_5")
    folder = shutil.copytree(model.folder, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    messages = [{"role": "user", "content": [image_url(WIDE), {"type": "text", "text": "what?"}]}]
    schema = {"name": "side", "schema": {"enum": ["left", "right"]}}
    with Server(folder, "--engine", "mlx", home=home) as server:
        free = server.create(messages, max_tokens=1, temperature=0, logprobs=True)
        form = {"type": "json_schema", "json_schema": schema}
        bound = server.create(messages, temperature=0, response_format=form)
    tokens, inputs = model.prepare(["<|im_start|>", WIDE, "what?<|im_end|><|im_start|>"])
    assert free.usage.prompt_tokens == len(tokens)
    likeliest = model.logprobs(tokens, inputs)[-1].max()
    assert abs(free.choices[0].logprobs.content[0].logprob - likeliest) < CLOSE
    assert json.loads(bound.choices[0].message.content) in ("left", "right")
