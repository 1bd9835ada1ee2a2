"""Trained drafters draft what llama.cpp's own code and transformers do, and change no reply."""

import json
from dataclasses import replace
from functools import cache
from random import Random

import mlx.core as mx
import pytest
import torch
import transformers

from tests.engines.speculative.test_drafters import GREEDY, check_against_reference
from tests.support.driving import Driver
from tests.support.loading import distribution, engine, feed, followed_by, load, reporting, spec
from tests.support.tiny_followers import (
    CASES,
    DEPTH,
    PROMPT,
    TEXT,
    differences,
    drafts_along,
    write_checkpoint,
)
from tests.support.tiny_heads import MIXTURES, write_mixture
from tests.support.tiny_models import WINDOW
from warmlm.store.card import read_card
from warmlm.store.follower_fit import fit_follower
from warmlm_engines.mlx.passes import passes
from warmlm_engines.protocol import Grammar, LoadError
from warmlm_engines.speculative.follower import FollowerDrafter

every_case = pytest.mark.parametrize(("kind", "name"), CASES)
every_kind = pytest.mark.parametrize(("kind", "name"), CASES[1:3] + CASES[4:])


def on_demand(cases):
    return [pytest.param(*case, marks=pytest.mark.thorough) for case in cases]


@pytest.fixture(scope="module")
def follower(tiny, published, tmp_path_factory):
    @cache
    def fitted(kind, name):
        path = write_checkpoint(kind, tiny(name), tmp_path_factory.mktemp(kind))
        return followed_by(path, published("mlx", name))

    return fitted


@pytest.fixture
def followed(follower, published, home):
    def backend(kind, name, **options):
        return load("mlx", published("mlx", name), home, draft=follower(kind, name), **options)

    return backend


def draft_after(backend, slot, length, depth=DEPTH):
    run = reporting(backend, slot, length, TEXT[length : length + 1])
    return backend.foresee([(run, depth)])[0]


@every_case
def test_in_a_batch_after_a_copy_and_a_restart_the_drafts_are_those_of_llama_cpp(
    followed, kind, name, tmp_path
):
    backend = followed(kind, name)
    feed(backend, 0, 0, TEXT[:PROMPT])
    checkpoint = backend.checkpoint(0)
    backend.save(0, [checkpoint], tmp_path / "saved")
    backend.run([replace(reporting(backend, 0, PROMPT, [5]), draft=[6, 7])])
    backend.copy(0, 2, PROMPT, checkpoint)
    backend.truncate(0, PROMPT, checkpoint)
    assert [each.size for each in backend.load(4, tmp_path / "saved")] == [checkpoint.size]
    first, *others = drafts_along(backend, [0, 2, 4], PROMPT)
    assert differences(first, kind, name) <= 1
    assert all(differences(drafts, kind, name) <= 1 and drafts[0] == first[0] for drafts in others)


@every_kind
def test_rows_of_unequal_lengths_and_depths_draft_as_they_do_alone(followed, kind, name):
    backend, lengths = followed(kind, name), {0: 1, 1: 9, 2: 40}
    backend.run([reporting(backend, slot, 0, TEXT[:length]) for slot, length in lengths.items()])
    runs = [reporting(backend, slot, n, TEXT[n : n + 1]) for slot, n in lengths.items()]
    together = backend.foresee(list(zip(runs, (3, 1, 3), strict=True)))
    for slot, length in lengths.items():
        backend.clear(slot)
        feed(backend, slot, 0, TEXT[:length])
    alone = [draft_after(backend, slot, length) for slot, length in lengths.items()]
    assert together == [alone[0], alone[1][:1], alone[2]]


@pytest.mark.parametrize(("kind", "name"), CASES[4:])
def test_drafts_of_unequal_lengths_share_a_pass_and_leave_no_trace(followed, tiny, kind, name):
    backend, expected = followed(kind, name), tiny(name).logprobs(TEXT[:25])
    backend.run([reporting(backend, slot, 0, TEXT[:20]) for slot in range(3)])
    drafts = [[], [TEXT[21], 5], [*TEXT[21:24], 5]]
    runs = [replace(reporting(backend, s, 20, [TEXT[20]]), draft=d) for s, d in enumerate(drafts)]
    assert passes(runs, pads=True) == [runs[::-1]]
    assert distribution(backend.run(runs)[0]) == pytest.approx(expected[20], abs=0.01)
    assert distribution(backend.pick_after(runs[1], 1)) == pytest.approx(expected[21], abs=0.01)
    lengths = (21, 22, 24)
    for slot in (1, 2):
        backend.truncate(slot, lengths[slot], None)
    drafted = [draft_after(backend, slot, length) for slot, length in enumerate(lengths)]
    picks = backend.run([reporting(backend, s, n, [TEXT[n]]) for s, n in enumerate(lengths)])
    for slot, length in enumerate(lengths):
        assert distribution(picks[slot]) == pytest.approx(expected[length], abs=0.01)
        backend.clear(slot)
        feed(backend, slot, 0, TEXT[:length])
        assert draft_after(backend, slot, length) == drafted[slot]


