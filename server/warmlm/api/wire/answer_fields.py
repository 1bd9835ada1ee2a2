"""What an answer must be, in the spellings of llama-server, vLLM and SGLang."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from pydantic_core import from_json

from warmlm.api.http.body import check_nesting
from warmlm.api.wire.base import Many, Wire
from warmlm.chat.conversation import GivenGrammar, Schema
from warmlm.chat.syntax.gbnf import is_gbnf
from warmlm.errors import InvalidRequest


def _from_text(value: object) -> object:
    return check_nesting(from_json(value or "{}")) if isinstance(value, str) else value


_Body = Annotated[
    dict[str, Any], BeforeValidator(_from_text, json_schema_input_type=str | dict[str, Any])
]
_Choice = Annotated[Many[str], Field(min_length=1)]


class _StructuredOutputs(Wire):
    not_built = {
        **dict.fromkeys(("disable_any_whitespace", "disable_additional_properties"), (False,)),
        **dict.fromkeys(("whitespace_pattern", "structural_tag"), ()),
    }
    place = "structured_outputs."

    body: _Body | None = Field(None, alias="json")
    json_object: bool = False
    regex: str = ""
    choice: _Choice | None = None
    grammar: str = ""


class AnswerFields(Wire):
    grammar: str = ""
    ebnf: str = ""
    regex: str = ""
    json_schema: _Body = {}
    structured_outputs: _StructuredOutputs = _StructuredOutputs()
    guided_json: _Body | None = None
    guided_regex: str = ""
    guided_choice: _Choice | None = None
    guided_grammar: str = ""

    def answer(self, own: Schema | None) -> Schema | GivenGrammar | None:
        """`own` is the schema in the API's own field. Two spellings of one thing may both come."""
        given: list[Schema | GivenGrammar] = [*self._schemas(), *self._grammars()]
        first = own or next(iter(given), None)
        for other in given:
            if first and _meaning(other) != _meaning(first):
                message = f"{other.param} cannot be used with {first.param}."
                raise InvalidRequest(message, other.param)
        return first

    def _schemas(self) -> Iterator[Schema]:
        structured = self.structured_outputs
        bodies = {
            "json_schema": self.json_schema or None,
            "guided_json": self.guided_json,
            "structured_outputs.json": structured.body,
            "structured_outputs.json_object": {"type": "object"}
            if structured.json_object
            else None,
        }
        return (Schema.of(body, param) for param, body in bodies.items() if body is not None)

    def _grammars(self) -> Iterator[GivenGrammar]:
        own = self.model_dump(include=set(AnswerFields.model_fields) - {"json_schema"})
        own |= {f"structured_outputs.{key}": value for key, value in self.structured_outputs}
        for param, value in own.items():
            if value and param.endswith("choice"):
                yield GivenGrammar("choice", tuple(value), param)
            elif value and param.endswith("regex"):
                yield GivenGrammar("regex", (value,), param)
            elif value and param.endswith(("grammar", "ebnf")):
                yield GivenGrammar("gbnf" if is_gbnf(value) else "lark", (value,), param)


def _meaning(answer: Schema | GivenGrammar) -> object:
    return answer.body if isinstance(answer, Schema) else (answer.kind, answer.texts)
