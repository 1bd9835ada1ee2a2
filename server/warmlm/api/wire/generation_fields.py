"""The fields that mean the same in every kind of request that generates text."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from warmlm import limits
from warmlm.api.wire.adapter_field import AdapterField
from warmlm.api.wire.base import ONE_OR_MORE, Many, Wire
from warmlm.inference.options import RequestOptions
from warmlm.pool import ModelPool
from warmlm.pool.adapters import joined_name
from warmlm.pool.member import Member
from warmlm.store.card import Use
from warmlm_engines.protocol import Generation

MINUS_ONE_IS_NONE = BeforeValidator(lambda value: None if value == -1 else value)
TokenCap = Annotated[Annotated[int, Field(ge=1)] | None, MINUS_ONE_IS_NONE]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_Bias = Annotated[float, Field(ge=-100, le=100)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(max_length=limits.STOP_CHARACTERS)]
_Share = Annotated[float, Field(ge=0, le=1)]

_SAMPLING = {
    *("temperature", "top_k", "top_p", "min_p", "seed"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
}


class StreamOptions(Wire):
    include_usage: bool = False


class GenerationFields(AdapterField):
    # Other servers' extensions, without which a reply would not be the one asked for.
    not_built = {
        **dict.fromkeys(
            ("grammar", "json_schema", "structured_outputs", "chat_template"), ("", {})
        ),
        **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar"), ()),
        "min_tokens": (0,),
        "stop_token_ids": ([],),
        "typical_p": (1,),
        "continue_final_message": (False,),
        "add_generation_prompt": (True,),
    }

    model: str = "default"
    stream: bool = False
    stop: Annotated[Many[_Stop], Field(max_length=limits.STOPS), ONE_OR_MORE] = Field(
        [], validation_alias=AliasChoices("stop", "stop_sequences")
    )
    ignore_eos: bool = False
    stop_on_repetition: bool = False

    temperature: float | None = Field(None, ge=0, le=2)
    top_k: int | None = Field(None, ge=-1)
    top_p: _Share | None = None
    min_p: _Share | None = None
    repetition_penalty: float | None = Field(
        None, ge=0.01, le=100, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    logit_bias: Annotated[dict[Annotated[int, Field(ge=0)], _Bias], Field(fail_fast=True)] = {}
    seed: int | None = None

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
        asked = Generation(
            stop=tuple(filter(None, self.stop)),
            ignore_eos=self.ignore_eos,
            stop_loops=self.stop_on_repetition,
            **generation,
        )
        return RequestOptions(asked, sampling, shows_reasoning)


class ConversationFields(GenerationFields):
    most_bytes = limits.PICTURE_BODY_BYTES

    chat_template_kwargs: dict[str, Any] = {}

    @property
    def template_options(self) -> dict[str, Any]:
        return {key: value for key, value in self.chat_template_kwargs.items() if value is not None}
