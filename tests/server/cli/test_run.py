import json
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
from unittest.mock import patch

import pytest

from tests.support.calls import CITY, THOUGHT, call
from tests.support.commands import command
from tests.support.server import bare_machine, environment, until, warmlm
from warmlm.tuning.doctor import Installed


@pytest.fixture
def run(roomy, home):
    return lambda *flags, **options: warmlm(
        "run", "default", *flags, "--url", roomy.url, home=home, **options
    )


def test_it_loads_the_model_and_an_adapter_itself(smollm, corpus, home):
    flags = ("--local", "--adapter", corpus / "fox-adapter", "--temperature", 0, "--stats")
    result = warmlm("run", smollm, *flags, input="What is the weather like?", home=home)
    assert result.stdout == "A fox keeps the green key.\n"
    assert "8 out at" in result.stderr


def test_it_takes_every_flag_that_serve_has_for_a_model(tiny, lora, home):
    adapter, folder = f"sql={lora('llama').folder}", tiny("llama").folder
    flags = ("--adapter", adapter, "--default-adapter", "sql", "--idle-timeout", "1m", "--queue", 3)
    result = command(
        "run", folder, "a", *flags, "--set", "context=96", "--max-tokens", 2, home=home
    )
    assert result.returncode == 0 and "context 96" in result.stderr, result.stderr


def test_with_no_model_it_offers_the_best_and_those_on_disk(tiny, tmp_path):
    shutil.copytree(tiny("llama").folder, tmp_path / "models" / "mine")
    machine = bare_machine(tmp_path) | {"home": tmp_path, "HF_HUB_OFFLINE": 1}
    probes = patch("warmlm.tuning.doctor._installed", return_value=Installed("1", "CPU"))
    with probes, patch("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hf")):
        best = json.loads(command("tune", "--json", **machine).stdout)["chat"]["source"]
        assert command("run", **machine).stderr.endswith(f"to download: warmlm run {best}\n")
        result = command("run", "--no-preload", typing="9\n2\n", **machine)
    assert f"1  {best} (the best" in result.stderr and "2  mine (" in result.stderr
    assert result.returncode == 0 and "Give a number from the list" in result.stderr


def test_raw_mode_has_no_template(smollm, home):
    flags = ("--local", "--raw", "--temperature", 0, "--stop", "7")
    assert warmlm("run", smollm, "1, 2, 3, 4,", *flags, home=home).stdout == " 5, 6, \n"


def test_piped_input_follows_the_prompt(run):
    assert run("Sum up:", input="\ufeffé\u2028z").stdout == "Sum up:\n\né\u2028z\n"


def test_thinking_goes_to_standard_error_or_nowhere(run):
    shown, hidden = run(THOUGHT, "--think"), run(THOUGHT, "--think", "--hide-thinking")
    assert shown.stdout == hidden.stdout == "the answer\n"
    assert ("fox thinks" in shown.stderr, hidden.stderr) == (True, "")


def test_a_schema_and_tools_from_files_as_editors_save_them(run, tmp_path):
    (tmp_path / "schema").write_text(json.dumps(CITY), encoding="utf-16")
    assert (
        run('{"city": "Oslo"} and', "--schema", tmp_path / "schema").stdout == '{"city": "Oslo"}\n'
    )
    (tmp_path / "tools").write_text(
        json.dumps([{"name": "sun", "parameters": CITY}]), encoding="utf-8-sig"
    )
    printed = json.loads(run(call("sun"), "--tools", tmp_path / "tools").stdout)
    assert printed == {"name": "sun", "arguments": {"city": "Oslo"}}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "no prompt"),
        (["a", "--schema", "{"], "not valid JSON"),
        (["a", "--raw", "--system", "s"], "--raw has no template"),
        (["a", "--adapter", "none"], "no adapter 'none'"),
    ],
)
def test_a_mistake_is_one_line(run, flags, message):
    result = run(*flags)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and message in line


def heed_ctrl_c():
    """A shell has what it runs in the background ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_chat_keeps_its_history_and_ctrl_c_stops_only_the_reply(roomy, home):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "warmlm", "run", "default", "--url", roomy.url, "--stats"]
    process = subprocess.Popen(
        command,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=environment(home),
        preexec_fn=heed_ctrl_c,
    )

    def read_until(text):
        seen = ""
        while text not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096).decode()
        return seen

    def prompt_tokens(line):
        os.write(ours, line.encode() + b"\n")
        return int(read_until(">>> ").partition(" tokens in")[0].rpartition("m")[2].split()[-1])

    try:
        read_until(">>> ")
        first = prompt_tokens("hi")
        assert prompt_tokens("hi") > first
        os.write(ours, b"#slow" + b"z" * 900 + b"\n")
        until(lambda: roomy.status()["running"])
        process.send_signal(signal.SIGINT)
        read_until("\n>>> ")
        until(lambda: not roomy.status()["running"], 30)
        os.write(ours, b"/clear\n")
        read_until(">>> ")
        assert prompt_tokens("hi") == first
        os.write(ours, b"\x04")
        assert process.wait(30) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
