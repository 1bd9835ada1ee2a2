"""A request's own grammar, regex or choice, beside thoughts and tools; and a continued reply."""

import re
from itertools import product

import pytest

from tests.support.calls import CITY
from tests.support.grammars import NO_MARKERS, THINKING_TEMPLATE, Exchange, compiler, tool
from warmlm.chat.conversation import Conversation, GivenGrammar, Message, PastCall
from warmlm.chat.planning import ChatPlanner
from warmlm.chat.raw_grammar import raw_grammar
from warmlm.chat.syntax.gbnf import is_gbnf
from warmlm.errors import InvalidRequest
from warmlm_engines.sampling.grammar import GrammarError


def given(kind, *texts):
    return GivenGrammar(kind, texts, "field")


def admitted(grammar, texts):
    start = compiler().matcher(raw_grammar(grammar)[0])
    matchers = ((text, start.another()) for text in texts)
    return [text for text, matcher in matchers if matcher.feed(text) and matcher.may_end]


@pytest.mark.parametrize("recursion", ["", '\nloop ::= "x" loop | "y"'])
@pytest.mark.parametrize(
    ("gbnf", "pattern"),
    [
        ('root ::= [ab]+ "b"', "[ab]+b"),
        ('root ::= ("a" | "ab") ("b-" | "-")? # or not', "(a|ab)(b-|-)?"),
        ('root ::= x{2} x{0} "-"{1,}\nx ::= | "ab"\n  | "\\n"', "(|ab|\n){2}-+"),
        (r'root ::= [^a\n]* . "\u00e9"+?', "(?s)[^a\n]*.é*"),
        (r"root ::= [\x2d\]-b]{1,2} [a-]", "[-ab]{1,2}[a-]"),
    ],
)
def test_gbnf_has_the_texts_that_it_has_without_a_lexer(gbnf, pattern, recursion):
    texts = ["".join(each) for size in range(5) for each in product("ab-\né", repeat=size)]
    wanted = [text for text in texts if re.fullmatch(pattern, text)]
    assert admitted(given("gbnf", gbnf + recursion), texts) == wanted


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (given("gbnf", 'root ::= "(" root* ")"'), ["(()())"], ["(()", "()()"]),
        (given("lark", '%import common.INT\nstart: INT ("+" INT)*'), ["1+22"], ["1+"]),
        (given("regex", r"^\d{2}/[a/]$"), ["12//"], ["12/a\n", "\u0661\u0662/a"]),
        (given("regex", "(a{1000000}){1000000}|b"), ["b"], ["a"]),
        (given("choice", "yes", 'yes, "é"\n', "a|b"), ["yes", 'yes, "é"\n', "a|b"], ["a", "yes,"]),
    ],
)
def test_each_kind(grammar, good, bad):
    assert admitted(grammar, good + bad) == good


def test_a_grammar_that_doubles_again_and_again_is_not_spelt_out():
    doubling = "".join(f"A{n} ::= A{n + 1} A{n + 1}\n" for n in range(28)) + 'A28 ::= "a"'
    assert admitted(given("gbnf", f"root ::= A0\n{doubling}"), ["a"]) == []
    with pytest.raises(InvalidRequest, match="too long"):
        raw_grammar(given("lark", f"start: A0\n{doubling.replace(' ::=', ':')}"))


@pytest.mark.parametrize(
    ("grammar", "fault"),
    [
        (given("gbnf", 'main ::= "a"'), "no rule 'root'"),
        (given("gbnf", "root ::= other"), "no rule 'other'"),
        (given("gbnf", 'root ::= "a"\nb ::= "c'), "line 2"),
        (given("gbnf", 'root ::= ("a"'), "never closed"),
        (given("gbnf", r'root ::= "\q"'), "not an escape"),
        (given("gbnf", "root ::= <[1000]>"), "write a token as its text"),
        (given("gbnf", "root ::= " + "()" * 20_000), "more than 20000 rules"),
        (given("gbnf", "root ::= root"), "no text meets it"),
        (given("regex", "a\\"), "middle of an escape"),
        (given("regex", "(?=a)b"), "look-around"),
    ],
)
def test_a_fault_is_named(grammar, fault):
    with pytest.raises((InvalidRequest, GrammarError), match=fault):
        admitted(grammar, [])


def test_gbnf_is_told_from_lark():
    assert is_gbnf('# one\n\n  my-rule ::= "a"') and not is_gbnf('start: "a ::= b"')


@pytest.mark.parametrize("thought", ["", "<think>\nhm</think>", "<think>hm\n</think>\n"])
def test_the_answer_after_a_thought_is_the_grammars_to_the_character(thought):
    exchange = Exchange("qwen3", THINKING_TEMPLATE, grammar=given("regex", ".{20}"))
    answer = "  eighteen more here"
    reply = exchange.reply(thought + answer)
    assert (reply.reasoning, reply.content) == ("hm" if thought else "", answer)
    assert exchange.reply(thought + answer[:5]) is None


def test_gpt_oss_answers_in_its_final_channel():
    exchange = Exchange("gpt-oss", THINKING_TEMPLATE, grammar=given("choice", "yes", "no"))
    lead = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>"
    reply = exchange.reply(lead + "no")
    assert (reply.reasoning, reply.content, exchange.reply(lead + "maybe")) == ("hm", "no", None)


def test_a_grammar_that_spells_a_thought_is_for_the_whole_reply():
    exchange = Exchange("qwen3", THINKING_TEMPLATE, grammar=given("regex", "<think>a</think>b"))
    assert exchange.reply("<think>a</think>b").content == "<think>a</think>b"


@pytest.mark.parametrize("family", ["qwen3", "qwen-xml", "gemma4", "gpt-oss"])
def test_beside_tools_the_model_calls_one_or_keeps_to_the_grammar(family):
    grammar = given("regex", "(?s).{0,500}" if family != "gpt-oss" else "<")
    exchange = Exchange(family, THINKING_TEMPLATE, tools=(tool("sun", CITY),), grammar=grammar)
    own = exchange.planner._family
    call = own.calls[0].write([PastCall("", "sun", {"city": "Oslo"})])
    thought = "hm".join(own.thinking) + own.after_thought
    assert exchange.reply(thought + call).values == [("sun", {"city": "Oslo"})]
    assert exchange.reply(call.replace("sun", "moon")) is None
    assert exchange.reply(own.answer[0] + "<").content == "<"


@pytest.mark.parametrize(
    ("text", "thought", "ending", "is_open"),
    [
        ("It is", "", "assistant\n<think>\n\n</think>\n\nIt is", False),
        ("", "Let me", "assistant\n<think>\nLet me", True),
        ("<think>\nLet me", "", "assistant\n<think>\nLet me", True),
        ("It is", "So.", "assistant\n<think>\nSo.\n</think>\n\nIt is", False),
        ("<think>So.</think>It is", "", "assistant\n<think>\nSo.\n</think>\n\nIt is", False),
    ],
)
def test_a_reply_is_continued_in_its_thought_or_its_answer(corpus, text, thought, ending, is_open):
    template = next((corpus / "templates").glob("Qwen-Qwen3-0*")).read_text()
    conversation = Conversation((Message("user", "hi"),), opening=text, opening_thought=thought)
    plan = ChatPlanner(template, NO_MARKERS, None).plan(conversation)
    assert "".join(span.text for span in plan.prompt).endswith(ending)
    assert bool(plan.thinking and plan.thinking.is_open) == is_open
