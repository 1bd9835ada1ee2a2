"""What the benchmark asks for. Every round has new text, so no server gains from an earlier one."""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from random import Random
from types import MappingProxyType
from typing import Any, Literal

from PIL import Image

from warmlm.pictures.part import picture_part

# Each is one token in the usual vocabularies, so a count of words is a count of tokens.
_WORDS = (
    *("river", "stone", "light", "house", "garden", "window", "paper", "market", "winter", "road"),
    *("school", "music", "water", "field", "table", "letter", "island", "bridge", "forest", "city"),
    *("green", "quiet", "early", "small", "open", "warm", "north", "simple", "heavy", "clear"),
)
# Spelled out in full, since servers differ in their defaults.
_SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0}

_TICKET = {
    "category": {"enum": ["billing", "delivery", "product", "other"]},
    "priority": {"enum": ["low", "medium", "high"]},
    "sentiment": {"enum": ["negative", "neutral", "positive"]},
    "needs_reply": {"type": "boolean"},
    "refund_requested": {"type": "boolean"},
    "summary": {"type": "string", "maxLength": 40},
}
_TOOL = {
    "type": "function",
    "function": {"name": "file_ticket", "parameters": {"type": "object", "properties": _TICKET}},
}
_EDIT = """\
{0}: in this code, rename the variable `result` to `output`. Reply with the whole code.

```python
def load_{0}_{1}(path, limit=100):
    result = []
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file):
            if number >= limit:
                break
            name, _, value = line.strip().partition("=")
            if not name or name.startswith("#"):
                continue
            result.append({{"{2}": name.lower(), "{3}": float(value)}})
    return result


def average_{3}(records):
    values = [record["{3}"] for record in records if record["{3}"] > 0]
    if not values:
        raise ValueError("there is no positive {3} in the {0} file")
    return sum(values) / len(values)
```"""

Body = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Workload:
    """Requests that are sent at the same moment."""

    streams: int
    reply_tokens: int
    task: Literal["story", "ticket", "edit", "picture"] = "story"
    # The length of a system prompt that all of them have.
    shared_tokens: int = 0
    # With a schema, what counts is objects completed: servers spend different tokens on one.
    counts: Literal["tokens", "prompt tokens", "objects", "replies"] = "tokens"
    # Fields beyond the task's own.
    options: tuple[tuple[str, object], ...] = ()
    # How many adapters the streams are spread over.
    adapters: int = 0
    # Whether the server has read the prompt once, and then been restarted.
    restarts: bool = False
    # The length of a prompt that arrives once the streams are decoding.
    interruption_tokens: int = 0
    # Whether the request has been answered once, and now has a further question.
    follows_up: bool = False
    # Whether the server has read the prompt already, so that only decoding is timed.
    is_read: bool = False
    # How many of the streams are offered a tool.
    with_tools: int = 0

    def bodies(self, random: Random) -> list[Body]:
        shared = " ".join(random.choices(_WORDS, k=self.shared_tokens))
        system = [{"role": "system", "content": shared}] if shared else []
        bodies = []
        for stream in range(self.streams):
            text, own = self._task(random.sample(_WORDS, 4))
            is_text = self.task != "picture"
            parts = text if is_text else [_picture(random), {"type": "text", "text": text}]
            messages = [*system, {"role": "user", "content": parts}]
            common = {"messages": messages, "max_tokens": self.reply_tokens, **_SAMPLING}
            tools = {"tools": [_TOOL]} if stream < self.with_tools else {}
            bodies.append(common | own | tools | dict(self.options))
        return bodies

    def _task(self, words: list[str]) -> tuple[str, Body]:
        topic = " ".join(words)
        if self.task == "story":
            return f"{topic}: write a long story about these.", {"ignore_eos": True}
        if self.task == "picture":
            return f"{topic}: which of these are in the picture?", {}
        if self.task == "edit":
            return _EDIT.format(*words), {"temperature": 0}
        schema = {"type": "object", "properties": _TICKET, "required": list(_TICKET)}
        named = {
            "name": "ticket",
            "strict": True,
            "schema": schema | {"additionalProperties": False},
        }
        wanted = {"type": "json_schema", "json_schema": named}
        return f"{topic}: classify this ticket.", {"response_format": wanted}


def followed_up(body: Body) -> Body:
    more = [{"role": "assistant", "content": "None."}, {"role": "user", "content": "Look again."}]
    return body | {"messages": [*body["messages"], *more]}


def _picture(random: Random) -> Body:
    image = Image.frombytes("RGB", (8, 6), random.randbytes(8 * 6 * 3)).resize((800, 600))
    image.save(file := BytesIO(), "png")
    return picture_part("image/png", file.getvalue())


WORKLOADS: Mapping[str, Workload] = MappingProxyType(
    {
        "one-stream": Workload(1, 128),
        "eight-streams": Workload(8, 128),
        "eight-streams-one-tool": Workload(8, 128, with_tools=1),
        "32-streams": Workload(32, 128),
        "32-streams-no-top-k": Workload(32, 128, options=(("top_k", 0), ("top_p", 1))),
        "long-conversation": Workload(1, 256, shared_tokens=6000, is_read=True),
        "prefill": Workload(1, 1, shared_tokens=2000, counts="prompt tokens"),
        "schema": Workload(1, 256, "ticket", counts="objects"),
        # A token has a probability only if it has been through a pass of its own.
        "schema-stepwise": Workload(
            1, 256, "ticket", counts="objects", options=(("logprobs", True),)
        ),
        "edit": Workload(1, 200, "edit"),
        "shared-prompt": Workload(8, 16, shared_tokens=2000),
        "restart": Workload(1, 1, shared_tokens=2000, counts="prompt tokens", restarts=True),
        "adapters": Workload(8, 128, adapters=4),
        "interrupted": Workload(1, 128, interruption_tokens=4000),
        "picture": Workload(1, 1, "picture", counts="replies"),
        "picture-follow-up": Workload(1, 1, "picture", counts="replies", follows_up=True),
    }
)
USUAL = ("one-stream", "eight-streams", "prefill", "schema", "edit", "shared-prompt")
