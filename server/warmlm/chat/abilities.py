"""What a client can ask of a model, judged from its card."""

from warmlm.chat.formats import family_named, recognize
from warmlm.chat.reasoning import mentions_thinking
from warmlm.store.card import ModelCard


def abilities(card: ModelCard, format: str | None) -> list[str]:
    """Tools and schemas are enforced by grammar, so every model that can chat has them."""
    if card.use != "chat":
        return [card.use]
    template = card.chat_template or ""
    family = family_named(format) if format else recognize(template)
    thinking = ["reasoning"] if mentions_thinking(family, template) else []
    return ["chat", "tools", "structured_output", *thinking, "completion"]
