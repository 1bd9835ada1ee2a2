import asyncio
import json

import pytest

from warmlm.markdown import __main__ as process
from warmlm.markdown.blocks import blocks
from warmlm.markdown.renderer import Renderer


def elements(nodes, tag):
    inner = [node for node in nodes if not isinstance(node, str)]
    return [found for n in inner for found in ([n] if n[0] == tag else elements(n[2], tag))]


def find(text, tag):
    return elements([node for _, node in blocks(text)], tag)


def text_of(node):
    return node if isinstance(node, str) else "".join(map(text_of, node[2]))


def test_blocks_know_their_lines():
    found = blocks("a\nb\n\n3. c\n\n4. d\n\n---\n$$\nx\n$$")
    assert [(line, node[0]) for line, node in found] == [
        (0, "p"),
        (3, "ol"),
        (7, "hr"),
        (8, "math"),
    ]
    assert found[1][1][1] == {"start": "3"}


@pytest.mark.parametrize(
    "text",
    [
        "<b>a</b><br><script>b</script>",
        "It costs $5 or $10, or $5-$10, or 5$ and 6$.",
        "From $ 5 to $ 10",
        "Set $HOME/$USER, $PATH:$HOME and ${A}${B}.",
        "[a](javascript:alert(1))",
        "snake_case_name",
        "[1]: Knuth",
    ],
)
def test_text_stays_text(text):
    ((_, (tag, _, children)),) = blocks(text)
    assert (tag, "".join(children)) == ("p", text)


@pytest.mark.parametrize(
    ("text", "display"),
    [
        (r"so $a_1 - \beta$.", "inline"),
        (r"so $ a_1 - \beta $.", "inline"),
        (r"是$a_1 - \beta$的", "inline"),
        (r"so \(a_1 - \beta\).", "inline"),
        (r"so $$a_1 - \beta$$.", "block"),
        ("so\n$$\na_1\n- \\beta\n$$\nand", "block"),
        ("- so\n  \\[\n  a_1\n  - \\beta\n  \\]", "block"),
        ("> $$\n> \\begin{aligned}a_1 &- \\beta\\end{aligned}\n> $$", "block"),
    ],
)
def test_formulas(text, display):
    (formula,) = find(text, "math")
    assert (formula[1]["display"], text_of(formula)) == (display, "a1\N{MINUS SIGN}β")


def test_a_broken_formula_is_shown_as_it_was_written():
    assert find("so $x^$", "code") == [("code", {}, ["$x^$"])]


@pytest.mark.parametrize("language", ["python", "console", "robotframework", "none-such", ""])
def test_highlighting_changes_no_character(language):
    code = "\n\ufeff$ if x:\n\t'é' \n\n"
    (block,) = find(f"```{language}\n{code}\n```", "pre")
    assert (block[1], text_of(block)) == ({"language": language}, code)


def test_only_whole_addresses_are_links_and_a_picture_is_one():
    text = "(see https://a.test/b_(c)). [x](/admin) ![p](http://b.test/p.png) <mailto:a@c.test>"
    addresses = ["https://a.test/b_(c)", "http://b.test/p.png", "mailto:a@c.test"]
    assert [link[1]["href"] for link in find(text, "a")] == addresses
    assert "x (/admin) Picture: p" in text_of(blocks(text)[0][1])


def test_a_cell_may_have_lines():
    assert find("|a|\n|-|\n|b<br>c|", "td") == [("td", {}, ["b", ("br", {}, []), "c"])]


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| `int | None` | b |", ["int | None", "b"]),
        ("| $P(a|b)$ | c \\| d |", ["P(a|b)", "c | d"]),
        ("| $5 | $6 | c |", ["$5", "$6 | c"]),
        ("`a | b | c`", ["a | b | c", ""]),
        ("| a` | b` |", ["a`", "b`"]),
    ],
)
def test_a_row_with_too_many_bars_loses_nothing(row, cells):
    assert list(map(text_of, find(f"So:\n> |x|y|\n> |-|-|\n> {row}", "td"))) == cells


def test_a_percent_sign_in_a_formula_is_no_comment():
    assert text_of(find(r"$5% + 6\% + \text{7%}$", "math")[0]) == "5%+6%+7%"


def test_a_fence_keeps_all_of_its_label():
    assert find("```c title=a.c\nint", "pre")[0][1] == {"language": "c title=a.c"}


@pytest.mark.parametrize(
    "text", ["> " * 120 + "a", "- " * 60 + "a", "$$" + "{" * 700 + "a" + "}" * 700 + "$$"], ids=len
)
def test_what_is_nested_too_deeply_is_shown_as_it_was_written(text):
    ((_, node),) = blocks(text)
    assert text_of(node) == text


def test_code_that_is_too_slow_to_colour_is_shown_plain(monkeypatch):
    monkeypatch.setattr(process, "_CPU_SECONDS", 0.1)
    before = process.signal.signal(process.signal.SIGVTALRM, process._interrupt)
    code = "a," * 500_000
    try:
        assert process._best(f"```c++\n{code}") == [(0, ("pre", {"language": "c++"}, [code]))]
    finally:
        process.signal.signal(process.signal.SIGVTALRM, before)


def test_the_renderer_outlasts_a_cancelled_request_and_its_process():
    async def check():
        renderer = Renderer()
        cancelled = asyncio.create_task(renderer.render("first"))
        await asyncio.sleep(0.01)
        cancelled.cancel()
        for text in ("second", "third"):
            assert json.loads(await renderer.render(text)) == [[0, ["p", {}, [text]]]]
            renderer._process.stdin.close()
            assert renderer._process.wait(30) == 0

    asyncio.run(check())
