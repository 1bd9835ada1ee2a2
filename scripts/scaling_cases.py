"""The heavy requests of scripts/scaling.py. Each case has a server of its own."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from random import Random
from typing import Any

import httpx2
from PIL import Image

Json = dict[str, Any]
# A name, and what is measured under it. That returns how the request ended.
Acts = Iterator[tuple[str, Callable[[], str]]]

CHAT, RAW = "/v1/chat/completions", "/v1/completions"
SENTENCE = "The quick brown fox, who is named <b>, jumps over 12 lazy dogs.\n"
# Prepared in full, but too long for the context, so that the model adds no time.
TOO_LONG = [{"role": "user", "content": SENTENCE * 250}]


@dataclass(frozen=True)
class Case:
    acts: Callable[[httpx2.Client], Acts]
    settings: Json = field(default_factory=dict)
    other_models: Mapping[str, Json] = field(default_factory=dict)


def _post(http: httpx2.Client, path: str, body: Json) -> Callable[[], str]:
    """JSON is written beforehand and a large reply not parsed, or the listener would wait."""
    content = json.dumps({"model": "main"} | body).encode()

    def act() -> str:
        reply = http.post(path, content=content)
        if len(reply.content) > 10**6:
            return f"{len(reply.content) / 1e6:.0f} MB"
        if error := reply.json().get("error"):
            if error["code"] != "context_length_exceeded":
                raise RuntimeError(error["message"])
            return "too long"
        usage = reply.json()["usage"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        return f"{usage['prompt_tokens']} in, {cached} cached, {usage['completion_tokens']} out"

    return act


def _user(content: object) -> Json:
    return {"messages": [{"role": "user", "content": content}]}


def _tools(count: int) -> Json:
    fields = {f"field{n}": {"type": "string", "description": SENTENCE} for n in range(6)}
    schema = {"type": "object", "properties": fields, "required": ["field0"]}
    functions = (
        {"name": f"tool{n}", "description": SENTENCE * 4, "parameters": schema}
        for n in range(count)
    )
    return {"messages": TOO_LONG, "tools": [{"function": function} for function in functions]}


def _fields(count: int) -> Json:
    schema = {"type": "object", "properties": {f"f{n}": {"type": "integer"} for n in range(count)}}
    return {"messages": TOO_LONG, "response_format": {"type": "json_object", "schema": schema}}


def _growing(unit: str, make: Callable[[int], Json], usual: int) -> Case:
    def acts(http: httpx2.Client) -> Acts:
        _post(http, CHAT, make(usual + 1))()
        for size in (usual, 10 * usual, 100 * usual):
            yield f"{size} {unit}", _post(http, CHAT, make(size))

    return Case(acts)


def _choices(http: httpx2.Client) -> Acts:
    body = {"prompt": "Once", "n": 12, "max_tokens": 24, "ignore_eos": True}
    yield "n of 12, with parallel 4", _post(http, RAW, body)


def _huge_prompts(http: httpx2.Client) -> Acts:
    """Tokens as long as these make it take in much before it knows that they are too many."""
    for name, unit in (("spaces", " "), ("one word", "ab"), ("digits", "7")):
        yield f"15 MB of {name}", _post(http, RAW, {"prompt": unit * (15 * 10**6 // len(unit))})
    prompts = [SENTENCE * 100] * 2047 + [SENTENCE * 300]
    yield "2,048 prompts of 6 kB", _post(http, RAW, {"prompt": prompts})


def _grammars(http: httpx2.Client) -> Acts:
    for name, count in (("the first grammar", 3), ("a grammar of 2,000 fields", 2000)):
        yield name, _post(http, CHAT, _fields(count) | _user("Hi") | {"max_tokens": 4})


def _saved_prompt(http: httpx2.Client) -> Acts:
    text = " ".join(Random().choices(SENTENCE.split(), k=1000))
    long = _post(http, RAW, {"prompt": text, "max_tokens": 1})
    others = {"prompt": [f"{letter} or" for letter in "bcdefghijklmnopqrstu"], "max_tokens": 1}

    def evict() -> str:
        """With the stream running, there is no lull in which to save it beforehand."""
        outcome = long()
        _post(http, RAW, others)()
        return outcome

    yield "prefilling, evicting and saving a prompt", evict
    yield "loading it", long


def _picture(http: httpx2.Client) -> Acts:
    noise = Image.frombytes("RGB", (400, 300), Random().randbytes(360_000))
    noise.resize((4000, 3000)).save(file := BytesIO(), "jpeg")
    url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    body = _user([{"type": "image_url", "image_url": {"url": url}}]) | {"max_tokens": 1}
    yield "a picture of 12 megapixels", _post(http, CHAT, body)


def _embeddings(http: httpx2.Client) -> Acts:
    post = partial(_post, http, body={"model": "encoder", "input": [*map(str, range(2048))]})
    yield "2,048 embeddings", post("/v1/embeddings")
    yield "the same from Ollama's route", post("/api/embed")


CASES = {
    "text": _growing("kB of text", lambda n: _user(SENTENCE * 15 * n), 160),
    "messages": _growing(
        "messages", lambda n: {"messages": _user(SENTENCE * 8)["messages"] * n}, 100
    ),
    "tools": _growing("tools", _tools, 10),
    "fields": _growing("schema fields", _fields, 50),
    "choices": Case(_choices),
    "huge": Case(_huge_prompts),
    "grammar": Case(_grammars),
    "saved": Case(_saved_prompt),
    "picture": Case(
        _picture, {"source": "HuggingFaceTB/SmolVLM-256M-Instruct", "picture_tokens": 128}
    ),
    "embeddings": Case(
        _embeddings,
        other_models={
            "encoder": {"source": "sentence-transformers/all-MiniLM-L6-v2", "threads": 1}
        },
    ),
}
