"""Trained drafters draft what llama.cpp's own code does, and change no reply."""

from dataclasses import replace
from functools import cache
from random import Random

import pytest

from tests.engines.speculative.test_drafters import GREEDY, check_against_reference
from tests.support.driving import Driver
from tests.support.loading import engine, feed, followed_by, load, reporting, spec
from tests.support.tiny_followers import (
    CASES,
    DEPTH,
    PROMPT,
    TEXT,
    differences,
    drafts_along,
    write_checkpoint,
    write_follower,
)
from warmlm_engines.protocol import Grammar, LoadError
from warmlm_engines.speculative.follower import FollowerDrafter

every_case = pytest.mark.parametrize(("kind", "name"), CASES)


@pytest.fixture(scope="module")
def follower(tiny, published, tmp_path_factory):
    @cache
    def fitted(kind, name):
        path = write_follower(kind, tiny(name), tmp_path_factory.mktemp(kind))
        return followed_by(path, published("llamacpp", name))

    return fitted


@pytest.fixture
def followed(follower, published, home):
    def backend(kind, name, **options):
        draft = follower(kind, name)
        return load("llamacpp", published("llamacpp", name), home, draft=draft, **options)

    return backend


@every_case
def test_in_a_batch_the_drafts_are_those_of_llama_cpp(followed, kind, name):
    backend = followed(kind, name)
    feed(backend, 1, 0, TEXT[::-1])
    for drafts in drafts_along(backend, [3, 0]):
        assert differences(drafts, kind, name) <= 1


@every_case
def test_so_are_those_of_a_copy_and_of_a_saved_sequence(followed, kind, name, tmp_path):
    backend, restarted = followed(kind, name), followed(kind, name)
    feed(backend, 0, 0, TEXT[:PROMPT])
    checkpoint = backend.checkpoint(0)
    backend.save(0, [checkpoint], tmp_path / "saved")
    feed(backend, 0, PROMPT, [5, 6, 7])
    backend.copy(0, 2, PROMPT, checkpoint)
    backend.truncate(0, PROMPT, checkpoint)
    assert [each.size for each in restarted.load(4, tmp_path / "saved")] == [checkpoint.size]
    first, *others = drafts_along(backend, [0, 2], PROMPT) + drafts_along(restarted, [4], PROMPT)
    assert differences(first, kind, name) <= 1
    assert all(differences(drafts, kind, name) <= 1 and drafts[0] == first[0] for drafts in others)


@pytest.mark.parametrize(("kind", "name"), CASES[4:])
def test_so_are_those_of_an_assistant_and_a_head_in_safetensors(
    tiny, published, home, tmp_path, kind, name
):
    model = published("llamacpp", name)
    draft = followed_by(write_checkpoint(kind, tiny(name), tmp_path), model)
    (drafts,) = drafts_along(load("llamacpp", model, home, draft=draft), [0])
    assert differences(drafts, kind, name) <= 1


@pytest.mark.parametrize("kind", ["eagle3", "mtp"])
def test_plain_steps_and_cuts_that_it_has_yet_to_take_in_change_no_draft(followed, kind):
    backend = followed(kind, "qwen3_5")
    for start in range(PROMPT):
        feed(backend, 0, start, TEXT[start : start + 1])
    checkpoint = backend.checkpoint(0)
    feed(backend, 0, PROMPT, [5, 6, 7])
    feed(backend, 0, PROMPT + 3, [8])
    backend.truncate(0, PROMPT, checkpoint)
    assert differences(drafts_along(backend, [0], PROMPT)[0], kind, "qwen3_5") <= 1


def test_a_saved_sequence_opens_with_any_drafter_or_none(followed, published, home, tmp_path):
    plain = load("llamacpp", published("llamacpp", "qwen3_5"), home)
    backends = [plain, followed("dflash", "qwen3_5"), followed("eagle3", "qwen3_5")]
    feed(plain, 1, 0, TEXT[:PROMPT])
    expected = feed(plain, 1, PROMPT, [5])
    for saver in backends:
        feed(saver, 0, 0, TEXT[:PROMPT])
        saver.save(0, [saver.checkpoint(0)], tmp_path / "saved")
        for loader in backends:
            assert len(loader.load(2, tmp_path / "saved")) == 1
            assert feed(loader, 2, PROMPT, [5]) == pytest.approx(expected, abs=0.03)
            if loader is not plain:
                (draft,) = loader.foresee([(reporting(loader, 2, PROMPT + 1, [6]), DEPTH)])
                assert len(draft) == DEPTH
            loader.clear(2)


@every_case
def test_under_load_in_little_room_no_reply_changes(followed, tiny, published, home, kind, name):
    backend, random = followed(kind, name, kv_tokens=200), Random(0)
    tokenizer = engine("llamacpp").tokenizer(spec("llamacpp", published("llamacpp", name), home))
    drafter = FollowerDrafter(backend, 5)
    d = Driver(backend, tokenizer, boundary="z", draft_tokens=15, drafter=drafter)
    for _ in range(8):
        ending = "".join(random.choices("abcdefg", k=random.randint(1, 20)))
        d.add("the quick dog " * random.choice([0, 6]) + f"zxz{ending}", 20, GREEDY)
        for _ in range(random.choice([0, 2, 9])):
            d.step(not d.scheduler.idle)
    d.drain()
    check_against_reference(d, tiny(name), 0.05)
    finishes = [d.finish(job) for job in range(8)]
    assert any(f.cached_tokens for f in finishes)
    assert all(0 < f.drafted_tokens <= 5 * f.forward_passes for f in finishes)


@pytest.mark.parametrize("kind", ["dflash", "assistant"])
def test_with_an_adapter_a_grammar_and_quantised_kv(followed, lora, published, home, kind):
    path = published("llamacpp", "gemma4")
    options = {"adapters": {"a": lora("gemma4").folder}, "kv": ("q8", "q8")}
    tokenizer = engine("llamacpp").tokenizer(spec("llamacpp", path, home))
    backend = followed(kind, "gemma4", **options)
    drafting = Driver(backend, tokenizer, draft_tokens=3, drafter=FollowerDrafter(backend))
    plain = Driver(load("llamacpp", path, home, **options), tokenizer)
    for d in (drafting, plain):
        for blend in ((), (("a", 1.0),)):
            d.add("the dog", 10, blend=blend, grammar=Grammar("start: /[a-g]{40}/"))
        d.drain()
    assert [drafting.text(job) for job in (0, 1)] == [plain.text(job) for job in (0, 1)]
    assert drafting.finish(0).drafted_tokens and drafting.finish(1).drafted_tokens


def test_what_the_converter_does_not_know_is_refused(tiny, follower, published, home, tmp_path):
    options = {"mask_token_id": 1, "target_layer_ids": [0, 2], "attention_value_scale": 0.5}
    path = write_follower("dflash", tiny("qwen3_5"), tmp_path, dflash_config=options)
    model = published("llamacpp", "qwen3_5")
    with pytest.raises(LoadError, match="attention_value_scale cannot be converted; use a GGUF"):
        load("llamacpp", model, home, draft=followed_by(path, model))
    with pytest.raises(LoadError, match="the drafter has 400 tokens, and the model 384"):
        load("llamacpp", model, home, draft=replace(follower("dflash", "qwen3_5"), vocabulary=400))
