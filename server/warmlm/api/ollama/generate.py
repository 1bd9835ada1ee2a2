"""The body of `/api/generate`: one turn of a chat, a raw prompt, or a gap to fill."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace

from warmlm.api.ollama.context import Turn, read_context
from warmlm.api.ollama.fields import ReplyFields
from warmlm.api.ollama.messages import attachments
from warmlm.api.ollama.template import fill
from warmlm.api.wire.base import Many
from warmlm.chat.conversation import Conversation, Message, ReplyForm
from warmlm.errors import InvalidRequest
from warmlm.inference.events import ReplyEvent
from warmlm.inference.options import RequestOptions
from warmlm.pool.member import Member


class OllamaGenerate(ReplyFields):
    not_built = {**ReplyFields.not_built, "width": (0,), "height": (0,), "steps": (0,)}

    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: Many[int] = []
    raw: bool = False
    images: Many[str] = []

    @property
    def is_empty(self) -> bool:
        return not (self.prompt or self.suffix or self.images)

    async def start(
        self, model: Member, options: RequestOptions
    ) -> tuple[AsyncGenerator[ReplyEvent], list[Turn] | None]:
        """The reply, and what goes before it in its `context`, if it has one."""
        if self.raw:
            self._refuse("raw", "template", "system", "context")
            return self._complete(model, self.prompt, self.suffix, options), None
        card, turns = await model.card(), read_context(self.context)
        if self.template:
            system = self.system or (card and card.presets.system) or ""
            fields = {".System": system, ".Prompt": self.prompt, ".Suffix": self.suffix}
            turns.append(("user", await asyncio.to_thread(fill, self.template, fields)))
            return self._complete(model, _joined(turns), "", options), turns
        if self.system:
            self._refuse("system", "suffix")
            turns = [("system", self.system), *(turn for turn in turns if turn[0] != "system")]
        turns.append(("user", self.prompt))
        if self.suffix or (card and card.use == "completion"):
            return self._complete(model, _joined(turns), self.suffix, options), turns
        messages = [Message(role, text) for role, text in turns[:-1]]
        messages.append(Message.of("user", [*attachments(self.images, "images"), self.prompt]))
        form = ReplyForm.of([], "auto", None, parallel=False, answer=self.answer())
        conversation = Conversation(tuple(messages), {}, form, self.reasoning(), param="prompt")
        return model.chat(conversation, options), turns

    def _complete(
        self, model: Member, prompt: str, suffix: str, options: RequestOptions
    ) -> AsyncGenerator[ReplyEvent]:
        self._refuse("a prompt that no chat template renders", "images")
        # Nothing could report what was relaxed, so the schema is enforced whole or refused.
        options = replace(options, answer=self.answer(strict=True))
        return model.complete([prompt], suffix or None, options)

    def _refuse(self, way: str, *params: str) -> None:
        if param := next((param for param in params if getattr(self, param)), None):
            raise InvalidRequest(f"{param} cannot be used with {way}.", param)


def _joined(turns: list[Turn]) -> str:
    return "".join(f"{text}\n\n" if role == "system" else text for role, text in turns)
