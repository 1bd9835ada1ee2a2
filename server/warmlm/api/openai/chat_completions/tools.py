"""The tools and the response format of a chat completion request."""

from typing import Annotated, Any, Literal

from pydantic import Field

from warmlm import limits
from warmlm.api.wire.answer_fields import AnswerFields
from warmlm.api.wire.base import Many, ToolName, Wire, string_as
from warmlm.chat.conversation import Mode, ReplyForm, Schema, Tool
from warmlm.errors import InvalidRequest


class _Function(Wire):
    name: ToolName
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False


class _Tool(Wire):
    type: Literal["function"] = "function"
    function: _Function

    def translate(self, place: int) -> Tool:
        function, param = self.function, f"tools[{place}].function.parameters"
        schema = Schema.of(function.parameters, param, strict=function.strict)
        return Tool(function.name, function.description, schema)


class _Allowed(Wire):
    mode: Literal["auto", "required"] = "auto"
    tools: Many[_Tool] = Field(min_length=1, max_length=limits.TOOLS)


class _ToolChoice(Wire):
    type: Literal["none", "auto", "required", "function", "allowed_tools"] = "function"
    function: _Function | None = None
    allowed_tools: _Allowed | None = None


class _JsonSchema(Wire):
    description: str | None = None
    body: dict[str, Any] = Field(alias="schema")
    strict: bool = False


class ResponseFormat(Wire):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None
    # llama-server's spelling.
    body: dict[str, Any] | None = Field(None, alias="schema")

    def translate(self) -> Schema | None:
        if self.type == "text":
            return None
        if given := self.json_schema:
            described = {"description": given.description} if given.description else {}
            param = "response_format.json_schema.schema"
            return Schema.of(described | given.body, param, strict=given.strict)
        if self.type == "json_schema" and self.body is None:
            raise InvalidRequest(
                "response_format needs json_schema.", "response_format.json_schema"
            )
        return Schema.of(self.body or {"type": "object"}, "response_format.schema")


class ToolFields(AnswerFields):
    tools: Many[_Tool] = Field([], max_length=limits.TOOLS)
    tool_choice: Annotated[_ToolChoice, string_as("type")] = _ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    response_format: ResponseFormat = ResponseFormat(type="text")

    def form(self) -> ReplyForm:
        tools = [tool.translate(place) for place, tool in enumerate(self.tools)]
        mode: Mode
        chosen, parallel = None, self.parallel_tool_calls
        match self.tool_choice:
            case _ToolChoice(type="none" | "auto" | "required" as kind):
                mode = kind
            case _ToolChoice(type="function", function=_Function(name=name)):
                mode, chosen, parallel = "required", {name}, False
            case _ToolChoice(type="allowed_tools", allowed_tools=_Allowed() as allowed):
                mode, chosen = allowed.mode, {tool.function.name for tool in allowed.tools}
            case _:
                raise InvalidRequest("tool_choice does not say which tool.", "tool_choice")
        answer = self.answer(self.response_format.translate())
        return ReplyForm.of(tools, mode, chosen, parallel=parallel, answer=answer)
