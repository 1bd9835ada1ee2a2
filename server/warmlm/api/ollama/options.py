"""A request's `options`, which are also the `parameters` of a model that is created.

Keys that only say how to load a model, such as `num_gpu`, change no reply and count as absent.
"""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from warmlm import limits
from warmlm.api.wire.base import ONE_OR_MORE, Many, Wire
from warmlm.api.wire.sampler_fields import SamplerFields
from warmlm.api.wire.unbuilt import EXTENSIONS
from warmlm.store.card import USUAL_WINDOW, WHOLE_CONTEXT

_Stop = Annotated[str, Field(max_length=limits.STOP_CHARACTERS)]
_Penalty = Annotated[float, Field(ge=-100, le=100)]
_Count = Annotated[int, Field(lt=2**63)]
_AS_THEY_ARE = {"temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty"}


class OllamaParameters(Wire):
    """What a name can keep."""

    not_built = EXTENSIONS
    place = "parameters."

    num_ctx: _Count = 0
    num_predict: _Count = -1
    stop: Annotated[Many[_Stop], Field(max_length=limits.STOPS), ONE_OR_MORE] = []

    temperature: float | None = Field(None, ge=0, le=100)
    top_k: _Count | None = None
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int = -1
    repeat_penalty: float | None = Field(None, ge=0, le=100)
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    repeat_last_n: _Count | None = None
    penalize_newline: bool = True

    @model_validator(mode="after")
    def _spares_nothing(self) -> Self:
        if self._penalizes and not self.penalize_newline:
            raise ValueError("penalize_newline cannot be false while there is a penalty")
        return self

    @property
    def context(self) -> int | None:
        return self.num_ctx if self.num_ctx > 0 else None

    @property
    def max_tokens(self) -> int | None:
        return self.num_predict if self.num_predict > 0 else None

    @property
    def stops(self) -> tuple[str, ...]:
        return tuple(filter(None, self.stop))

    @property
    def sampling(self) -> dict[str, Any]:
        """The fields of `Sampling` that it sets."""
        sampling = self.model_dump(include=_AS_THEY_ARE, exclude_none=True)
        if self.top_k is not None:
            sampling["top_k"] = max(0, self.top_k)
        if self.seed != -1:
            sampling["seed"] = self.seed
        if self.repeat_penalty is not None:
            # A slider that starts at 0 means no penalty there.
            sampling["repetition_penalty"] = max(0.01, self.repeat_penalty or 1)
        if self.repeat_last_n is not None:
            sampling["penalty_window"] = (
                self.repeat_last_n if self.repeat_last_n >= 0 else WHOLE_CONTEXT
            )
        return sampling

    @property
    def assumed(self) -> dict[str, Any]:
        """The window of its penalties, for a name that is also used through other APIs."""
        return {"penalty_window": USUAL_WINDOW} if self._penalizes else {}

    @property
    def _penalizes(self) -> bool:
        repeats = self.repeat_penalty not in (None, 0, 1)
        return repeats or bool(self.frequency_penalty or self.presence_penalty)


class OllamaOptions(OllamaParameters, SamplerFields):
    place = "options."
