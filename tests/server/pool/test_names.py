"""Made names and a request's wishes, on a pool of real models."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

from warmlm.chat.conversation import Conversation, Message
from warmlm.errors import Conflict, Forbidden, InvalidRequest, SourceError, UnknownModel
from warmlm.inference.chat import with_presets
from warmlm.inference.events import ChoiceDelta
from warmlm.inference.options import RequestOptions
from warmlm.pool import ModelPool
from warmlm.pool.configuration import Configuration
from warmlm.store import hub_cache
from warmlm.store.card import Presets
from warmlm.store.source import parse_source
from warmlm.upstream.member import UpstreamMember
from warmlm_engines.protocol import Generation

FOX = Presets(
    sampling={"temperature": 0},
    max_tokens=6,
    system='Be a "fox" 🦊.\n',
    messages=(("user", "Who?"), ("assistant", "Me.")),
)


@pytest.fixture
def start(published, tmp_path, monkeypatch):
    """Makes a pool whose one model is `org/m:Q4_0`, as if it had been pulled."""
    for variable in ("HOME", "WARMLM_HOME", "OLLAMA_MODELS"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub_cache, "caches", lambda: [tmp_path / "hub"])
    storage = tmp_path / "hub" / "models--org--m"
    (storage / "blobs").mkdir(parents=True), (storage / "snapshots" / "a").mkdir(parents=True)
    blob = shutil.copy(published("llamacpp", "gemma4"), storage / "blobs" / ("b" * 64))
    (storage / "snapshots" / "a" / "m-Q4_0.gguf").symlink_to(blob)

    @asynccontextmanager
    async def started(sources=(), **flags):
        configuration = Configuration(sources={each: each for each in sources}, every_model=flags)
        pool = ModelPool(configuration.read(), tmp_path, UpstreamMember, configuration)
        try:
            yield pool
        finally:
            await pool.close()

    return started


async def reply(member, *messages, **options):
    conversation = Conversation(tuple(Message(*each) for each in messages))
    events = [event async for event in member.chat(conversation, RequestOptions(**options))]
    text = "".join(e.reasoning + e.content for e in events if isinstance(e, ChoiceDelta))
    return text, events[-1].prompt_tokens, events[-1].completion_tokens


def names(pool):
    return [member.name for member in pool]


def test_a_made_name_is_its_base_with_presets_and_outlasts_a_restart(start, tmp_path):
    async def scenario():
        async with start() as pool:
            await pool.changes.derive("fox:latest", "org/m", FOX)
            await pool.changes.derive("brief", "Fox", Presets(max_tokens=2))
            copy = await pool.changes.derive("copy", "org/m")
            files = [await each.files() for each in (pool.get("org/m"), copy, pool.get("fox"))]
            assert files[0].digest == files[1].digest != files[2].digest
        async with start() as pool:
            base, fox, hi = pool.get("org/m"), pool.get("fox"), ("user", "Hi")
            same = {"generation": Generation(max_tokens=6), "sampling": {"temperature": 0}}
            expected = await reply(base, ("system", FOX.system), *FOX.messages, hi, **same)
            assert await reply(fox, hi) == expected
            assert (await reply(pool.get("brief"), hi))[1:] == (expected[1], 2)
            own = ("system", "No.")
            assert await reply(fox, own, hi) == await reply(base, own, *FOX.messages, hi, **same)
            assert (base.tally.load_count, pool.bases) == (1, [base])

    asyncio.run(scenario())
    assert json.loads((tmp_path / "names-v1.json").read_text())["version"] == 1


def test_a_made_names_examples_replace_those_of_its_base():
    own = Presets(messages=(("user", "Why?"), ("assistant", "So.")))
    asked = Conversation((Message("user", "Hi"),))
    texts = [m.text for m in with_presets(with_presets(asked, own), FOX).messages]
    assert texts == [FOX.system, "Why?", "So.", "Hi"]


def test_a_renamed_model_keeps_its_files_until_its_last_name_goes(start, tmp_path):
    async def scenario():
        async with start() as pool:
            await pool.changes.derive("new", "org/m")
            assert await pool.changes.delete("org/m") == 0
        async with start() as pool:
            assert names(pool) == ["new"]
            assert await pool.get("new").files()
            assert await pool.changes.delete("new") > 0
            assert names(pool) == []

    asyncio.run(scenario())
    assert not list((tmp_path / "hub").iterdir())


def test_a_name_in_ollamas_store_is_pulled_from_there(start, published, tmp_path):
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{'c' * 64}"}
    (tmp_path / "blobs").mkdir()
    shutil.copy(published("llamacpp", "gemma4"), tmp_path / "blobs" / f"sha256-{'c' * 64}")
    for name in ("library/llama3.2/latest", "me/fox/v2"):
        manifest = tmp_path / "manifests" / "registry.ollama.ai" / name
        manifest.parent.mkdir(parents=True)
        manifest.write_text(json.dumps({"layers": [layer]}))

    with pytest.raises(SourceError, match=r"write ollama:llama3\.2:latest"):
        parse_source("llama3.2")

    async def scenario():
        async with start(sources=["org/m:Q4_0"]) as pool:
            for name, served in [("llama3.2", "llama3.2:latest"), ("me/fox:v2", "me/fox:v2")]:
                with pytest.raises(UnknownModel):
                    pool.get(name)
                *_, done = [event async for event in pool.changes.pull(name)]
                assert done.model == pool.get(name).name == f"ollama:{served}"
                with pytest.raises(Forbidden, match="ollama rm"):
                    await pool.changes.delete(name)

    asyncio.run(scenario())


def test_a_name_that_cannot_be_made_is_refused_and_a_damaged_file_is_kept(start, tmp_path):
    async def scenario():
        async with start() as pool:
            for name, base, presets, refusal in [
                ("a+b", "org/m", None, InvalidRequest),
                ("default", "org/m", None, InvalidRequest),
                ("x", "org/m", Presets(sampling={"top_p": 2}), InvalidRequest),
                ("x", "org/m", Presets(sampling={"temperature": float("inf")}), InvalidRequest),
                ("x", "absent", None, UnknownModel),
                ("x", "org/m+absent", None, UnknownModel),
                ("ORG/m", "org/m", None, Conflict),
            ]:
                with pytest.raises(refusal):
                    await pool.changes.derive(name, base, presets)
        (tmp_path / "names-v1.json").write_text('{"version": 2}')
        async with start() as pool:
            assert names(pool) == ["org/m:Q4_0"]
            with pytest.raises(Conflict, match=r"names-v1\.json: version: .*mend it"):
                await pool.changes.derive("x", "org/m")

    asyncio.run(scenario())
    assert (tmp_path / "names-v1.json").read_text() == '{"version": 2}'


def test_the_names_file_may_be_linked_and_edited_by_hand(start, tmp_path):
    made = {"base": "org/m:Q4_0", "source": "org/m:Q4_0", "modified": "2025-01-02"}
    text = json.dumps({"made": {"mine": made | {"presets": {"system": "é", "max_tokens": -1}}}})
    (kept := tmp_path / "kept.json").write_text(text, encoding="utf-8-sig")
    (tmp_path / "names-v1.json").symlink_to(kept)

    async def scenario():
        async with start() as pool:
            mine, copy = pool.get("mine"), await pool.changes.derive("copy", "mine")
            assert copy.record.presets == Presets(system="é")
            assert mine.record.modified < copy.record.modified
            assert "copy" in json.loads(kept.read_text())["made"]
            kept.write_text(text.replace("system", "sytsem"))
            with pytest.raises(Conflict, match="sytsem"):
                await pool.changes.derive("other", "mine")

    asyncio.run(scenario())


def test_a_source_may_be_spelled_as_for_ollama_or_gets_advice(start):
    for text in ("hf.co/org/m", "HF.co/org/m:latest", "huggingface.co/org/m"):
        assert parse_source(text) == parse_source("org/m")
    assert parse_source("hf.co/org/m:Q4_0") == parse_source("org/m:Q4_0")
    with pytest.raises(SourceError, match="write unsloth/Qwen3-4B-GGUF"):
        parse_source("qwen3:4b")


def test_keep_alive_replaces_the_idle_timeout_for_one_stay(start):
    async def seconds_left(member, keep_alive):
        one = Generation(max_tokens=1)
        await reply(member, ("user", "Hi"), generation=one, keep_alive=keep_alive)
        expiry = (await member.status()).expires_at
        return expiry and round((expiry - datetime.now(UTC)).total_seconds(), -2)

    async def scenario():
        async with start(idle_timeout=1000) as pool:
            member = pool.get("default")
            left = [await seconds_left(member, each) for each in (None, 5000, None, -1)]
            assert left == [1000, 5000, 5000, None]
            await seconds_left(member, 0)
            await member.ended()
            assert (member.state, member.tally.load_count) == ("unloaded", 1)
            assert await seconds_left(member, None) == 1000

    asyncio.run(asyncio.wait_for(scenario(), 90))


def test_a_wish_for_context_reloads_only_to_grow_and_only_if_it_may(start, monkeypatch):
    monkeypatch.setattr("warmlm.pool.memory.sizing._LONGEST_DEFAULT_CONTEXT", 512)

    async def after(member, wish):
        await member.ask_for(wish)
        return (await member.status()).context

    async def scenario():
        async with start() as pool:
            member = pool.get("default")
            trained = (await member.card()).footprint.trained_context
            loads = []
            for wish, context in [(256, 512), (1024, 1024), (600, 1024), (1024, 1024)]:
                assert await after(member, wish) == context
                await member.load()
                loads.append(member.tally.load_count)
            assert loads == [1, 2, 2, 2]
            long = await pool.changes.derive("long", "org/m", Presets(context=1500))
            assert [await each.context() for each in (long, member)] == [1500, 1024]
            budget = pool.machine.budgets["system"]
            budget.total, whole = (await member.status()).estimate.weights, budget.total
            assert (await after(member, 2000), member.state) == (1024, "ready")
            budget.total = whole
            assert await after(member, 10**9) == trained
        async with start(context=300) as pool:
            assert await after(pool.get("default"), 1024) == 300

    asyncio.run(scenario())


def test_a_model_is_sized_as_alone_only_while_it_is(start, published, tmp_path):
    async def scenario():
        async with start() as pool:
            planner = pool.get("default")._planner
            assert planner.alone and await planner.expected()
            (tmp_path / "models").mkdir()
            shutil.copy(published("llamacpp", "gemma4"), tmp_path / "models" / "other.gguf")
            await pool.refresh("other")
            assert (names(pool), planner.alone) == (["org/m:Q4_0", "other"], False)
            assert planner.last_plan is None

    asyncio.run(scenario())


def test_a_request_that_its_models_deletion_overtakes_is_told_so(start, tmp_path):
    async def scenario():
        async with start() as pool:
            member = pool.get("org/m")
            (tmp_path / "hub/models--org--m/snapshots/a/m-Q4_0.gguf").unlink()
            await pool.refresh()
            with pytest.raises(UnknownModel, match="was deleted before this request could begin"):
                await reply(member, ("user", "hi"))

    asyncio.run(scenario())
