"""The body of a chat completion request, and its meaning in the chat types."""

from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, ConfigDict, Field, field_validator

from warmlm.api.adapter_field import AdapterField
from warmlm.api.chat_messages import ChatMessage
from warmlm.api.chat_tools import ToolFields
from warmlm.api.wire import Wire
from warmlm.chat.conversation import Conversation, Reasoning
from warmlm.chat.reply import Options
from warmlm.errors import InvalidRequest
from warmlm_engines.protocol import Generation

Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
TokenCap = Annotated[int, Field(ge=1)]

# Options that we know of and do not offer, each with the values that ask for nothing.
_NOT_BUILT: dict[str, tuple[object, ...]] = {
    "functions": ([],),
    "function_call": ("none", "auto"),
    "verbosity": ("medium",),
    "modalities": (["text"], []),
    "audio": (),
    "prediction": (),
    "web_search_options": (),
    "moderation": (),
    "store": (False,),
    # Other servers' extensions, without which a reply would not be the one asked for.
    **dict.fromkeys(("grammar", "json_schema", "structured_outputs"), ("", {})),
    **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar"), ()),
    "min_tokens": (0,),
    "stop_token_ids": ([],),
    "typical_p": (1,),
    "continue_final_message": (False,),
    "add_generation_prompt": (True,),
}
_SAMPLING = {
    *("temperature", "top_k", "top_p", "min_p", "seed"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
}


class _StreamOptions(Wire):
    include_usage: bool = False


class ChatRequest(ToolFields, AdapterField):
    model_config = ConfigDict(extra="allow")

    model: str = "default"
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    chat_template_kwargs: dict[str, Any] = {}

    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    enable_thinking: bool | None = None
    thinking_budget: int | None = Field(None, ge=0)
    include_reasoning: bool = True

    n: int = Field(1, ge=1, le=128)
    max_tokens: TokenCap | None = None
    max_completion_tokens: TokenCap | None = None
    stop: list[str] = []
    ignore_eos: bool = False
    stop_on_repetition: bool = False
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    temperature: float | None = Field(None, ge=0, le=2)
    top_k: int | None = Field(None, ge=-1)
    top_p: Share | None = None
    min_p: Share | None = None
    repetition_penalty: float | None = Field(
        None, ge=0.01, le=100, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    logit_bias: dict[Annotated[int, Field(ge=0)], Annotated[float, Field(ge=-100, le=100)]] = {}
    seed: int | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        request = super().parse(body)
        for key, value in (request.model_extra or {}).items():
            if key in _NOT_BUILT and value not in _NOT_BUILT[key]:
                raise InvalidRequest(f"{key} is not supported yet.", key)
        if request.top_logprobs and not request.logprobs:
            raise InvalidRequest("top_logprobs needs logprobs to be true.", "top_logprobs")
        return request

    @field_validator("max_tokens", "max_completion_tokens", "thinking_budget", mode="before")
    @classmethod
    def _minus_one_is_no_cap(cls, value: object) -> object:
        return None if value == -1 else value

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    def conversation(self) -> Conversation:
        options = {k: v for k, v in self.chat_template_kwargs.items() if v is not None}
        messages = tuple(message.translate() for message in self.messages)
        reasoning = Reasoning(self.enable_thinking, self.reasoning_effort, self.thinking_budget)
        return Conversation(messages, options, self.wish(), reasoning)

    def options(self) -> Options:
        sampling = self.model_dump(include=_SAMPLING, exclude_none=True)
        sampling["logit_bias"] = tuple(self.logit_bias.items())
        sampling["top_logprobs"] = self.top_logprobs if self.logprobs else None
        generation = Generation(
            choices=self.n,
            max_tokens=self.max_completion_tokens or self.max_tokens,
            stop=tuple(filter(None, self.stop)),
            ignore_eos=self.ignore_eos,
            stop_loops=self.stop_on_repetition,
        )
        return Options(generation, sampling, self.include_reasoning)