def test_the_windows_of_dflash_are_causal_unless_it_says_otherwise(tiny, published, home, tmp_path):
    """As in its makers' code. A causal block's first tokens do not depend on its length."""
    path, is_causal = published("mlx", "qwen3_5"), {}
    windows = {"use_sliding_window": True, "sliding_window": 4, "is_causal": None}
    for kind in ("sliding_attention", "full_attention"):
        write_checkpoint("dflash", tiny("qwen3_5"), tmp_path, layer_types=[kind] * 2, **windows)
        backend = load("mlx", path, home, draft=followed_by(tmp_path, path))
        feed(backend, 0, 0, TEXT[:3])
        drafts = [draft_after(backend, 0, 3, depth) for depth in range(1, 8)]
        is_causal[kind] = all(draft == drafts[-1][: len(draft)] for draft in drafts)
    assert is_causal == {"sliding_attention": True, "full_attention": False}


def test_a_saved_sequence_opens_with_any_drafter_or_none(followed, published, home, tmp_path):
    plain = load("mlx", published("mlx", "qwen3_5"), home)
    backends = [plain, followed("dflash", "qwen3_5"), followed("mtp", "qwen3_5")]
    feed(plain, 1, 0, TEXT[:8])
    expected = feed(plain, 1, 8, [5])
    for saver in backends:
        feed(saver, 0, 0, TEXT[:8])
        saver.save(0, [saver.checkpoint(0)], tmp_path / "saved")
        for loader in backends:
            assert len(loader.load(2, tmp_path / "saved")) == 1
            assert feed(loader, 2, 8, [5]) == pytest.approx(expected, abs=1e-3)
            assert loader is plain or len(draft_after(loader, 2, 9)) == DEPTH
            loader.clear(2)


@pytest.mark.parametrize(("kind", "name"), [*on_demand(CASES[1:3]), *CASES[4:]])
def test_under_load_in_little_room_no_reply_changes(followed, tiny, published, home, kind, name):
    backend, random = followed(kind, name, kv_tokens=150), Random(0)
    tokenizer = engine("mlx").tokenizer(spec("mlx", published("mlx", name), home))
    drafter = FollowerDrafter(backend, 3)
    d = Driver(backend, tokenizer, boundary="z", draft_tokens=15, drafter=drafter)
    for job in range(5):
        ending = "".join(random.choices("abcdefg", k=random.randint(1, 10)))
        d.add("the quick dog " * (job % 4 < 3) * 6 + f"zxz{ending}", 8, GREEDY)
        for _ in range(random.choice([0, 2, 6])):
            d.step(not d.scheduler.idle)
    d.drain()
    check_against_reference(d, tiny(name), 0.01)
    finishes = [d.finish(job) for job in range(5)]
    assert any(f.cached_tokens for f in finishes)
    assert any(f.drafted_tokens for f in finishes)


@pytest.mark.parametrize(("kind", "name"), [*on_demand(CASES[4:5]), CASES[5]])
def test_with_an_adapter_a_grammar_and_quantised_kv(followed, lora, published, home, kind, name):
    path = published("mlx", name)
    options = {"adapters": {"a": lora(name).folder}, "kv": ("q8", "q8")}
    tokenizer = engine("mlx").tokenizer(spec("mlx", path, home))
    backend, unpacked = followed(kind, name, **options), followed(kind, name)
    for each in (backend, unpacked):
        feed(each, 5, 0, TEXT[:PROMPT])
    assert draft_after(backend, 5, PROMPT, 1) == draft_after(unpacked, 5, PROMPT, 1)
    backend.clear(5)
    drafting = Driver(backend, tokenizer, draft_tokens=3, drafter=FollowerDrafter(backend))
    plain = Driver(load("mlx", path, home, **options), tokenizer)
    for d in (drafting, plain):
        for blend in ((), (("a", 1.0),)):
            d.add("the dog", 8, blend=blend, grammar=Grammar("start: /[a-g]{40}/"))
        d.drain()
    assert [drafting.text(job) for job in (0, 1)] == [plain.text(job) for job in (0, 1)]
    assert drafting.finish(0).drafted_tokens and drafting.finish(1).drafted_tokens


