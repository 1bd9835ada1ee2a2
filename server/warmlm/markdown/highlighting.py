"""Code as text and coloured spans."""

from functools import lru_cache
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String
from pygments.util import ClassNotFound

from warmlm.markdown import Node

# The first that fits applies.
_COLOURS = {
    "keyword": (Keyword, Operator.Word, Name.Tag, Comment.Preproc, Generic.Heading),
    "comment": (Comment, Generic.Prompt, Generic.Subheading),
    "string": (String, Generic.Inserted),
    "number": (Number, Name.Constant, Name.Attribute, Name.Variable),
    "function": (Name.Function, Name.Class, Name.Builtin, Name.Decorator, Name.Exception),
    "deleted": (Generic.Deleted,),
}
_ALIASES = {"yml": "yaml", "jsonc": "json", "svg": "xml", "cuda": "cpp"}


def highlighted(code: str, language: str) -> list[Node]:
    if (lexer := _lexer(language.lower())) is None:
        return [code]
    # Lexers need the last line to end.
    runs = groupby(lexer.get_tokens(code + "\n"), key=lambda token: _colour(token[0]))
    pieces = [(colour, "".join(text for _, text in run)) for colour, run in runs]
    # Some lexers drop or change characters, and the code matters more than its colours.
    if "".join(text for _, text in pieces) != code + "\n":
        return [code]
    pieces[-1] = (pieces[-1][0], pieces[-1][1].removesuffix("\n"))
    return [("span", {"class": c}, [text]) if c else text for c, text in pieces if text]


@lru_cache(256)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(_ALIASES.get(language, language), stripnl=False)
    except ClassNotFound:
        return None


@lru_cache(256)
def _colour(kind: tuple[str, ...]) -> str | None:
    return next((c for c, kinds in _COLOURS.items() if any(kind in k for k in kinds)), None)
