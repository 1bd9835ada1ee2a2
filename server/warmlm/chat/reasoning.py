"""What a request asks about thinking, in the terms of one model's template."""

from collections.abc import Mapping
from typing import Any

from warmlm.chat.conversation import Reasoning
from warmlm.chat.efforts import SWITCHES, Efforts
from warmlm.chat.syntax.family import Family
from warmlm.chat.template import Template
from warmlm.errors import InvalidRequest
from warmlm_engines.protocol import Thinking, Vocabulary

# What an effort means, in tokens, to a model whose template has no levels of its own.
_BUDGETS = {"minimal": 256, "low": 1024, "medium": 4096}


def mentions_thinking(family: Family, template_source: str) -> bool:
    return any(
        text in template_source for text in (*family.thinking, "thinking", "reasoning_content")
    )


class Reasoner:
    def __init__(self, family: Family, template_source: str, vocabulary: Vocabulary) -> None:
        self._family = family
        has_markers = not vocabulary.added.isdisjoint(family.thinking)
        self.can_think = has_markers or mentions_thinking(family, template_source)
        template = Template(template_source, vocabulary.bos, vocabulary.eos)
        self._efforts = Efforts(template, template_source, family.thinking)
        self._has_switch = bool(self._efforts.levels) or "enable_thinking" in template_source

    def template_options(self, reasoning: Reasoning, given: Mapping[str, Any]) -> dict[str, Any]:
        if reasoning.enabled and not (self.can_think or reasoning.optional):
            raise InvalidRequest("This model cannot think.", "enable_thinking")
        options: dict[str, Any] = {}
        if reasoning.enabled is not None or reasoning.effort:
            options = dict.fromkeys(SWITCHES, not reasoning.is_off)
            options |= self._efforts.options(reasoning.effort, enabled=not reasoning.is_off)
        return options | dict(given)

    def thinking(
        self, reasoning: Reasoning, options: Mapping[str, Any], prompt: str
    ) -> Thinking | None:
        """None if there can be no thought. One that is unwanted is closed as soon as it opens."""
        opening, closing = self._family.thinking
        # Where every message ends as a thought does, so may a prompt that has no thought.
        is_closed = prompt.endswith(closing) and closing != self._family.answer[1]
        answer = self._family.answer[0]
        if not self.can_think or is_closed or (answer and prompt.endswith(answer)):
            return None
        budget = reasoning.budget
        if any(options.get(switch) is False for switch in SWITCHES):
            budget = 0
        elif budget is None and reasoning.effort and not self._efforts.covers(reasoning.effort):
            budget = _BUDGETS.get(reasoning.effort)
        return Thinking(opening, closing, prompt.endswith(opening), budget)

    def sampling(self, thinking: Thinking | None) -> Mapping[str, float]:
        """A preset, unless it is unclear whether the model will think."""
        if thinking is None or thinking.budget == 0:
            return self._family.plain_sampling
        return self._family.thinking_sampling if thinking.is_open or self._has_switch else {}
