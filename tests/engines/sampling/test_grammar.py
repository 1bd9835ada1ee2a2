import llguidance

from tests.support.scripted import ByteTokenizer
from warmlm_engines.protocol import Grammar
from warmlm_engines.sampling import grammar
from warmlm_engines.sampling.grammar import GrammarCompiler


def write(matcher, text):
    for token in text.encode():
        if not matcher.allowed()[token] or matcher.failed:
            return False
        matcher.consume(token)
    return True


def test_a_request_that_outgrows_the_lexer_spoils_no_other(monkeypatch):
    monkeypatch.setattr(grammar, "_LIMITS", llguidance.LLParserLimits(max_lexer_states=60))
    compiler, counting = GrammarCompiler(ByteTokenizer()), Grammar("start: /a{1,500}|b{1,500}/")
    running, greedy = compiler.matcher(counting), compiler.matcher(counting)
    assert write(running, "b" * 10)
    assert not write(greedy, "a" * 100)
    assert greedy.failed
    assert write(running, "b" * 10)
    assert write(compiler.matcher(counting), "a" * 20)


def test_once_prepared_no_grammar_indexes_the_vocabulary_again(monkeypatch):
    compiler, markers = GrammarCompiler(ByteTokenizer()), frozenset("|")
    compiler.prepare(markers)
    monkeypatch.delattr(llguidance, "LLTokenizer")
    assert write(compiler.matcher(Grammar('start: "a|"', markers)), "a|")
    assert write(compiler.matcher(Grammar('start: "b"')), "b")
