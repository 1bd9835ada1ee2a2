import json
import subprocess
import tomllib

import pytest
import yaml

from tests.support.server import warmlm
from warmlm.cli.clients import CLIENTS, Endpoint
from warmlm.cli.embedding_clients import EMBEDDING_CLIENTS

AWKWARD = Endpoint("http://127.0.0.1:1", 'my "é" $(model): 1', 12_345, None)


@pytest.mark.parametrize(
    ("client", "read"),
    [
        ("codex", tomllib.loads),
        *((client, json.loads) for client in ("opencode", "zed")),
        *((client, yaml.safe_load) for client in ("continue", "aider")),
    ],
)
def test_settings_parse_and_keep_an_awkward_name(client, read):
    parsed = repr([read(text) for _, text in CLIENTS[client](AWKWARD)])
    assert AWKWARD.model in parsed and AWKWARD.v1 in parsed and "12345" in parsed


@pytest.mark.parametrize("client", ["claude-code", "open-webui"])
def test_variables_survive_the_shell(client):
    ((_, text),) = CLIENTS[client](AWKWARD)
    assert f"={AWKWARD.model}\n" in subprocess.check_output(["sh", "-c", f"{text}\nenv"], text=True)


def test_continues_embedder_follows_its_chat_model_in_one_list():
    pieces = [*CLIENTS["continue"](AWKWARD), *EMBEDDING_CLIENTS["continue"](AWKWARD)]
    _, embedder = yaml.safe_load("\n".join(text for _, text in pieces))["models"]
    assert (embedder["model"], embedder["roles"]) == (AWKWARD.model, ["embed"])
    assert embedder["requestOptions"] == {"extraBodyProperties": {"truncate": True}}


def test_what_it_prints_works_and_no_file_is_written(echo, tmp_path):
    result = warmlm("connect", "anthropic", "--url", echo.url, home=tmp_path, HOME=tmp_path)
    exec(result.stdout, pasted := {})
    options = {"model": pasted["model"], "messages": [{"role": "user", "content": "hi"}]}
    assert pasted["client"].messages.create(max_tokens=9, **options).content[0].text == "hi"
    assert "256 tokens" in result.stdout
    assert not list(tmp_path.iterdir())


def test_it_warns_an_agent_of_a_small_context_and_names_what_is_unknown(echo, home):
    def said(*arguments):
        return warmlm("connect", *arguments, "--url", echo.url, home=home).stderr

    assert "256 tokens is tight" in said("codex")
    assert "no model 'x'" in said("zed", "--model", "x")
    assert "use openai, anthropic" in said("emacs")
