"""The base of every request body."""

import json
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from warmlm.errors import InvalidRequest


class Wire(BaseModel):
    """Unknown keys and nulls count as absent."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """The body is JSON whatever its content type says, as with a plain `curl -d`."""
        try:
            # JavaScript clients cut strings in the middle of a character, and send the half.
            clean = json.dumps(json.loads(body), ensure_ascii=False).encode(errors="replace")
            return cls.model_validate_json(clean)
        except ValidationError as error:
            problem = error.errors()[0]
            param = _param(problem["loc"])
            reason = problem["msg"].removeprefix("Value error, ")
            raise InvalidRequest(f"{param or 'The request body'}: {reason}", param) from error
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"The request body is not valid JSON: {error}") from error

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: object) -> object:
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None}
        return value


def _param(place: tuple[int | str, ...]) -> str | None:
    """A field's path as OpenAI writes it, such as `messages[0].content`."""
    if place[:1] == ("logit_bias",):
        return "logit_bias"
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    return path.removeprefix(".") or None
