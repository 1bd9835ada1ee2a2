"""A text's blocks. HTML in it stays text, and a picture becomes a link."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from warmlm.markdown import Node
from warmlm.markdown.formulas import add_formulas, mathml
from warmlm.markdown.highlighting import highlighted
from warmlm.markdown.tables import keep_rows_whole

_SCHEMES = ("http://", "https://", "mailto:")
_ADDRESS = re.compile(r"""(https?://(?:[^\s<>()"]|\([^\s<>()]*\))+(?<![.,:;!?'*_]))""")
# Models break a cell's lines with it, since Markdown has no way to.
_CELL_BREAK = re.compile(r"<br ?/?>")
_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}


def blocks(text: str, *, decorated: bool = True) -> list[tuple[int, Node]]:
    """Each with its first line's number. Undecorated, code and formulas stay as they are."""
    # Models list their sources in the form of links' definitions, which would be hidden.
    parser = MarkdownIt("js-default").disable("reference").use(add_formulas).use(keep_rows_whole)
    tokens = parser.parse(text)
    # The parser drops the rest of a block at this depth, which a model in a loop can reach.
    if any(token.level >= parser.options.maxNesting - 1 for token in tokens):
        return plain(text)
    builder = _Builder(decorated)
    return [
        (block.map[0] if block.map else 0, node)
        for block in SyntaxTreeNode(tokens).children
        for node in builder.nodes(block, frozenset())
    ]


def plain(text: str) -> list[tuple[int, Node]]:
    return [(0, ("p", {"class": "plain"}, [text]))]


class _Builder:
    def __init__(self, decorated: bool) -> None:
        self._decorated = decorated

    def nodes(self, node: SyntaxTreeNode, within: frozenset[str]) -> list[Node]:
        inner = [each for child in node.children for each in self.nodes(child, within | {node.tag})]
        match node.type:
            case "text":
                return list(_text(node, within))
            case "softbreak" | "hardbreak":
                return [("br", {}, [])]
            case "code_inline":
                return [("code", {}, [node.content])]
            case "fence" | "code_block":
                return [self._code(node)]
            case "formula":
                formula = self._decorated and mathml(node.content, display=node.meta["display"])
                return [formula or ("code", {}, [node.markup])]
            case "link" | "image":
                return _link(node, inner, within)
        if node.type == "inline" or node.hidden:
            return inner
        attributes = {"start": str(node.attrs["start"])} if "start" in node.attrs else {}
        if style := node.attrs.get("style"):
            attributes["class"] = str(style).removeprefix("text-align:")
        return [(node.tag, attributes, inner)]

    def _code(self, node: SyntaxTreeNode) -> Node:
        code, language = node.content.removesuffix("\n"), next(iter(node.info.split()), "")
        pieces: list[Node] = highlighted(code, language) if self._decorated else [code]
        return ("pre", {"language": node.info.strip()}, pieces)


def _text(node: SyntaxTreeNode, within: frozenset[str]) -> Iterator[Node]:
    text = node.content
    if "li" in within and text[:4] in _BOXES and node.previous_sibling is None:
        text = _BOXES[text[:4]] + text[4:]
    for number, line in enumerate(_CELL_BREAK.split(text) if within & {"td", "th"} else [text]):
        if number:
            yield ("br", {}, [])
        for place, piece in enumerate([line] if within & {"a", "img"} else _ADDRESS.split(line)):
            if piece:
                yield ("a", {"href": piece}, [piece]) if place % 2 else piece


def _link(node: SyntaxTreeNode, label: list[Node], within: frozenset[str]) -> list[Node]:
    address = str(node.attrs.get("href") or node.attrs.get("src", ""))
    if node.type == "image":
        label = ["Picture: ", *(label or [address])]
    if "a" in within or not address:
        return label
    if not address.lower().startswith(_SCHEMES):
        return [*label, f" ({address})"]
    return [("a", {"href": address, "title": address}, label or [address])]
