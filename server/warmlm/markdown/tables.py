"""Tables that keep all of a row. Markdown drops the cells for which the header has no column."""

import re
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine, table

# Models seldom escape a bar in code or in a formula, as in `int | None` and $P(a|b)$.
_SPAN = re.compile(r"`[^`]*`|\$[^\s$](?:[^$]*[^\s$])?\$(?!\d)")


def keep_rows_whole(parser: MarkdownIt) -> None:
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})


def _table(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    before = len(state.tokens)
    if not table(state, first, end, silent):
        return False
    cells = [token for token in state.tokens[before:] if token.type == "inline"]
    for line, tokens in groupby(cells, key=lambda token: token.map[0] if token.map else first):
        row, pieces = list(tokens), _pieces(getLine(state, line))
        if len(pieces) > len(row):
            for token, text in zip(row, _fitted(pieces, len(row)), strict=True):
                token.content = text.strip()
    return True


def _pieces(line: str) -> list[str]:
    pieces = escapedSplit(line.strip())
    return pieces[not pieces[0] : len(pieces) - (not pieces[-1])]


def _fitted(pieces: list[str], columns: int) -> list[str]:
    """What is still left over stays in the last cell."""
    row = "|".join(pieces)
    inside = {place for span in _SPAN.finditer(row) for place in range(*span.span())}
    cells, start, bar = list[str](), 0, -1
    for piece in pieces[:-1]:
        bar += len(piece) + 1
        if bar not in inside and len(cells) < columns - 1:
            cells.append(row[start:bar])
            start = bar + 1
    return [*cells, row[start:], *[""] * columns][:columns]
