"""A short schema may ask for a vast grammar, which must cost no process its life."""

import pytest

from tests.support.grammars import Exchange, tool
from warmlm.chat.conversation import Schema
from warmlm.chat.schemas.lengths import asks_too_much
from warmlm.errors import InvalidRequest


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"type": "string", "pattern": "^(a{1000000}){1000000}$"}, "pattern"),
        ({"type": "string", "pattern": "^a+$", "minLength": 10**9}, "minLength"),
        ({"type": "object", "patternProperties": {"^a{99999}$": {}}}, "patternProperties"),
    ],
)
def test_a_demand_for_a_vast_text_is_relaxed_or_refused(schema, keyword):
    arguments = {"properties": {"a": schema}}
    (relaxed,) = Exchange("qwen-xml", tools=(tool("f", arguments),)).plan.relaxed
    assert (relaxed.path, relaxed.keyword) == ("#/properties/a", keyword)
    with pytest.raises(InvalidRequest, match=keyword):
        Exchange(answer=Schema.of(arguments, "format", strict=True))


def test_only_what_a_pattern_demands_counts():
    vast = ["b|(a{200}){200}", "a{9000}[b)]{9000,}", "(?x)(ab) { 9000 }", "a{200}{200}"]
    usual = [".{0,999999}", "a{9000}|b{9000}", r"\x{20000}", r"[a{99999}]\{99999}", "(a{99}){99}"]
    assert [each for each in vast + usual if asks_too_much("pattern", each)] == vast


def test_a_long_chain_of_references_is_enforced():
    chain = {
        f"d{n}": {"type": "array", "items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(3000)
    }
    schema = {"$ref": "#/$defs/d0", "$defs": chain | {"d3000": {}}}
    exchange = Exchange(answer=Schema.of(schema, "format", strict=True))
    assert (exchange.accepts("[[]]"), exchange.accepts("[[1]]")) == (True, False)
