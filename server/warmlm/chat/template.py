"""A model's Jinja chat template, rendered the way transformers renders it."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from warmlm.chat.conversation import Message, Tool
from warmlm.chat.sandbox import Runaway, Sandbox, render
from warmlm.errors import InvalidRequest

# What a template is given by us, and so cannot be given by a request.
_RESERVED = frozenset(
    {"chat_template", "messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}
)


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class Template:
    def __init__(self, source: str, bos: str, eos: str) -> None:
        environment = Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _raise
        environment.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
        self._reserved = _RESERVED | environment.globals.keys()
        self._given: dict[str, object] = {"bos_token": bos, "eos_token": eos, "tools": None}
        try:
            self._template = environment.bounded(source)
        except (TemplateError, SyntaxError, RecursionError) as error:
            raise InvalidRequest(
                f"The model's chat template is broken: {error}", "model"
            ) from error
        # transformers passes no tools as None, but a template made for tools may loop over them.
        if self.attempt([Message("user", "probe")]) is None:
            self._given["tools"] = []

    def attempt(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        generation_prompt: bool = True,
    ) -> str | None:
        """The rendering, or None if the template refuses."""
        try:
            return self.render(messages, tools=tools, generation_prompt=generation_prompt)
        except InvalidRequest as error:
            # Trying it again and again would take as many times as long.
            if isinstance(error.__cause__, Runaway):
                raise
            return None

    def render(
        self,
        messages: Sequence[Message],
        options: Mapping[str, Any] = {},
        *,
        tools: Sequence[Tool] = (),
        generation_prompt: bool = True,
        escape: Callable[[Any, str], Any] = lambda value, _role: value,
    ) -> str:
        """`escape` is given everything that came from the request, with the role that said it."""
        if clash := sorted(self._reserved & options.keys()):
            raise InvalidRequest(
                f"chat_template_kwargs cannot set {clash[0]!r}.", "chat_template_kwargs"
            )
        variables = {
            "documents": None,
            **escape(dict(options), "user"),
            **self._given,
            "messages": [escape(_as_mapping(message), message.role) for message in messages],
            "add_generation_prompt": generation_prompt,
        }
        if tools:
            variables["tools"] = escape([tool.describe() for tool in tools], "system")
        try:
            return render(self._template, variables)
        except Exception as error:
            # A template is a program, and can fail in any way on input that it did not foresee.
            raise InvalidRequest(
                f"The model's chat template refused the request: {error}", "messages"
            ) from error


def _as_mapping(message: Message) -> dict[str, Any]:
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.tool_calls
    ]
    optional = {
        "name": message.name,
        # Templates differ in what they call it.
        "reasoning_content": message.reasoning,
        "thinking": None if message.text and calls else message.reasoning,
        "tool_calls": calls,
        "tool_call_id": message.tool_call_id,
    }
    present = {key: value for key, value in optional.items() if value}
    return {"role": message.role, "content": message.text, **present}


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)
