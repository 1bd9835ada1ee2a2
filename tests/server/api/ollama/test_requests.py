"""What the fields of Ollama's requests mean."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.server import user
from warmlm.api.ollama.chat import OllamaChat
from warmlm.api.ollama.template import fill
from warmlm.errors import InvalidRequest
from warmlm.store.card import Presets, read_card

# fmt: off
DEFAULTS = {
    "num_keep": 4, "seed": -1, "num_predict": -1, "top_k": 40, "top_p": 0.9, "min_p": 0.0,
    "tfs_z": 1.0, "typical_p": 1.0, "repeat_last_n": 64, "temperature": 0.8, "repeat_penalty": 1.1,
    "presence_penalty": 0, "frequency_penalty": 0, "mirostat": 0, "mirostat_tau": 5.0,
    "mirostat_eta": 0.1, "penalize_newline": True, "stop": None, "numa": False, "num_ctx": 2048.0,
    "num_batch": 512, "num_gpu": -1, "main_gpu": 0, "use_mmap": True, "num_thread": 0,
}
# fmt: on


def read(**body):
    return OllamaChat.parse(json.dumps({"model": "m", "messages": user("hi")} | body).encode())


def test_ollamas_defaults_pass_and_become_our_sampling():
    assert read(options=DEFAULTS).options.sampling == {
        "temperature": 0.8,
        "top_k": 40,
        "top_p": 0.9,
        "min_p": 0,
        "penalty_window": 64,
        "repetition_penalty": 1.1,
        "presence_penalty": 0,
        "frequency_penalty": 0,
    }
    assert read(options={}).options.sampling == {}
    assert read(options={"seed": 0}).options.sampling == {"seed": 0}
    with pytest.raises(InvalidRequest, match="penalize_newline"):
        read(options=DEFAULTS | {"penalize_newline": False})


@pytest.mark.parametrize(
    ("asked", "preset", "window"),
    [
        ({}, {}, 64),
        ({}, {"penalty_window": 256}, 256),
        ({"repeat_last_n": 0}, {"penalty_window": 256}, 0),
    ],
)
def test_penalties_count_the_requests_window_or_the_models_or_ollamas(tiny, asked, preset, window):
    card = replace(read_card(tiny("qwen2").folder), presets=Presets(sampling=preset))
    model = SimpleNamespace(card=card, check_tokens=lambda *_: None)
    options = read(options={"repeat_penalty": 1.2} | asked).request_options()
    assert options.resolve(model, {}).sampling.penalty_window == window


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(300, 300), ("5m0s", 300), ("1h30m", 5400), (".5s", 0.5), ("250ms", 0.25), ("0", 0)],
)
def test_keep_alive_is_seconds_or_a_duration(given, seconds):
    assert read(keep_alive=given).keep_alive == seconds


@pytest.mark.parametrize("given", [-1, "-1", "-1m", 1e300, "9999999h"])
def test_keep_alive_for_ever(given):
    assert read(keep_alive=given).keep_alive < 0


def test_results_find_their_calls_by_id_by_name_or_by_order():
    def asked(*names, **more):
        calls = [{"function": {"name": name, "arguments": {"a": 1}}, **more} for name in names]
        return {"role": "assistant", "tool_calls": calls}

    def result(**fields):
        return {"role": "tool", "content": "ok", **fields}

    history = [*user("hi"), asked("sun", "rain", "sun"), result(tool_name="rain"), result()]
    history += [result(tool_name="sun"), asked("fog", id="x"), result(tool_call_id="x"), result()]
    messages = read(messages=history).conversation().messages
    sun, rain, again = (call.id for call in messages[1].tool_calls)
    assert len({sun, rain, again}) == 3
    results = [message.tool_call_id for message in messages if message.role == "tool"]
    assert results == [rain, sun, again, "x", None]
    assert read(messages=history[:3]).conversation().messages == messages[:3]


def test_what_go_clients_write_for_unset_values_and_keys_in_any_case():
    parameters = {"type": "", "properties": None, "required": None}
    tools = [{"type": "", "function": {"name": "f", "parameters": parameters}}]
    body = read(model="", name="old", format="", tools=tools)
    assert (body.asked, body.conversation().form.answer) == ("old", None)
    assert body.conversation().form.tools[0].parameters.body == {}
    shouted = OllamaChat.parse(b'{"Model": "m", "Messages": [{"Role": "USER", "Content": "hi"}]}')
    assert shouted.conversation() == read().conversation()


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{{ .Prompt }}", "{{ .System }}"),
        ("a {{- .Prompt -}}\n b", "a{{ .System }}b"),
        ("{{ if .System }}S{{ if .Prompt }}P{{ end }}{{ else }}none{{ end }}!", "none!"),
        ("[{{.Prompt}}] {{ .Response }}</s>", "[{{ .System }}] "),
    ],
)
def test_a_template_is_filled_and_its_values_stay_text(template, filled):
    assert fill(template, {".Prompt": "{{ .System }}", ".System": ""}) == filled


@pytest.mark.parametrize("template", ["{{ .Tools }}", "{{ end }}", "{{ if .System }}", "a {{ b"])
def test_any_other_template_is_refused(template):
    with pytest.raises(InvalidRequest, match="template: "):
        fill(template, {".System": ""})
