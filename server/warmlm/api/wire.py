"""The base of every request body."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json
from starlette.responses import Response

from warmlm.errors import InvalidRequest

Json = dict[str, Any]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]


def string_as(key: str) -> BeforeValidator:
    """For an object that may be given as just one of its values."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


# For a list that may be given as one string.
ONE_OR_MORE = BeforeValidator(_listed)


class Wire(BaseModel):
    """Unknown keys and nulls count as absent."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True)
    # Options that we know of and do not offer, each with the values that ask for nothing.
    not_built: ClassVar[Mapping[str, tuple[object, ...]]] = {}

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
            if isinstance(cause := problem.get("ctx", {}).get("error"), _NotBuilt):
                key, value = cause.args
                param = _param((*problem["loc"], key))
                raise InvalidRequest(f"{param} is not supported: {value!r:.80}", param) from error
            raise InvalidRequest(f"{param or 'The request body'}: {reason}", param) from error
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"The request body is not valid JSON: {error}") from error

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        for key, idle in cls.not_built.items():
            if value.get(key) not in (None, *idle):
                raise _NotBuilt(key, value[key])
        return {key: item for key, item in value.items() if item is not None}


class _NotBuilt(ValueError):
    pass


def json_response(body: Json) -> Response:
    return Response(to_json(body), media_type="application/json")


def _param(place: tuple[int | str, ...]) -> str | None:
    """A field's path as OpenAI writes it, such as `messages[0].content`."""
    if place[:1] == ("logit_bias",):
        return "logit_bias"
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    return path.removeprefix(".") or None
