"""The start of a reply, which a request gives for the model to continue."""

from dataclasses import dataclass
from typing import Self

from warmlm.chat.conversation import Conversation
from warmlm.chat.syntax.family import Family
from warmlm_engines.protocol import Span, Thinking


@dataclass(frozen=True, slots=True)
class Opening:
    # None if it has no thought, or no answer yet.
    thought: str | None
    answer: str | None

    @classmethod
    def of(cls, conversation: Conversation, family: Family, *, can_think: bool) -> Self | None:
        """A thought comes apart from the text, or in it between the model's markers."""
        text, (start, end) = conversation.opening, family.thinking
        if can_think and text.lstrip().startswith(start):
            thought, closed, answer = text.lstrip().removeprefix(start).partition(end)
            if not closed:
                return cls(thought.lstrip(), None)
            return cls(thought.strip(), answer.lstrip().removeprefix(family.after_thought))
        if can_think and conversation.opening_thought:
            return cls(conversation.opening_thought, text or None)
        text = "\n\n".join(filter(None, [conversation.opening_thought, text]))
        return cls(None, text) if text else None

    def spans(
        self, family: Family, thinking: Thinking | None, ending: str, joints: tuple[str, str]
    ) -> tuple[Span, ...]:
        """What follows a prompt with this `ending`. `joints` open a thought, and then an answer."""
        is_open, spans = bool(thinking and thinking.is_open), list[Span]()
        if self.thought is not None:
            spans = [Span("" if is_open else joints[0]), Span(self.thought, literal=True)]
            lead = joints[1]
        else:
            lead = family.thinking[1] if is_open else ""
            lead += "" if ending.endswith(family.answer[0]) else family.answer[0]
        if self.answer is not None:
            spans += [Span(lead), Span(self.answer, literal=True)]
        return tuple(spans)
