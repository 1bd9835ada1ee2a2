"""The Responses API's tools, as the flat functions that a model knows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from warmlm import limits
from warmlm.api.wire.base import Many, ToolName, Wire
from warmlm.chat.conversation import GivenGrammar, Mode, ReplyForm, Schema, Tool
from warmlm.chat.schemas.enforcement import Relaxation
from warmlm.chat.schemas.lark_pattern import lark_pattern
from warmlm.errors import InvalidRequest, ModelUnavailable
from warmlm.json_object import Json

# A custom tool is a function with this one argument.
INPUT = "input"
_OURS = ("function", "custom", "namespace")


def flat_name(namespace: str, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


class _Format(Wire):
    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class Definition(Wire):
    type: str = "function"
    name: ToolName = ""
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False
    format: _Format = _Format()
    tools: Many["Definition"] = Field([], max_length=limits.TOOLS)

    @model_validator(mode="before")
    @classmethod
    def _skip_hosted(cls, value: Any) -> Any:
        """A hosted tool's fields may have the names of ours, and mean something else."""
        is_hosted = isinstance(value, dict) and value.get("type") not in (None, *_OURS)
        return {"type": value["type"]} if is_hosted else value

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if self.type in _OURS and not self.name:
            raise ValueError(f"a {self.type} tool needs a name at its top level")
        return self

    def describe(self) -> Json:
        head: Json = {"type": self.type, "name": self.name, "description": self.description}
        if self.type == "function":
            return head | {"parameters": self.parameters, "strict": self.strict}
        if self.type == "custom":
            is_text = self.format.type == "text"
            return head | {"format": {"type": "text"} if is_text else self.format.model_dump()}
        return head | {"tools": [tool.describe() for tool in self.tools if tool.type in _OURS]}


class _Named(Wire):
    name: str = ""
    namespace: str = ""


class ToolChoice(_Named):
    type: Literal["none", "auto", "required", "function", "custom", "allowed_tools"]
    mode: Literal["auto", "required"] = "auto"
    tools: Many[_Named] = Field([], max_length=limits.TOOLS)


@dataclass(frozen=True, slots=True)
class Offered:
    namespace: str
    definition: Definition
    shown: Tool
    # With a custom tool's grammar as a pattern, which would only confuse a model that read it.
    enforced: Tool


class Toolbox:
    def __init__(self, definitions: Sequence[Definition]) -> None:
        self.described = [each.describe() for each in definitions if each.type in _OURS]
        # Hosted tools, and grammars that no pattern can express.
        self.relaxed: list[Relaxation] = []
        self._offered = list(islice(self._flatten(definitions, "tools", None), limits.TOOLS + 1))

    def __getitem__(self, name: str) -> Offered:
        """Only a remote model can call a tool that was not offered."""
        for each in self._offered:
            if each.shown.name == name:
                return each
        raise ModelUnavailable(f"The model called {name!r}, which is not among the tools.")

    def form(
        self, choice: ToolChoice, answer: Schema | GivenGrammar | None, *, parallel: bool
    ) -> ReplyForm:
        mode: Mode
        named: Sequence[_Named] | None
        match choice.type:
            case "none" | "auto" | "required" as kind:
                mode, named = kind, None
            case "allowed_tools":
                mode, named = choice.mode, choice.tools
            case _:
                mode, named, parallel = "required", [choice], False
        chosen = None if named is None else {n for each in named for n in self._meant(each)}
        tools = [each.enforced for each in self._offered]
        form = ReplyForm.of(tools, mode, chosen, parallel=parallel, answer=answer)
        return replace(form, tools=tuple(each.shown for each in self._offered))

    def _meant(self, named: _Named) -> list[str]:
        """A tool, with or without its namespace, or a whole namespace. Hosted ones lack a name."""
        name = flat_name(named.namespace, named.name)
        if not name or any(each.shown.name == name for each in self._offered):
            return [name] if name else []
        found = (e for e in self._offered if name in (e.namespace, e.definition.name))
        return [each.shown.name for each in found] or [name]

    def _flatten(
        self, definitions: Sequence[Definition], param: str, group: Definition | None
    ) -> Iterator[Offered]:
        for place, definition in enumerate(definitions):
            where = f"{param}[{place}]"
            if definition.type not in _OURS:
                self.relaxed.append(Relaxation(where, "#", definition.type))
            elif definition.type != "namespace":
                yield self._offer(definition, where, group)
            elif group:
                raise InvalidRequest(f"{where}: a namespace cannot hold another.", where)
            else:
                yield from self._flatten(definition.tools, f"{where}.tools", definition)

    def _offer(self, definition: Definition, param: str, group: Definition | None) -> Offered:
        namespace = group.name if group else ""
        name = flat_name(namespace, definition.name)
        # A namespace's own description is told once, with its first tool.
        told = [group.description] if group and definition is group.tools[0] else []
        description = "\n\n".join(filter(None, [*told, definition.description]))
        if definition.type == "function":
            schema = Schema.of(
                definition.parameters, f"{param}.parameters", strict=definition.strict
            )
            tool = Tool(name, description, schema)
            return Offered(namespace, definition, tool, tool)
        format, param, limit = definition.format, f"{param}.format", {}
        if format.type == "grammar":
            description += f"\n\nThe input must match this {format.syntax} grammar:\n"
            description += format.definition
            is_regex = format.syntax == "regex"
            if pattern := format.definition if is_regex else lark_pattern(format.definition):
                limit = {"pattern": f"^(?:{pattern})$"}
            else:
                self.relaxed.append(Relaxation(param, "#", "grammar"))
        shown, enforced = (Tool(name, description, _one_string(n, param)) for n in ({}, limit))
        return Offered(namespace, definition, shown, enforced)


def _one_string(limit: Json, param: str) -> Schema:
    properties = {INPUT: {"type": "string", **limit}}
    return Schema.of({"type": "object", "properties": properties, "required": [INPUT]}, param)
