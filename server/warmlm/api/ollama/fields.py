"""The fields that Ollama's requests share."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from warmlm import limits
from warmlm.api.ollama.keep_alive import KeepAlive
from warmlm.api.ollama.options import OllamaOptions
from warmlm.api.wire.adapter_field import AdapterField
from warmlm.api.wire.base import Wire
from warmlm.api.wire.generation_fields import Effort
from warmlm.api.wire.unbuilt import EXTENSIONS, Unbuilt
from warmlm.chat.conversation import Reasoning, Schema
from warmlm.inference.options import RequestOptions
from warmlm.pool.member import Member
from warmlm.store.card import USUAL_WINDOW
from warmlm_engines.protocol import Generation


class AnyCase(Wire):
    """Go reads `"Model"` as `"model"`, and clients in C# and PowerShell rely on that."""

    @model_validator(mode="before")
    @classmethod
    def _lower_keys(cls, value: object) -> object:
        return {k.lower(): v for k, v in value.items()} if isinstance(value, dict) else value


class ModelFields(AnyCase):
    model: str = ""
    # Its older name. Go's client sends both, with one empty.
    name: str = ""

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not self.asked:
            raise ValueError("model is required")
        return self

    @property
    def asked(self) -> str:
        return self.model or self.name


class RunFields(ModelFields):
    options: OllamaOptions = OllamaOptions()
    keep_alive: KeepAlive | None = None

    async def prepare(self, model: Member) -> None:
        """Apps send `num_ctx` with every request, so it may size a load but never causes one."""
        context = self.options.context if model.state in ("unloaded", "failed") else None
        await model.ask_for(context)


def _as_schema(value: object) -> object:
    if isinstance(value, str) and value not in ("", "json"):
        raise ValueError(f'{value!r:.40} is neither "json" nor a JSON schema')
    return {"type": "object"} if value == "json" else None if value == "" else value


_Format = Annotated[
    dict[str, Any] | None,
    BeforeValidator(_as_schema, json_schema_input_type=Literal["", "json"] | dict[str, Any]),
]


class ReplyFields(RunFields, AdapterField):
    not_built: ClassVar[Unbuilt] = {**EXTENSIONS, "_debug_render_only": (False,)}
    most_bytes = limits.PICTURE_BODY_BYTES

    stream: bool = True
    format: _Format = None
    think: bool | Effort | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    @field_validator("think", mode="wrap")
    @classmethod
    def _is_known(cls, value: object, read: ValidatorFunctionWrapHandler) -> object:
        try:
            return read(value)
        except ValidationError as error:
            levels = ", ".join(get_args(Effort))
            raise ValueError(f"{value!r:.40} is not true, false or one of {levels}") from error

    def answer(self, *, strict: bool = False) -> Schema | None:
        return None if self.format is None else Schema.of(self.format, "format", strict=strict)

    def reasoning(self) -> Reasoning:
        """As in Ollama, a model that can think does so unless it is told not to."""
        if isinstance(self.think, str):
            return Reasoning(self.think != "none", self.think)
        return Reasoning(self.think is not False, optional=self.think is None)

    def request_options(self) -> RequestOptions:
        own = self.options
        sampling = own.sampling | {"top_logprobs": self.top_logprobs if self.logprobs else None}
        generation = Generation(
            max_tokens=own.max_tokens, stop=own.stops, **own.bans(own.max_tokens)
        )
        # Whoever sets a penalty, the model or the request, Ollama counts so many tokens for it.
        assumed = {"penalty_window": USUAL_WINDOW}
        return RequestOptions(
            generation, sampling | own.samplers(), keep_alive=self.keep_alive, assumed=assumed
        )
