"""Whether and how much to think, as SGLang, Ollama and hosted APIs spell it in a chat request."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from warmlm.api.wire.base import Wire
from warmlm.api.wire.generation_fields import Budget, Effort
from warmlm.chat.conversation import Reasoning


class _Wish(Wire):
    type: Literal["enabled", "adaptive", "auto", "disabled"] | None = None
    enabled: bool | None = None
    effort: Effort | None = None
    budget_tokens: Budget = Field(
        None, validation_alias=AliasChoices("budget_tokens", "max_tokens")
    )
    exclude: bool = False


def _as_object(value: object) -> object:
    return {"enabled" if isinstance(value, bool) else "effort": value} if _is_word(value) else value


def _is_word(value: object) -> bool:
    return isinstance(value, bool | str)


class ThinkingFields(Wire):
    reasoning: Annotated[
        _Wish, BeforeValidator(_as_object, json_schema_input_type=_Wish | bool | Effort)
    ] = Field(_Wish(), validation_alias=AliasChoices("reasoning", "thinking", "think"))
    include_reasoning: bool = True

    @property
    def shows_reasoning(self) -> bool:
        return self.include_reasoning and not self.reasoning.exclude

    def wish(self) -> Reasoning:
        """Clients send these to any model, so one that cannot think just answers."""
        own = self.reasoning
        enabled = own.enabled if own.type is None else own.type != "disabled"
        return Reasoning(enabled, own.effort, own.budget_tokens, optional=True)
