"""The Python API, on real weights and with no server."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Literal

import psutil
import pydantic
import pytest

import warmlm
from tests.support.calls import CITY
from tests.support.hub import Hub
from tests.support.server import bare_machine, environment, until, user

QUESTION = "What is the capital of France?"
ENDLESS = {"ignore_eos": True, "max_tokens": 1000}


@pytest.fixture(scope="module")
def pool(smollm, tiny, home):
    models = {
        "chat": {"source": smollm, "context": 2048},
        "tiny": {"source": tiny("llama").folder, "engine": "mlx"},
    }
    with warmlm.Pool(models, home=home) as pool:
        yield pool


def test_a_reply_whole_streamed_and_continued(pool):
    reply = pool.chat(QUESTION, temperature=0)
    assert ("Paris" in reply.text, reply.finish_reason) == (True, "stop")
    stream = pool.stream(QUESTION, temperature=0)
    pieces = [piece.text for piece in stream]
    assert len(pieces) > 2 and "".join(pieces) == stream.result().text == reply.text

    later = pool.chat([*user(QUESTION), reply.message, *user("And of Italy?")], max_tokens=2)
    assert later.cached_tokens >= reply.prompt_tokens and later.finish_reason == "length"
    assert pool.complete("1, 2, 3, 4,", max_tokens=2, temperature=0).result().text == " 5"


def test_a_class_in_and_an_instance_out(pool):
    class Capital(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]
        millions: int = pydantic.Field(ge=1, le=9)

    assert isinstance(pool.parse(QUESTION, Capital), Capital)
    with pytest.raises(warmlm.InvalidRequest, match="is no Capital"):
        pool.parse(QUESTION, Capital, max_tokens=2)


def test_a_tool_call(pool):
    city = {"type": "object", "properties": {"city": {"const": "Oslo"}}, "required": ["city"]}
    tools = [{"function": {"name": "sun", "parameters": CITY | city}}]
    reply = pool.chat("Sun?", tools=tools, tool_choice="required", parallel_tool_calls=False)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("sun", {"city": "Oslo"})]
    assert reply.message["tool_calls"][0]["function"]["arguments"] == '{"city": "Oslo"}'


def test_cancelling_stops_the_work_from_any_thread(pool):
    with pool.stream("hi", **ENDLESS) as stream:
        first = next(stream)
    assert (stream.result().text, stream.result().finish_reason) == (first.text, "cancelled")
    stream = pool.stream("hi", **ENDLESS)
    threading.Timer(0.05, stream.cancel).start()
    assert stream.result().finish_reason == "cancelled"
    until(lambda: pool.metrics()["chat"].running == 0)


def test_threads_share_it_and_each_picks_an_adapter(pool, lora):
    def say(adapter):
        return pool.chat("hi", model="tiny", adapter=adapter, temperature=0, max_tokens=8).text

    pool.add_adapter("mine", lora("llama").folder, model="tiny")
    with ThreadPoolExecutor() as threads:
        texts = list(threads.map(say, [[], "mine"] * 2))
    assert texts[0] == texts[2] != texts[1] == texts[3]
    assert pool.metrics()["tiny"].tally.generated_tokens == 32
    pool.remove_adapter("mine", model="tiny")
    with pytest.raises(warmlm.UnknownModel, match="no adapter 'mine'"):
        say("mine")
    pool.unload("tiny")
    assert pool.metrics()["tiny"].state == "unloaded"


def test_mistakes_are_named(pool):
    with pytest.raises(TypeError, match="temprature"):
        pool.chat("hi", temprature=0)
    with pytest.raises(TypeError, match="list of strings"):
        pool.embed([None], model="chat")
    with pytest.raises(warmlm.InvalidRequest, match="temperature"):
        pool.chat("hi", temperature=9)
    with pytest.raises(warmlm.ContextOverflow):
        pool.chat("a b " * 2000)
    with pytest.raises(warmlm.SettingsError, match="did you mean context"):
        warmlm.Pool({"a": {"source": "org/name", "contxt": 5}})


def test_closing_fails_a_reply_and_leaves_no_process(tiny, home):
    before = set(psutil.Process().children())
    with warmlm.Pool({"a": tiny("qwen2").folder}, home=home) as pool:
        streams = [pool.stream("hi", ignore_eos=True) for _ in range(20)]
        next(streams[0])
    with pytest.raises(warmlm.ModelUnavailable):
        streams[-1].result()
    with pytest.raises(warmlm.ModelUnavailable, match="closed"):
        pool.chat("hi")
    assert set(psutil.Process().children()) == before


def test_a_root_set_in_code_takes_everything_and_downloads_report_their_progress(tiny, tmp_path):
    program = """if True:
        import warmlm
        seen = []
        warmlm.Pool({"a": "org/tiny"}, home="root", on_download=seen.append).load()
        print(max((p.done_bytes, p.total_bytes, p.file) for p in seen))"""
    files = {file.name: file.read_bytes() for file in tiny("qwen2").folder.iterdir()}
    with Hub() as hub:
        hub.repositories["org/tiny"] = files
        env = environment(tmp_path / "unused", **bare_machine(tmp_path), HF_ENDPOINT=hub.url)
        env = {k: v for k, v in env.items() if k not in ("HF_HUB_CACHE", "HF_HOME")}
        options = {
            "cwd": tmp_path,
            "env": env,
            "capture_output": True,
            "text": True,
            "timeout": 120,
        }
        result = subprocess.run([sys.executable, "-c", program], **options)
    size = len(files["model.safetensors"])
    assert result.stdout.strip() == str((size, size, "model.safetensors")), result.stderr
    assert {"hub", "converted"} <= {each.name for each in (tmp_path / "root").iterdir()}
    assert not (tmp_path / "unused").exists() and "%|" not in result.stderr


def test_the_command_imports_nothing_heavy_for_its_help():
    code = "import sys, warmlm.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pydantic", "fastapi", "httpx2", "psutil", "asyncio"}.isdisjoint(modules)


@pytest.mark.parametrize("model", ["chat", "tiny"])
def test_choices_with_their_probabilities_under_a_regex(pool, model):
    options = {"model": model, "n": 2, "regex": "[a-c]{4}", "logprobs": True, "top_logprobs": 2}
    options |= {"typical_p": 0.9, "dry_multiplier": 1, "bad_words": ["abc"]}
    for reply in (pool.chat("hi", **options), pool.complete("hi", **options).result()):
        assert [len(choice.text) for choice in reply.choices] == [4, 4]
        for choice in reply.choices:
            assert "".join(entry.token for entry in choice.logprobs) == choice.text
            assert all(len(entry.top_logprobs) == 2 for entry in choice.logprobs)


def test_probabilities_come_only_when_they_are_asked_for(pool):
    for ask in (pool.stream, pool.complete):
        assert not ask("hi", max_tokens=1, logprobs=False).result().logprobs
        with pytest.raises(warmlm.InvalidRequest, match="top_logprobs needs logprobs"):
            ask("hi", top_logprobs=2)


def test_cancelling_a_task_stops_its_work(pool):
    async def main():
        assert (await pool.achat("hi", max_tokens=2)).completion_tokens <= 2
        async with pool.stream("hi", ignore_eos=True, max_tokens=3) as stream:
            assert "".join([piece.text async for piece in stream]) == (await stream.aresult()).text
        task = asyncio.create_task(pool.achat("hi", **ENDLESS))
        await asyncio.to_thread(until, lambda: pool.metrics()["chat"].running)
        task.cancel()
        await asyncio.wait([task])
        with pytest.raises(warmlm.InvalidRequest, match="This model is for chat"):
            await pool.aembed(["hi"], model="chat", dimensions=4)

    before = pool.metrics()["chat"].tally.generated_tokens
    asyncio.run(main())
    until(lambda: pool.metrics()["chat"].running == 0)
    assert pool.metrics()["chat"].tally.generated_tokens - before < ENDLESS["max_tokens"]


def test_the_version_is_the_packages():
    assert warmlm.__version__ == version("warmlm")
