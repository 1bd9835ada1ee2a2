"""The base of every request body."""

import asyncio
from functools import cache, partial
from itertools import chain, filterfalse
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import CoreSchema, to_json
from starlette.requests import Request
from starlette.responses import Response

from warmlm import limits
from warmlm.api.http.body import as_utf8, check_nesting, not_json, receive
from warmlm.api.wire.unbuilt import HINTS, Unbuilt
from warmlm.errors import InvalidRequest
from warmlm.json_object import Json

# A larger body is read on a thread, so that streams flow meanwhile.
_SMALL = 100_000

_Element = TypeVar("_Element")
# Only a list's first fault is looked for, since a million of them would take gigabytes.
Many = Annotated[list[_Element], Field(fail_fast=True)]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]


class _OrString(BeforeValidator):
    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> Json:
        return {"anyOf": [{"type": "string"}, handler(schema)]}


def string_as(key: str) -> BeforeValidator:
    """For an object that may be given as just one of its values."""
    return _OrString(lambda value: {key: value} if isinstance(value, str) else value)


# For a list that may be given as one string.
ONE_OR_MORE = _OrString(lambda value: [value] if isinstance(value, str) else value)


class Wire(BaseModel):
    """Unknown keys and nulls count as absent."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True)
    # Options that we know of and do not offer, each with the values that ask for nothing.
    not_built: ClassVar[Unbuilt] = {}
    # For a part of a body whose unknown keys are logged too: what their names begin with.
    place: ClassVar[str | None] = None
    most_bytes: ClassVar[int] = limits.BODY_BYTES

    @classmethod
    async def read(cls, request: Request) -> Self:
        body = await receive(request, cls.most_bytes)
        parse = partial(cls.parse, body, unknown := set[str]())
        parsed = parse() if len(body) < _SMALL else await asyncio.to_thread(parse)
        request.app.state.unknown_keys.name(unknown)
        return parsed

    @classmethod
    def parse(cls, body: bytes, unknown: set[str] | None = None) -> Self:
        """The keys that nothing reads are added to `unknown`."""
        try:
            parsed: Self = _reader(cls).validate_json(as_utf8(body), context=(cls, unknown))
            return parsed
        except ValidationError as error:
            problem = error.errors(include_url=False, include_input=False)[0]
            if problem["type"] == "json_invalid":
                raise not_json(problem["ctx"]["error"]) from error
            param = _param(problem["loc"])
            reason = problem["msg"].removeprefix("Value error, ")
            if isinstance(cause := problem.get("ctx", {}).get("error"), _NotBuilt):
                key, value = cause.args
                param = _param((*problem["loc"], key))
                raise InvalidRequest(f"{param} is not supported: {value!r:.80}", param) from error
            raise InvalidRequest(f"{param or 'The request body'}: {reason}", param) from error

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: object, info: ValidationInfo) -> object:
        if not isinstance(value, dict):
            return value
        given = {key: item for key, item in value.items() if item is not None}
        (body, unknown), own = info.context or (None, None), _keys(cls)
        place = "" if cls is body else cls.place
        for key in filterfalse(own.__contains__, given):
            if key in cls.not_built:
                if given[key] not in cls.not_built[key]:
                    raise _NotBuilt(key, given[key])
            elif unknown is not None and place is not None and key not in HINTS:
                unknown.add(place + key)
        return given


class _NotBuilt(ValueError):
    pass


@cache
def _keys(kind: type[BaseModel]) -> frozenset[object]:
    aliases = (field.validation_alias or name for name, field in kind.model_fields.items())
    return frozenset(chain(*(a.choices if isinstance(a, AliasChoices) else [a] for a in aliases)))


@cache
def _reader(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[kind, BeforeValidator(check_nesting)])


def json_response(body: Json) -> Response:
    return Response(to_json(body), media_type="application/json")


def _param(place: tuple[int | str, ...]) -> str | None:
    """A field's path as OpenAI writes it, such as `messages[0].content`."""
    if place[:1] == ("logit_bias",):
        return "logit_bias"
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    return path.removeprefix(".") or None
