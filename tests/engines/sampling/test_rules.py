"""Options that depend on the tokens so far, inside the step loop."""

import pytest

from tests.support.driving import Driver
from tests.support.scripted import ByteTokenizer, ScriptedBackend, habitual_logits, hashed_logits
from warmlm_engines.protocol import Grammar, Sampling, Thinking, Vocabulary

WORDS = ["cat", " cat", " category", "at", "at.", " c", "ats"]


class WordTokenizer(ByteTokenizer):
    vocabulary = Vocabulary(128 + len(WORDS), "", "", frozenset("|"), frozenset("|"))

    def piece(self, token):
        return WORDS[token - 128].encode() if token >= 128 else bytes([token])


def wanting(*pieces, **settings):
    """After the prompt `?`, the model wants to write these tokens, and else `_`; then to end."""
    script = [128 + WORDS.index(piece) if piece in WORDS else ord(piece) for piece in pieces]

    def scripted(tokens, width):
        said, logits = len(tokens) - tokens.index(ord("?")) - 1, hashed_logits(tokens, width)
        logits[ord("_")], logits[script[said] if said < len(script) else 0] = 50, 100
        return logits

    backend = ScriptedBackend(scripted, vocabulary_size=WordTokenizer.vocabulary.size)
    return Driver(backend, WordTokenizer(), **settings)


def reply(pieces, **options):
    driver = wanting(*pieces)
    return driver.text(driver.run("?", 30, **{"ignore_eos": False} | options))


@pytest.mark.parametrize(
    ("pieces", "words", "text"),
    [
        (["a", " cat", "!"], ["cat"], "a_!"),
        (["a", " c", "at."], ["cat"], "a c_"),
        ("a cat", [" cat"], "a ca_"),
        (["a", " category"], ["cat"], "a category"),
        (["a", " c", "ats"], ["cat"], "a cats"),
        (["b", "a", " cat", "a", " ", "a", " cat"], ["a cat"], "ba cata a_"),
    ],
)
def test_a_bad_word_is_banned_in_any_tokens(pieces, words, text):
    assert reply(pieces, bad_words=tuple(words)) == text


def test_a_ban_gives_way_where_a_grammar_allows_nothing_else():
    options = {"grammar": Grammar('start: "ab"'), "sampling": Sampling(0, top_logprobs=0)}
    assert reply("ab", bad_words=("b",), min_tokens=9, **options) == "ab"


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"min_tokens": 3}, "a.b"),
        ({"min_tokens": 5}, "a.b__"),
        ({"stop_tokens": frozenset(b".")}, "a"),
        ({"stop_tokens": frozenset(b"."), "ignore_eos": True}, "a"),
        ({"stop_tokens": frozenset(b"."), "min_tokens": 1}, "a"),
        ({"stop_tokens": frozenset(b"."), "min_tokens": 2}, "a_b"),
        ({"stop": (".",), "min_tokens": 2}, "a.b"),
        ({"stop_tokens": frozenset(b"."), "grammar": Grammar("start: /a+/")}, "a"),
        ({"stop_tokens": frozenset(b"."), "grammar": Grammar("start: /a.b/")}, "a.b"),
        ({"stop": (".",), "grammar": Grammar("start: /a.b/", may_be_cut=True)}, "a"),
    ],
    ids=str,
)
def test_where_a_reply_may_stop(options, text):
    assert reply("a.b", **options) == text


@pytest.mark.parametrize(
    ("pieces", "options", "text"),
    [
        ("one two", {"stop": ("e t",)}, "on"),
        (["a", " cat", "s"], {"stop": ("ats",)}, "a c"),
        ("one t", {"stop": ("e two",)}, "one t"),
        ("\n<t>hm</t>\n\nok.", {"stop": (".",), "thinking": Thinking("<t>", "</t>")}, "ok"),
    ],
)
def test_probabilities_come_with_the_text_that_is_sent(pieces, options, text):
    driver = wanting(*pieces)
    job = driver.run("?", 30, Sampling(0, top_logprobs=1), ignore_eos=False, **options)
    assert driver.text(job) == text
    sent = listed = ""
    for output in driver.outputs[job, 0]:
        sent += output.text
        listed += b"".join(entry.piece for entry in output.logprobs).decode()
        assert sent.startswith(listed)
    assert listed == text


def test_drafts_and_neighbours_change_no_seeded_reply():
    sampling = Sampling(seed=3, typical_p=0.95, top_n_sigma=4, xtc_probability=0.1)
    dry = Sampling(seed=3, dry_multiplier=0.3, dry_allowed_length=4)
    asked = [(sampling, {"bad_words": ("bgc",), "min_tokens": 20}), (dry, {})]
    together = Driver(ScriptedBackend(habitual_logits), ByteTokenizer(), draft_tokens=4)
    jobs = [together.add("abcabc", 80, each, **more) for each, more in asked]
    together.drain()
    for job, (each, more) in zip(jobs, asked, strict=True):
        alone = Driver(ScriptedBackend(habitual_logits), ByteTokenizer())
        assert together.text(job) == alone.text(alone.run("abcabc", 80, each, **more))
        assert together.finish(job).accepted_tokens


@pytest.mark.parametrize("prediction", ["the quick brown fox jumps", "the slow brown fox jumps!"])
def test_a_prediction_is_drafted_and_changes_nothing(prediction):
    text, driver = (
        "the quick brown fox jumps",
        wanting(*"the quick brown fox jumps", draft_tokens=8),
    )
    job = driver.run("?", 40, ignore_eos=False, prediction=prediction)
    assert driver.text(job) == text
    assert driver.finish(job).accepted_tokens >= 12
