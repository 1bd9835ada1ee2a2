"""LaTeX between the delimiters that models write, as MathML."""

import html
import re
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from warmlm.markdown import Node

_DISPLAYED = r"\$\$((?:(?!\$\$|\n\n).){1,4000})\$\$|\\\[((?:(?!\\\]|\n\n).){1,4000})\\\]"
# Prices and a shell's variables have dollars too. A formula has a space inside both of its own or
# inside neither, no word touches them, and it does not begin as a price in a sentence does.
_IN_TEXT = (
    r"\\\((.{1,1000}?)\\\)"
    r"|(?<![A-Za-z0-9$])\$(?![\d.,]+ [a-z]{2,} )"
    r"([^\s$`](?:[^$`\n]{0,1000}[^\s$`\\/:])?| [^$`\n]{1,1000} )\$"
    r"(?![A-Za-z0-9{(]| \d)"
)
_ALONE = re.compile(rf"(?:{_DISPLAYED})[ \t]*(?=\n|\Z)", re.DOTALL)
_ANYWHERE = re.compile(f"{_DISPLAYED}|{_IN_TEXT}", re.DOTALL)
_MOST_LINES = 100
# The converter knows these environments by other names.
_ALIGNED = re.compile(r"(\\(?:begin|end))\{(?:aligned|align)\}")
# To TeX a percent sign begins a comment, which the converter would drop. Models mean the sign.
_PERCENT = re.compile(r"\\text[a-z]*\{[^}]*\}|\\.|(%)")
# Deeper trees would exhaust the stack where they are written as JSON.
_MOST_DEPTH = 100


def add_formulas(parser: MarkdownIt) -> None:
    parser.inline.ruler.before("escape", "formula", _in_text)
    # As a block, so that a line of it which begins with a minus does not become a list.
    parser.block.ruler.before("fence", "formula", _alone, {"alt": ["paragraph"]})


def mathml(latex: str, *, display: bool) -> Node | None:
    try:
        spelled = _ALIGNED.sub(r"\1{align*}", latex)
        spelled = _PERCENT.sub(lambda found: r"\%" if found[1] else found[0], spelled)
        return _node(convert_to_element(spelled, display="block" if display else "inline"))
    # Its errors have no common base, and bad input raises built-in ones too.
    except Exception:
        return None


def _node(element: Element, depth: int = 0) -> Node:
    if depth > _MOST_DEPTH:
        raise RecursionError
    text: list[Node] = [html.unescape(element.text)] if element.text else []
    attributes = dict(element.attrib)
    # TeX leaves room around a name such as log, and MathML does not.
    if element.tag == "mi" and re.fullmatch("[a-z]{2,}", element.text or ""):
        attributes["data-name"] = ""
    return (element.tag, attributes, [*text, *(_node(child, depth + 1) for child in element)])


def _in_text(state: StateInline, silent: bool) -> bool:
    if not (found := _ANYWHERE.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        _fill(state.push("formula", "math", 0), found)
    state.pos = found.end()
    return True


def _alone(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    if not state.src.startswith(("$$", "\\["), state.bMarks[first] + state.tShift[first]):
        return False
    lines = state.getLines(first, min(end, first + _MOST_LINES), state.blkIndent, False)
    if not (found := _ALONE.match(lines.lstrip())):
        return False
    if not silent:
        state.line = first + found[0].count("\n") + 1
        _fill(token := state.push("formula", "math", 0), found)
        token.map = [first, state.line]
    return True


def _fill(token: Token, found: re.Match[str]) -> None:
    token.markup, token.content = found[0], next(filter(None, found.groups()))
    token.meta = {"display": bool(found[1] or found[2])}