def test_an_assistant_with_clusters_drafts_as_in_transformers(tiny, published, home, tmp_path):
    clusters = {"num_centroids": 24, "centroid_intermediate_top_k": 2}
    model, path = tiny("gemma4"), published("mlx", "gemma4")
    write_checkpoint("assistant", model, tmp_path, use_ordered_embeddings=True, **clusters)
    backend = load("mlx", path, home, draft=followed_by(tmp_path, path))
    theirs = transformers.Gemma4AssistantForCausalLM.from_pretrained(tmp_path)
    trunk, length = model.module.model.language_model, WINDOW - 1
    feed(backend, 0, 0, TEXT[:length])
    with torch.no_grad():
        seen = trunk(torch.tensor([TEXT[:length]]), return_shared_kv_states=True)
        tokens, state = [TEXT[length]], seen.last_hidden_state[:, -1:]
        for _ in range(8):
            inputs = torch.cat([trunk.embed_tokens(torch.tensor([tokens[-1:]])), state], -1)
            made = theirs(None, inputs, torch.tensor([[length]]), None, seen.shared_kv_states)
            state = made.last_hidden_state
            tokens.append(int(made.logits.argmax()))
    assert draft_after(backend, 0, length, 8) == tokens[1:] and len(set(tokens)) > 4


@pytest.mark.parametrize(
    ("name", "fused"), [*((name, False) for name in MIXTURES), ("qwen3_5_moe_text", True)]
)
def test_a_mixtures_own_head_drafts_as_in_transformers(name, fused, home, tmp_path):
    model, head = write_mixture(name, tmp_path, fused=fused)
    trunk = model.module.model
    card, length = read_card(tmp_path), 12
    backend = load("mlx", tmp_path, home, draft=fit_follower(card.head, card.weights))
    backend.run([reporting(backend, slot, 0, TEXT[:length]) for slot in (0, 1)])
    with torch.no_grad():
        states = trunk(torch.tensor([TEXT[:length]]), use_cache=False).last_hidden_state
        tokens, states = TEXT[: length + 1], torch.cat([0 * states[:, :1], states], 1)
        for _ in range(6):
            embedded, places = trunk.embed_tokens(torch.tensor([tokens])), torch.arange(len(tokens))
            mask = torch.where(places > places[:, None], -torch.inf, 0)[None, None]
            rotary = trunk.rotary_emb(
                states, places.expand(3, 1, -1) if "3_5" in name else places[None]
            )
            made = head(embedded, states, rotary, mask, places[None], None)[:, -1:]
            states = torch.cat([states, made], 1)
            tokens.append(int(model.module.lm_head(made).argmax()))
    runs = [reporting(backend, slot, length, [TEXT[length]]) for slot in (0, 1)]
    assert backend.foresee([(run, 6) for run in runs]) == [tokens[length + 1 :]] * 2


def test_a_head_in_the_form_of_mlx_drafts_as_the_original(
    followed, follower, published, home, tmp_path
):
    """Its norms are whole, its names have no prefix, and its matrices are quantised."""
    path, tensors = published("mlx", "qwen3_5"), {}
    for name, tensor in mx.load(str(follower("mtp", "qwen3_5").weights.path)).items():
        stem = name.removeprefix("mtp.").removesuffix("weight")
        parts = mx.quantize(tensor, 32, 8) if tensor.ndim == 2 else [tensor + 1]
        tensors |= zip((f"{stem}{p}" for p in ("weight", "scales", "biases")), parts, strict=False)
    mx.save_safetensors(str(tmp_path / "model.safetensors"), tensors)
    config = json.loads((path / "config.json").read_text()) | {"model_type": "qwen3_5_mtp"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (drafts,) = drafts_along(load("mlx", path, home, draft=followed_by(tmp_path, path)), [0])
    assert differences(drafts, "mtp", "qwen3_5") <= 3


@pytest.mark.thorough
def test_it_is_quantised_with_its_model(tiny, follower, home):
    draft = follower("eagle3", "qwen3_5")
    backend = load("mlx", tiny("qwen3_5").folder, home, draft=draft, quantize="q8")
    assert backend._follower._network.fc.bits == 8
    assert differences(drafts_along(backend, [0])[0], "eagle3", "qwen3_5") <= 4


def test_tensors_that_do_not_fit_are_refused_by_name(tiny, published, home, tmp_path):
    model = published("mlx", "qwen3_5")
    path = write_checkpoint("dflash", tiny("qwen3_5"), tmp_path, intermediate_size=32)
    with pytest.raises(LoadError, match=r"not a DFlash drafter that MLX can .*layers\.0\.mlp"):
        load("mlx", model, home, draft=followed_by(path, model))
