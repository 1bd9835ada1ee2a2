"""The fields that mean the same in every kind of request that generates text."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from warmlm import limits
from warmlm.api.wire.adapter_field import AdapterField
from warmlm.api.wire.answer_fields import AnswerFields
from warmlm.api.wire.base import ONE_OR_MORE, Many, Wire, string_as
from warmlm.api.wire.sampler_fields import SamplerFields, Share, Window
from warmlm.api.wire.unbuilt import CONVERSATION, EXTENSIONS, OPENAI
from warmlm.chat.conversation import Reasoning
from warmlm.errors import InvalidRequest
from warmlm.inference.options import RequestOptions
from warmlm.pool import ModelPool
from warmlm.pool.adapters import joined_name
from warmlm.pool.member import Member
from warmlm.store.card import WHOLE_CONTEXT, Use
from warmlm_engines.protocol import Generation

MINUS_ONE_IS_NONE = BeforeValidator(lambda value: None if value == -1 else value)
TokenCap = Annotated[Annotated[int, Field(ge=1)] | None, MINUS_ONE_IS_NONE]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_Bias = Annotated[float, Field(ge=-100, le=100)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(max_length=limits.STOP_CHARACTERS)]
Budget = Annotated[Annotated[int, Field(ge=0)] | None, MINUS_ONE_IS_NONE]
_Biases = Annotated[dict[Annotated[int, Field(ge=0)], _Bias], Field(fail_fast=True)]
_Factor = Annotated[float, Field(ge=0.01, le=100)]

_SAMPLING = {
    *("temperature", "top_k", "top_p", "min_p", "seed"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
}


class StreamOptions(Wire):
    place = "stream_options."

    include_usage: bool = False


class _Text(Wire):
    text: str


class _Prediction(Wire):
    content: Annotated[Many[Annotated[_Text, string_as("text")]], ONE_OR_MORE] = []


def _as_biases(value: object) -> object:
    """llama-server also takes a list of pairs, and false for a ban."""
    if isinstance(value, list) and all(isinstance(p, list) and len(p) == 2 for p in value):
        value = {str(token): bias for token, bias in value}
    if not isinstance(value, dict):
        return value
    return {token: -100 if bias is False else bias for token, bias in value.items()}


class GenerationFields(AdapterField, SamplerFields, AnswerFields):
    not_built = {**EXTENSIONS, **OPENAI}

    model: str = "default"
    stream: bool = False
    stop: Annotated[Many[_Stop], Field(max_length=limits.STOPS), ONE_OR_MORE] = Field(
        [], validation_alias=AliasChoices("stop", "stop_sequences")
    )
    ignore_eos: bool = False
    stop_on_repetition: bool = False

    temperature: float | None = Field(None, ge=0, le=2)
    top_k: int | None = Field(None, ge=-1)
    top_p: Share | None = None
    min_p: Share | None = None
    repetition_penalty: _Factor | None = Field(
        None, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    repeat_last_n: Window | None = None
    # mlx-lm has a window for each penalty.
    repetition_context_size: int | None = Field(None, ge=0, lt=2**31)
    presence_context_size: int | None = Field(None, ge=0, lt=2**31)
    frequency_context_size: int | None = Field(None, ge=0, lt=2**31)
    logit_bias: Annotated[_Biases, BeforeValidator(_as_biases)] = {}
    seed: Annotated[int | None, MINUS_ONE_IS_NONE] = None
    prediction: _Prediction = _Prediction()

    async def find(self, pool: ModelPool) -> tuple[Member, RequestOptions, str]:
        """As `route`, for a model that may have only just come into a store."""
        await pool.refresh(self.model)
        return self.route(pool)

    def route(self, pool: ModelPool) -> tuple[Member, RequestOptions, str]:
        """The model, the options with their adapters, and the name for the reply to give."""
        use: Use = "chat" if isinstance(self, ConversationFields) else "completion"
        model, adapters = pool.route(self.model, self.adapter_choices(), use)
        options = replace(self.options(), adapters=adapters, picture_reader=pool.picture_reader)
        return model, options, joined_name(model.name, adapters)

    @abstractmethod
    def options(self) -> RequestOptions: ...

    def _options(
        self, top_logprobs: int | None, *, shows_reasoning: bool = True, **generation: Any
    ) -> RequestOptions:
        sampling = self.model_dump(include=_SAMPLING, exclude_none=True)
        sampling |= {"logit_bias": tuple(self.logit_bias.items()), "top_logprobs": top_logprobs}
        if (window := self._window()) is not None:
            sampling["penalty_window"] = window
        asked = Generation(
            stop=tuple(filter(None, self.stop)),
            ignore_eos=self.ignore_eos,
            stop_loops=self.stop_on_repetition,
            prediction="".join(part.text for part in self.prediction.content),
            **self.bans(generation["max_tokens"]),
            **generation,
        )
        return RequestOptions(asked, sampling | self.samplers(), shows_reasoning)

    def _window(self) -> int | None:
        """One serves all three penalties."""
        window, in_use = (
            self.repeat_last_n,
            {
                "repetition_context_size": self.repetition_penalty != 1,
                "presence_context_size": self.presence_penalty,
                "frequency_context_size": self.frequency_penalty,
            },
        )
        for param, is_used in in_use.items():
            if is_used and (size := getattr(self, param)) is not None:
                if window not in (None, size := size or WHOLE_CONTEXT):
                    raise InvalidRequest(f"{param}: all penalties share one window.", param)
                window = size
        return window


class ConversationFields(GenerationFields):
    not_built = {**GenerationFields.not_built, **CONVERSATION}
    most_bytes = limits.PICTURE_BODY_BYTES

    chat_template_kwargs: dict[str, Any] = {}
    reasoning_effort: Effort | None = None
    enable_thinking: bool | None = None
    thinking_budget: Budget = Field(
        None,
        validation_alias=AliasChoices(
            "thinking_budget",
            "thinking_budget_tokens",
            "reasoning_budget_tokens",
            "thinking_token_budget",
        ),
    )

    def _reasoning(self, own: Reasoning) -> Reasoning:
        """`own` is what the API's own fields say, which these override."""
        enabled, budget = self.enable_thinking, self.thinking_budget
        is_switched = enabled is not None or self.reasoning_effort
        return Reasoning(
            enabled if is_switched else own.enabled,
            self.reasoning_effort or own.effort,
            own.budget if budget is None else budget,
            own.optional and enabled is None and budget is None,
        )

    @property
    def template_options(self) -> dict[str, Any]:
        return {key: value for key, value in self.chat_template_kwargs.items() if value is not None}
