"""The messages of a chat completion request."""

from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, field_validator, model_validator

from warmlm.api.openai.parts import Parts, parts_of
from warmlm.api.wire.base import Many, Wire
from warmlm.chat.conversation import Message, PastCall


class _Function(Wire):
    name: str
    arguments: Any = ""


class _ToolCall(Wire):
    id: str = ""
    function: _Function


class ChatMessage(Wire):
    place = "messages[]."

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Parts = []
    name: str | None = None
    refusal: str = ""
    reasoning_content: str | None = Field(
        None, validation_alias=AliasChoices("reasoning_content", "reasoning")
    )
    tool_calls: Many[_ToolCall] = []
    tool_call_id: str | None = None
    function_call: None = None
    audio: None = None
    images: object = None

    @field_validator("images")
    @classmethod
    def _is_not_ours(cls, value: object) -> None:
        if value:
            raise ValueError("give a picture as a part of content, of type image_url")

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.role in ("system", "developer", "user") and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        return self

    def translate(self, param: str) -> Message:
        return Message.of(
            "system" if self.role == "developer" else self.role,
            [*parts_of(self.content, f"{param}.content"), self.refusal],
            name=self.name,
            reasoning=self.reasoning_content,
            tool_calls=tuple(
                PastCall.replayed(call.id, call.function.name, call.function.arguments)
                for call in self.tool_calls
            ),
            tool_call_id=self.tool_call_id,
        )
