"""Markdown as trees of elements, from which the web page builds a reply without parsing HTML."""

from typing import TypeAlias

# Text, or an element: its tag, its attributes and its children.
Node: TypeAlias = str | tuple[str, dict[str, str], list["Node"]]
