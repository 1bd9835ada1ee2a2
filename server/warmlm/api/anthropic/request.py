"""The body of a Messages request, and its meaning in the chat types."""

from typing import Any, Literal

from pydantic import Field

from warmlm import limits
from warmlm.api.anthropic.content import Blocks, Turn, system_messages, translate
from warmlm.api.wire.base import Many, ToolName, Wire
from warmlm.api.wire.generation_fields import ConversationFields, Effort, TokenCap
from warmlm.chat.conversation import Conversation, Mode, Reasoning, ReplyForm, Schema, Tool
from warmlm.errors import InvalidRequest
from warmlm.inference.options import RequestOptions

_MODES: dict[str, Mode] = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}


class _Tool(Wire):
    # The other types are run by Anthropic, or known to its models without a schema.
    not_built = {"type": ("custom",)}

    name: ToolName
    description: str = ""
    input_schema: dict[str, Any] = {}
    strict: bool = False

    def translate(self, place: int) -> Tool:
        schema = Schema.of(self.input_schema, f"tools[{place}].input_schema", strict=self.strict)
        return Tool(self.name, self.description, schema)


class _ToolChoice(Wire):
    type: Literal["auto", "none", "any", "tool"]
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(Wire):
    # Clients send `between_tools` for a reply that opens without a thought.
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    budget_tokens: int | None = Field(None, ge=0)
    display: str = "summarized"


class _Format(Wire):
    type: Literal["json_schema"]
    body: dict[str, Any] = Field(alias="schema")


class _OutputConfig(Wire):
    effort: Effort | None = None
    format: _Format | None = None


class MessagesRequest(ConversationFields):
    not_built = {
        **ConversationFields.not_built,
        "mcp_servers": ([],),
        "container": (),
    }

    system: Blocks = []
    messages: Many[Turn] = Field(min_length=1, max_length=limits.MESSAGES)
    max_tokens: TokenCap = None
    tools: Many[_Tool] = Field([], max_length=limits.TOOLS)
    tool_choice: _ToolChoice = _ToolChoice(type="auto")
    thinking: _Thinking = _Thinking(type="disabled")
    output_config: _OutputConfig = _OutputConfig()
    output_format: _Format | None = None

    def conversation(self) -> Conversation:
        messages, form = [*system_messages(self.system), *translate(self.messages)], self._form()
        opening = ""
        if len(messages) > 1 and messages[-1].role == "assistant" and not messages[-1].tool_calls:
            opening = messages.pop().text
        if opening and (form.answer or form.tool_choice == "required"):
            raise InvalidRequest(
                "A last message of the assistant's cannot be continued under a schema, or with a "
                "tool_choice that forces a call.",
                "messages",
            )
        if not messages:
            raise InvalidRequest("messages: all are empty.", "messages")
        reasoning = Reasoning(enabled=False)
        if self.thinking.type in ("enabled", "adaptive"):
            effort, budget = self.output_config.effort, self.thinking.budget_tokens
            reasoning = Reasoning(True, effort, budget, optional=True)
        return Conversation(
            tuple(messages), self.template_options, form, self._reasoning(reasoning), opening
        )

    def options(self) -> RequestOptions:
        shown = self.thinking.display != "omitted"
        return self._options(None, shows_reasoning=shown, max_tokens=self.max_tokens)

    def _form(self) -> ReplyForm:
        choice, given = self.tool_choice, self.output_config.format or self.output_format
        return ReplyForm.of(
            [tool.translate(place) for place, tool in enumerate(self.tools)],
            _MODES[choice.type],
            [choice.name] if choice.type == "tool" else None,
            parallel=choice.type != "tool" and not choice.disable_parallel_tool_use,
            answer=self.answer(
                Schema.of(given.body, "output_config.format.schema") if given else None
            ),
        )
