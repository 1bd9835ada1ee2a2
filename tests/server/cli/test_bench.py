import json
from random import Random
from xml.etree import ElementTree

import pytest

from tests.support.commands import command
from tests.support.server import Server, until
from warmlm.tuning.workloads import WORKLOADS
from warmlm_engines.tokenizer.huggingface import JsonTokenizer


def test_two_servers_are_compared_round_by_round(published, echo, home):
    with Server(published("llamacpp", "gemma4"), home=home) as server:
        arguments = [
            "bench",
            f"{server.url}/v1",
            echo.url,
            "--workload",
            "one-stream",
            "--pairs",
            3,
        ]
        ours, peer = json.loads(command(*arguments, "--json", home=home).stdout)["results"]
        chart = ["--chart", home / "chart.svg", "--label", "<ours>", "--label", echo.url]
        table = command(*arguments, *chart, home=home).stdout
    texts = [element.text for element in ElementTree.parse(home / "chart.svg").iter()]
    assert {"<ours>", "one-stream"} < set(texts)
    pairs = zip(ours["speed"]["rounds"], peer["speed"]["rounds"], strict=True)
    ratios = sorted(a / b for a, b in pairs)
    assert [ours["ratio"][key] for key in ("low", "median", "high")] == pytest.approx(ratios)
    assert (peer["ratio"], peer["model"]) == (None, str(echo.folder))
    assert echo.url in table


def test_adapters_are_found_and_each_is_used(tiny, lora, home):
    flags = [f"--adapter={name}={lora('qwen2').folder}" for name in "abcd"]
    with Server(tiny("qwen2").folder, *flags, home=home) as server:
        until(lambda: server.status()["state"] == "ready")
        assert [adapter["loaded"] for adapter in server.status()["adapters"]] == [False] * 4
        result = command("bench", server.url, "--workload=adapters", "--pairs=1", home=home)
        assert "tokens/s" in result.stdout
        assert [adapter["loaded"] for adapter in server.status()["adapters"]] == [True] * 4


def test_a_servers_refusal_is_reported_instead_of_a_speed(echo, home):
    result = command("bench", echo.url, "--workload", "shared-prompt", home=home)
    assert result.returncode == 1
    assert "maximum context length" in result.stderr


def test_the_shared_prompt_is_2000_tokens_and_new_each_round(smollm):
    def prompts(seed):
        return {
            b["messages"][0]["content"] for b in WORKLOADS["shared-prompt"].bodies(Random(seed))
        }

    (shared,) = prompts(0)
    assert len(JsonTokenizer(smollm).encode(shared)) == pytest.approx(2000, abs=2)
    assert prompts(1) != {shared}
