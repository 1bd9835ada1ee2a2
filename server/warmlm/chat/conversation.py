"""The one conversation type that every wire format is translated to."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal, Self

from pydantic_core import from_json

from warmlm import limits
from warmlm.chat.schemas.walk import rewrite, well_formed
from warmlm.errors import InvalidRequest, TooLarge
from warmlm_engines.protocol import Picture

Role = Literal["system", "user", "assistant", "tool"]
Mode = Literal["none", "auto", "required"]


@dataclass(frozen=True, slots=True)
class PastCall:
    id: str
    name: str
    arguments: Mapping[str, Any]

    @classmethod
    def replayed(cls, id: str, name: str, arguments: object) -> Self:
        """Templates need an object. Whatever else was replayed is kept as the value of one."""
        if isinstance(arguments, str):
            with suppress(ValueError):
                arguments = from_json(arguments.strip() or "{}")
        return cls(id, name, arguments if isinstance(arguments, dict) else {"arguments": arguments})


@dataclass(frozen=True, slots=True)
class Attachment:
    """A picture as a request gave it: a data URL, bare base64, or the URL of a file."""

    source: str = field(repr=False)
    # The field of the request that it came from.
    param: str
    longest_side: int | None = None


Part = str | Attachment


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    text: str
    name: str | None = None
    reasoning: str | None = None
    tool_calls: tuple[PastCall, ...] = ()
    tool_call_id: str | None = None
    # Each after so many characters of the text.
    attachments: tuple[tuple[int, Attachment], ...] = ()

    @classmethod
    def of(cls, role: Role, parts: Iterable[Part], **rest: Any) -> Self:
        return cls(role, "", **rest).with_parts(parts)

    def with_parts(self, parts: Iterable[Part]) -> Self:
        """Nothing is put between a picture and the text beside it."""
        text, attachments = "", list[tuple[int, Attachment]]()
        for _, group in groupby(parts, key=type):
            run = list(group)
            text += join_parts(part for part in run if isinstance(part, str))
            attachments += [(len(text), part) for part in run if isinstance(part, Attachment)]
        if attachments and self.role == "assistant":
            param = attachments[0][1].param
            raise InvalidRequest(f"{param}: the assistant's message cannot hold a picture.", param)
        return replace(self, text=text, attachments=tuple(attachments))

    @property
    def parts(self) -> list[Part]:
        parts, start = list[Part](), 0
        for end, attachment in self.attachments:
            parts += [self.text[start:end], attachment]
            start = end
        return [part for part in (*parts, self.text[start:]) if part]


@dataclass(frozen=True, slots=True)
class Schema:
    """A JSON Schema, kept as text so that it can be the key of a cache."""

    text: str
    # The field of the request that it came from.
    param: str
    strict: bool = False

    @classmethod
    def of(cls, body: Mapping[str, Any], param: str, *, strict: bool = False) -> Self:
        return cls(json.dumps(body, ensure_ascii=False), param, strict)

    @property
    def body(self) -> dict[str, Any]:
        body: dict[str, Any] = json.loads(self.text)
        return body


@dataclass(frozen=True, slots=True)
class GivenGrammar:
    """A request's own rule for the answer's text. Only a choice has several texts."""

    kind: Literal["gbnf", "lark", "regex", "choice"]
    texts: tuple[str, ...]
    # The field of the request that it came from.
    param: str


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: Schema

    def __post_init__(self) -> None:
        if self.parameters.body.get("type", "object") != "object":
            param = self.parameters.param
            raise InvalidRequest(f"{param} must describe an object.", param)

    def describe(self) -> dict[str, Any]:
        """As chat templates expect it."""
        parameters = {"type": "object", "properties": {}} | rewrite(
            self.parameters.body, well_formed
        )
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


@dataclass(frozen=True, slots=True)
class ReplyForm:
    """The form that the reply should take."""

    # The tools that the model is told of, and those of them that it may call now.
    tools: tuple[Tool, ...] = ()
    callable_tools: tuple[Tool, ...] = ()
    tool_choice: Mode = "auto"
    parallel_calls: bool = True
    # At most one of these.
    answer: Schema | None = None
    grammar: GivenGrammar | None = None

    @classmethod
    def of(
        cls,
        tools: Sequence[Tool],
        mode: Mode,
        chosen: Collection[str] | None,
        *,
        parallel: bool,
        answer: Schema | GivenGrammar | None,
    ) -> Self:
        """`chosen` names the tools that may be called, if not all may."""
        if len(tools) > limits.TOOLS:
            raise InvalidRequest(f"There may be at most {limits.TOOLS} tools.", "tools")
        size = sum(len(tool.description) + len(tool.parameters.text) for tool in tools)
        schema, grammar = (None, answer) if isinstance(answer, GivenGrammar) else (answer, None)
        own = len(schema.text if schema else " ".join(grammar.texts) if grammar else "")
        if size + own > limits.SCHEMA_CHARACTERS:
            raise InvalidRequest(
                f"The tools and formats have more than {limits.SCHEMA_CHARACTERS} characters.",
                answer.param if answer and own > size else "tools",
            )
        names = {tool.name for tool in tools}
        if len(names) < len(tools):
            raise InvalidRequest("Two tools have the same name.", "tools")
        chosen = names if chosen is None else chosen
        if not names.issuperset(chosen) or (mode == "required" and not chosen):
            raise InvalidRequest("tool_choice asks for a tool that is not in tools.", "tool_choice")
        offered = tuple(tool for tool in tools if tool.name in chosen)
        return cls(tuple(tools), offered, mode, parallel, schema, grammar)


@dataclass(frozen=True, slots=True)
class Reasoning:
    enabled: bool | None = None
    effort: str | None = None
    budget: int | None = None
    # Whether a model that cannot think may answer all the same.
    optional: bool = False

    @property
    def is_off(self) -> bool:
        return self.enabled is False or self.effort == "none"


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: tuple[Message, ...]
    template_options: Mapping[str, Any] = field(default_factory=dict)
    form: ReplyForm = ReplyForm()
    reasoning: Reasoning = Reasoning()
    # Text with which the reply has begun, and which the model continues.
    opening: str = ""
    # The field of the request that the messages came from.
    param: str = "messages"
    # One for each attachment, once they have been read.
    pictures: tuple[Picture, ...] = ()
    # How many attachments have become notes, for a model that cannot see.
    omitted_pictures: int = 0
    # Whether a model's example messages have been put before it.
    has_examples: bool = False
    # The thought with which the reply has begun, before its `opening`.
    opening_thought: str = ""
    # Whether the prompt ends with what opens the assistant's turn.
    generation_prompt: bool = True

    def __post_init__(self) -> None:
        if sum(len(m.text) + len(m.reasoning or "") for m in self.messages) >= limits.BODY_BYTES:
            raise TooLarge(f"The messages have {limits.BODY_BYTES // 2**20} MiB of text or more.")

    @property
    def attachments(self) -> list[Attachment]:
        return [each for message in self.messages for _, each in message.attachments]


def join_parts(parts: Iterable[str]) -> str:
    """A message's parts as one text, with a line break wherever two would run together."""
    pieces: list[str] = []
    for part in filter(None, parts):
        if pieces and not pieces[-1][-1].isspace() and not part[0].isspace():
            pieces.append("\n")
        pieces.append(part)
    return "".join(pieces)
