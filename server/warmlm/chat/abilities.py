"""What a client can ask of a model, judged from its template."""

from warmlm.chat.formats import family_named, recognize
from warmlm.chat.reasoning import mentions_thinking


def abilities(template_source: str | None, format: str | None) -> list[str]:
    """Tools and schemas are enforced by grammar, so every model that can chat has them."""
    if template_source is None:
        return []
    family = family_named(format) if format else recognize(template_source)
    thinking = ["reasoning"] if mentions_thinking(family, template_source) else []
    return ["chat", "tools", "structured_output", *thinking]
