"""The body of a chat completion request, and its meaning in the chat types."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from warmlm import limits
from warmlm.api.openai.chat_completions.messages import ChatMessage
from warmlm.api.openai.chat_completions.thinking import ThinkingFields
from warmlm.api.openai.chat_completions.tools import ToolFields
from warmlm.api.wire.base import Many
from warmlm.api.wire.generation_fields import (
    ConversationFields,
    StreamOptions,
    TokenCap,
)
from warmlm.chat.conversation import Conversation
from warmlm.errors import InvalidRequest
from warmlm.inference.options import RequestOptions


class ChatRequest(ConversationFields, ToolFields, ThinkingFields):
    messages: Many[ChatMessage] = Field(min_length=1, max_length=limits.MESSAGES)
    # llama-server also takes the name of the part to continue, here the last that has text.
    continue_final_message: bool | Literal["content", "reasoning_content"] = False
    add_generation_prompt: bool | None = None
    stream_options: StreamOptions = StreamOptions()

    n: int = Field(1, ge=1, le=limits.CHOICES, validation_alias=AliasChoices("n", "n_cmpl"))
    max_tokens: TokenCap = Field(None, validation_alias=AliasChoices("max_tokens", "n_predict"))
    max_completion_tokens: TokenCap = None
    logprobs: bool = False
    top_logprobs: Annotated[
        int, Field(ge=0, le=20), BeforeValidator(lambda count: 0 if count == -1 else count)
    ] = 0

    def conversation(self) -> Conversation:
        messages = tuple(m.translate(f"messages[{n}]") for n, m in enumerate(self.messages))
        reasoning = self._reasoning(self.wish())
        whole = Conversation(messages, self.template_options, self.form(), reasoning)
        if self.continue_final_message:
            return self._continued(whole)
        return replace(whole, generation_prompt=self.add_generation_prompt is not False)

    def _continued(self, whole: Conversation) -> Conversation:
        (*earlier, last), form = whole.messages, whole.form
        faults = {
            "cannot be used with add_generation_prompt": self.add_generation_prompt,
            "needs a last message of the assistant's, after another": (
                last.role != "assistant" or not earlier
            ),
            "cannot continue a message that has calls": last.tool_calls,
            "cannot be used with a schema, or a tool_choice that forces a call": (
                last.text and (form.answer or form.tool_choice == "required")
            ),
        }
        if fault := next(filter(faults.get, faults), None):
            raise InvalidRequest(f"continue_final_message {fault}.", "continue_final_message")
        thought = last.reasoning or ""
        return replace(whole, messages=tuple(earlier), opening=last.text, opening_thought=thought)

    def options(self) -> RequestOptions:
        return self._options(
            alternatives(self.logprobs, self.top_logprobs),
            shows_reasoning=self.shows_reasoning,
            choices=self.n,
            max_tokens=self.max_completion_tokens or self.max_tokens,
        )


def alternatives(logprobs: bool, top_logprobs: int) -> int | None:
    """How many to give beside each token's probability, or None for no probabilities."""
    if top_logprobs and not logprobs:
        raise InvalidRequest("top_logprobs needs logprobs to be true.", "top_logprobs")
    return top_logprobs if logprobs else None
