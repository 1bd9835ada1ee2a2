"""The body of a Responses request, and its meaning in the chat types."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field

from warmlm import limits
from warmlm.api.openai.responses.items import InputItem, translate
from warmlm.api.openai.responses.tools import Definition, Toolbox, ToolChoice
from warmlm.api.wire.base import ONE_OR_MORE, Many, Wire, string_as
from warmlm.api.wire.generation_fields import ConversationFields, Effort, TokenCap
from warmlm.chat.conversation import Conversation, Message, Reasoning, Schema
from warmlm.errors import InvalidRequest
from warmlm.inference.options import RequestOptions
from warmlm.json_object import Json


class _Format(Wire):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "answer"
    description: str = ""
    body: dict[str, Any] | None = Field(None, alias="schema")
    strict: bool = False

    def translate(self) -> Schema | None:
        param = "text.format.schema"
        if self.type != "json_schema":
            return Schema.of({"type": "object"}, param) if self.type == "json_object" else None
        if self.body is None:
            raise InvalidRequest("text.format needs a schema.", param)
        described = {"description": self.description} if self.description else {}
        return Schema.of(described | self.body, param, strict=self.strict)


class _Text(Wire):
    format: _Format = _Format()


class _Reasoning(Wire):
    effort: Effort | None = None
    summary: Literal["auto", "concise", "detailed", "none"] = "none"


class ResponsesRequest(ConversationFields):
    not_built = {
        **ConversationFields.not_built,
        **dict.fromkeys(("conversation", "prompt"), ()),
        "background": (False,),
        "truncation": ("disabled",),
        "context_management": ([],),
    }

    input: Annotated[Many[InputItem], Field(max_length=limits.MESSAGES), ONE_OR_MORE] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    metadata: Annotated[dict[str, str], Field(fail_fast=True)] = {}
    tools: Many[Definition] = Field([], max_length=limits.TOOLS)
    tool_choice: Annotated[ToolChoice, string_as("type")] = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    include: Many[str] = []
    max_output_tokens: TokenCap = Field(
        None, validation_alias=AliasChoices("max_output_tokens", "max_tokens")
    )
    top_logprobs: int = Field(0, ge=0, le=20)

    def toolbox(self) -> Toolbox:
        return Toolbox(self.tools)

    def conversation(self, history: Sequence[InputItem], toolbox: Toolbox) -> Conversation:
        if len(history) > limits.MESSAGES:
            raise InvalidRequest(f"The conversation has over {limits.MESSAGES} items.", "input")
        system = [Message("system", self.instructions)] if self.instructions else []
        if not (messages := (*system, *translate(history, len(history) - len(self.input)))):
            raise InvalidRequest("input is required.", "input")
        answer = self.answer(self.text.format.translate())
        form = toolbox.form(self.tool_choice, answer, parallel=self.parallel_tool_calls)
        reasoning = self._reasoning(Reasoning(effort=self.reasoning.effort))
        return Conversation(messages, self.template_options, form, reasoning, param="input")

    def options(self) -> RequestOptions:
        reports = self.top_logprobs or "message.output_text.logprobs" in self.include
        return self._options(
            self.top_logprobs if reports else None, max_tokens=self.max_output_tokens
        )

    def describe(self) -> Json:
        """The part of a response that repeats its request."""
        repeated = {
            *("instructions", "previous_response_id", "store", "metadata", "parallel_tool_calls"),
            *("max_output_tokens", "temperature", "top_p", "top_logprobs"),
        }
        choice, format, summary = self.tool_choice, self.text.format, self.reasoning.summary
        is_word = choice.type in ("none", "auto", "required")
        has_schema = format.type == "json_schema"
        return self.model_dump(include=repeated) | {
            "tool_choice": choice.type if is_word else choice.model_dump(),
            "text": {
                "format": format.model_dump(by_alias=True) if has_schema else {"type": format.type}
            },
            "reasoning": {
                "effort": self.reasoning.effort,
                "summary": None if summary == "none" else summary,
            },
            "truncation": "disabled",
        }
