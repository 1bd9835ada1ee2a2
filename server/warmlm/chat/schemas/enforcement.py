"""A request's schema, cut down to what a grammar can enforce, or refused if it is strict."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from warmlm.chat.conversation import Schema
from warmlm.chat.schemas.lengths import asks_too_much
from warmlm.chat.schemas.rewrites import bound_integers, simplify
from warmlm.chat.schemas.walk import Node, nodes, rewrite, well_formed
from warmlm.errors import InvalidRequest
from warmlm_engines.stacks import on_deep_stack

# Keywords that are never the obstacle, unless no value could meet the schema.
_SOUND = {
    *("type", "properties", "items", "required", "anyOf", "allOf", "$defs", "definitions"),
    *("title", "description", "default", "$schema"),
}

_Keyword = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Relaxation:
    """A keyword that is not enforced, and where it stands."""

    param: str
    path: str
    keyword: str


def json_rule(schema: Any, whitespace: str | None = None) -> str:
    """llguidance's own rule for an enforceable schema. It keeps keys in the schema's order."""
    node = schema if isinstance(schema, dict) else {"allOf": [schema]}
    spelling = {
        "whitespace_flexible": False,
        "whitespace_pattern": whitespace,
        "json_allow_general_unicode_escapes": True,
    }
    return "%json " + json.dumps(node | {"x-guidance": spelling})


def fault_of(schema: Any) -> str:
    """Why it cannot be enforced, or why no value meets it."""
    fault = on_deep_stack(LLMatcher.validate_grammar, f"start: {json_rule(schema)}")
    # llguidance first places the fault in our Lark, which means nothing to the user.
    return fault.partition("\n")[0].split("): ", 1)[-1]


def those_that_meet(schema: Any, scalars: Iterable[Any]) -> list[Any]:
    matcher = byte_matcher(f"start: {json_rule(schema)}")
    return [value for value in scalars if admits(matcher, json.dumps(value, ensure_ascii=False))]


def byte_matcher(lark: str) -> LLMatcher:
    return on_deep_stack(partial(LLMatcher, LLTokenizer("byte"), log_level=0), lark)


def admits(matcher: LLMatcher, text: str) -> bool:
    trial = matcher.deep_copy()
    return trial.consume_tokens(list(text.encode(errors="replace"))) and trial.is_accepting()


class Enforced:
    def __init__(self, schema: Schema) -> None:
        self.relaxed: list[Relaxation] = []
        self._schema = schema
        body = rewrite(rewrite(schema.body, self._drop_unusable), simplify)
        if fault_of(body):
            body = self._drop_obstacles(body)
        self.body: Node = body
        if not fault_of(bounded := rewrite(self.body, bound_integers)):
            self.body = bounded

    def relax(self, path: str, keyword: str) -> None:
        param = self._schema.param
        if self._schema.strict:
            raise InvalidRequest(
                f"{param}: the keyword {keyword!r} at {path} cannot be enforced. "
                "Remove it, or set strict to false to have it relaxed.",
                param,
            )
        if (relaxation := Relaxation(param, path, keyword)) not in self.relaxed:
            self.relaxed.append(relaxation)

    def _drop_unusable(self, node: Node, path: str) -> Node:
        kept = {k: v for k, v in well_formed(node, path).items() if not asks_too_much(k, v)}
        for keyword in node:
            if keyword not in kept:
                self.relax(path, keyword)
        return kept

    def _drop_obstacles(self, body: Node) -> Any:
        suspects = [
            (at, key) for at, node in nodes(body).items() for key in node if key not in _SOUND
        ]
        dropped = set(suspects)
        if fault := fault_of(_without(body, dropped)):
            param = self._schema.param
            raise InvalidRequest(f"{param} cannot be enforced: {fault}", param)

        def restore(places: Sequence[_Keyword]) -> None:
            """Put back all that compile, halving, since obstacles are few."""
            if not fault_of(_without(body, dropped - set(places))):
                dropped.difference_update(places)
            elif len(places) > 1:
                restore(places[: len(places) // 2])
                restore(places[len(places) // 2 :])

        # A oneOf is judged last, when what keeps its branches apart is back.
        restore(sorted(suspects, key=lambda place: place[1] == "oneOf"))
        for place in suspects:
            if place in dropped:
                self.relax(*place)
        return _without(body, dropped)


def _without(schema: Node, places: Collection[_Keyword]) -> Any:
    def drop(node: Node, path: str) -> Node:
        kept = {key: value for key, value in node.items() if (path, key) not in places}
        if "oneOf" in node and "oneOf" not in kept:
            kept.setdefault("anyOf", node["oneOf"])
        return kept

    return rewrite(schema, drop)
