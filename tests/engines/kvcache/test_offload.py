import os
import shutil
import stat
from random import Random
from threading import Event

import pytest

from tests.support.driving import Driver
from tests.support.loading import offload_for, spec
from tests.support.scripted import ByteTokenizer, ScriptedBackend
from tests.support.server import until
from warmlm_engines.kvcache import prefix_files

A, B, C = (f"|{letter * 400}|question|" for letter in "abc")


@pytest.fixture
def start(tiny, tmp_path):
    """A worker's life, with KV capacity for only one of the prompts."""
    model = shutil.copytree(tiny("qwen2").folder, tmp_path / "model")

    def start(disk=10**9, memory=0, rewinds=True, quantize="none"):
        backend = ScriptedBackend(kv_tokens=600, rewinds=rewinds)
        offload = offload_for(
            backend, spec("llamacpp", model, tmp_path, quantize=quantize), disk, memory
        )
        return Driver(backend, ByteTokenizer(), offload=offload)

    return start


def cached(d, prompt, **options):
    """The reply must be the one that a cold start gives."""
    job, cold = d.run(prompt, **options), Driver(ScriptedBackend(), ByteTokenizer())
    assert d.text(job) == cold.text(cold.run(prompt))
    return d.finish(job).cached_tokens


def saved(d, *prompts):
    for prompt in prompts:
        d.run(prompt)
        d.scheduler.cache.save_all()


def files(tmp_path, suffix):
    return sorted(tmp_path.glob(f"prompts-v1/*/*{suffix}"))


@pytest.mark.parametrize("rewinds", [True, False])
@pytest.mark.parametrize("tiers", [{}, {"memory": 10**6}, {"memory": 10**6, "disk": 0}], ids=str)
def test_an_evicted_prompt_comes_back_and_only_the_disk_outlasts_a_restart(start, rewinds, tiers):
    if "memory" in tiers and not hasattr(os, "memfd_create"):
        pytest.skip("files in memory need Linux")
    d = start(rewinds=rewinds, **tiers)
    assert [cached(d, prompt) for prompt in (A, B, C)] == [0, rewinds, rewinds]
    assert cached(d, A.replace("question", "another")) >= 401
    d.scheduler.cache.save_all()
    assert (cached(start(rewinds=rewinds, **tiers), B) >= 401) == (tiers.get("disk") != 0)


def test_other_weights_and_adapters_miss(start, tmp_path):
    saved(start(), A)
    assert cached(start(), A, blend=(("x", 1.0),)) == cached(start(quantize="q8"), A) == 0
    assert cached(start(), A) > 400
    (tmp_path / "model" / "model.safetensors").touch()
    assert cached(start(), A) == 0


@pytest.mark.parametrize("suffix", [".state", ".json"])
@pytest.mark.parametrize("seed", range(6))
def test_a_damaged_file_is_a_miss_and_is_written_anew(start, tmp_path, suffix, seed):
    saved(start(), A)
    (file,), random = files(tmp_path, suffix), Random(seed)
    data = bytearray(file.read_bytes())
    place = random.randrange(len(data))
    data[place] ^= 1
    file.write_bytes(data[: place if seed % 2 else None])
    d = start()
    assert cached(d, A) == 0
    d.scheduler.cache.save_all()
    assert cached(start(), A) > 400


def test_the_cap_drops_what_was_used_longest_ago(start, tmp_path):
    saved(start(), A, B)
    cap = sum(file.stat().st_size for file in files(tmp_path, ".state")) + 100
    for file in files(tmp_path, ".json"):
        os.utime(file, (0, 0))
    saved(start(disk=cap), A, C)
    assert [cached(start(), prompt) > 400 for prompt in (A, B, C)] == [True, False, True]


def test_a_conversation_keeps_one_file(start, tmp_path):
    d = start()
    saved(d, A[:280], A[:270] + "|other", A[:280] + "d" * 290)
    assert len(files(tmp_path, ".state")) == 1
    assert cached(start(), A[:280] + "d" * 290) > 560


def test_one_larger_than_the_cap_displaces_nothing(start, tmp_path):
    saved(start(), A[:300])
    before = files(tmp_path, ".state")
    saved(start(disk=before[0].stat().st_size + 100), B)
    assert files(tmp_path, ".state") == before


@pytest.mark.parametrize("seed", range(8))
def test_under_random_turns_and_restarts_every_reply_is_the_cold_one(start, seed):
    random, prompts, hits = Random(seed), [A[:20] + "|", B[:20] + "|"], 0
    tiers = {"rewinds": seed % 2 == 0, "disk": random.choice([9000, 10**9])}
    d = start(**tiers)
    for _ in range(25):
        stem = random.choice(prompts)[: random.choice([21, 300, 540])]
        prompts.append((stem + random.choice("cde") * random.choice([3, 290]))[:560] + "|")
        hits += cached(d, prompts[-1]) > 256
        if random.random() < 0.4:
            d.scheduler.cache.save_all()
            d = start(**tiers) if random.random() < 0.5 else d
    assert hits


def test_recalling_one_that_making_room_outdates_does_no_harm(start):
    d, stem = start(), "|ab|"
    saved(d, stem + "c" * 300)
    d.run(stem + "d" * 400)
    cached(d, stem + "c" * 301)
    assert cached(d, stem + "c" * 301) > 300


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_reply_goes_on_while_the_disk_reads(start, tmp_path, monkeypatch, is_damaged):
    saved(start(), A)
    if is_damaged:
        files(tmp_path, ".state")[0].write_bytes(b"?")
    d, has_read, checksum = start(), Event(), prefix_files._checksum
    monkeypatch.setattr(prefix_files, "_checksum", lambda f: has_read.wait(60) and checksum(f))
    stream = d.add("s", 100)
    d.step()
    job = d.add(A)
    d.step(20)
    assert (len(d.outputs[stream, 0]), d.outputs[job, 0]) == (21, [])
    has_read.set()
    until(lambda: d.step() or d.outputs[job, 0])
    d.drain()
    assert (d.finish(job).cached_tokens > 400) != is_damaged
    cold = Driver(ScriptedBackend(), ByteTokenizer())
    assert d.text(job) == cold.text(cold.run(A))


def test_only_the_owner_can_read_them(start, tmp_path):
    saved(start(), A)
    paths = [tmp_path / "prompts-v1", *tmp_path.glob("prompts-v1/**/*")]
    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths] == [0] * 4


def test_a_home_that_cannot_be_written_costs_only_the_saving(start, tmp_path, caplog):
    (tmp_path / "prompts-v1").touch()
    saved(d := start(), A, B)
    assert cached(d, B) > 400
    assert caplog.text.count("cannot be saved") == 1


@pytest.mark.parametrize("free", [10**8, 15 * 10**8])
def test_a_nearly_full_disk_costs_one_warning(start, tmp_path, caplog, monkeypatch, free):
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    saved(start(), A, B)
    assert caplog.text.count("GB free, and 2 GB are kept free") == 1
    assert not files(tmp_path, ".state")
