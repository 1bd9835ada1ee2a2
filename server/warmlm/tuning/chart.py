"""The benchmark's results as an SVG bar chart."""

from collections.abc import Sequence
from html import escape
from itertools import groupby

from warmlm.tuning.benchmark import Result

_COLOURS = ("#d9622b", "#5b7fa6", "#6a9a5b", "#9a6fb0", "#8c8c8c")
_WIDTH, _LEFT, _LONGEST_BAR, _LINE = 760, 170, 400, 18


def draw(results: Sequence[Result], labels: Sequence[str]) -> str:
    """`results` has each workload's servers in the order of `labels`. Bars scale by workload."""
    parts, y = [], _LINE
    for place, label in enumerate(labels):
        parts += [_bar(_LEFT, y, 12, place), _text(_LEFT + 18, y, label)]
        y += _LINE
    for workload, group in groupby(results, lambda result: result.workload):
        y += _LINE // 2
        rows = list(group)
        fastest = max(row.speed.median for row in rows)
        parts.append(_text(10, y, workload))
        for place, row in enumerate(rows):
            length = _LONGEST_BAR * row.speed.median / fastest
            ratio = f" ({row.ratio.median:.2f}\N{MULTIPLICATION SIGN})" if row.ratio else ""
            caption = f"{speed_text(row)}{ratio}"
            parts += [_bar(_LEFT, y, length, place), _text(_LEFT + length + 6, y, caption)]
            y += _LINE
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def speed_text(result: Result) -> str:
    speed = result.speed.median
    return f"{speed:,.0f} {result.unit}" if speed >= 100 else f"{speed:.3g} {result.unit}"


def _bar(x: float, y: float, length: float, server: int) -> str:
    colour = _COLOURS[server % len(_COLOURS)]
    return f'<rect x="{x}" y="{y - 11}" width="{length:.1f}" height="14" fill="{colour}"/>'


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y}">{escape(text)}</text>'
