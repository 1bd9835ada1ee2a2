"""What the soak asks, and how it tells that a reply is the request's own.

Under a grammar, a reply must spell a number that no other request has. Without one, it must give
the probabilities that this prompt has always had, which another prompt's KV or picture would alter.
"""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from random import Random
from typing import Any

from PIL import Image

Json = dict[str, Any]

_QUESTIONS, _PICTURES, _LONG_PROMPTS = 60, 10, 12
# Batches and f16 move a log-probability by thousandths, and another prompt by tenths.
_TOLERANCE = 0.03


@dataclass(frozen=True)
class Question:
    path: str
    body: Json
    # The number that the reply must spell; or else what decides its figures.
    tag: str | None = None
    key: tuple[object, ...] = ()


def embedding(random: Random) -> Question:
    path, text = random.choice(["/v1/embeddings", "/api/embed"]), f"text {random.randrange(50)}"
    return Question(path, {"input": text}, key=(text,))


def generation(number: int, random: Random, *, sees: bool) -> Question:
    if random.random() < 0.12:
        return _dictated(str(10**7 + number), random)
    text = f"the dog {random.randrange(_QUESTIONS)}"
    if random.random() < 0.02:
        # Long enough to be saved to disk, and more of them than the KV holds.
        text = "".join(Random(random.randrange(_LONG_PROMPTS)).choices("bcfgkpvwxz", k=270))
    picture = random.randrange(_PICTURES) if sees and random.random() < 0.15 else None
    files = [] if picture is None else [_picture(picture)]
    key, ollama = (text, picture), {"logprobs": True, "top_logprobs": 1}
    ollama_options = {"think": False, "options": {"num_predict": 2, "temperature": 0}}
    match random.randrange(3 if files else 4):
        case 0:
            urls = ({"url": f"data:image/png;base64,{file}"} for file in files)
            parts = [{"type": "image_url", "image_url": url} for url in urls]
            messages = _user([*parts, {"type": "text", "text": text}])
            body = {"messages": messages, "max_tokens": 2, "temperature": 0, **ollama}
            return Question("/v1/chat/completions", body, key=("openai", *key))
        case 1:
            messages = [{"role": "user", "content": text, "images": files}]
            body = {"messages": messages, **ollama, **ollama_options}
            return Question("/api/chat", body, key=("chat", *key))
        case 2:
            body = {"prompt": text, "images": files, **ollama, **ollama_options}
            return Question("/api/generate", body, key=("generate", *key))
    choices = 10 if random.random() < 0.02 else 1
    body = {"prompt": text, "max_tokens": 2, "temperature": 0, "logprobs": 1, "n": choices}
    return Question("/v1/completions", body, key=("raw", *key))


def _dictated(tag: str, random: Random) -> Question:
    schema, messages = {"const": int(tag)}, _user(tag)
    form = {"type": "json_schema", "name": "n", "schema": schema}
    bodies: dict[str, Json] = {
        "/v1/chat/completions": {
            "messages": messages,
            "response_format": {"type": "json_schema", "json_schema": form},
        },
        "/v1/responses": {"input": tag, "text": {"format": form}},
        "/v1/messages": {
            "messages": messages,
            "max_tokens": 200,
            "output_config": {"format": {"type": "json_schema", "schema": schema}},
        },
        "/api/chat": {"messages": messages, "format": schema, "think": False},
    }
    return Question(*random.choice(list(bodies.items())), tag)


def _user(content: object) -> list[Json]:
    return [{"role": "user", "content": content}]


@cache
def _picture(number: int) -> str:
    pixels = Image.frombytes("RGB", (3, 2), Random(number).randbytes(18))
    pixels.resize((24, 8 + number % 9)).save(file := BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()


class Judge:
    def __init__(self) -> None:
        self._first: dict[tuple[object, ...], float] = {}

    def verdict(self, model: str, question: Question, events: list[Json]) -> str:
        if question.tag:
            texts = ("choices", "message", "delta", "output", "content", "text")
            text = "".join(each for each in _within(events, texts) if isinstance(each, str))
            return (
                "spelt its number" if re.findall(r"[1-9]\d*", text) == [question.tag] else "wrong"
            )
        keys = ("choices", "logprobs", "content", "token_logprobs", "logprob")
        figures = _within(events, (*keys, "data", "embedding", "embeddings"))
        if (figure := next((each for each in figures if isinstance(each, float)), None)) is None:
            return "ended at once"
        if (key := (model, *question.key)) not in self._first:
            self._first[key] = figure
            return "first of its kind"
        return "same as before" if abs(self._first[key] - figure) < _TOLERANCE else "wrong"


def _within(value: Any, keys: tuple[str, ...]) -> Iterator[object]:
    """The values under these keys, in a reply or a delta of any of the APIs."""
    if isinstance(value, list):
        for item in value:
            yield from _within(item, keys)
    elif not isinstance(value, dict):
        yield value
    elif not str(value.get("type")).endswith((".done", ".completed")):
        for key in keys:
            yield from _within(value.get(key), keys)
