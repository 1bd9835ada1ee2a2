"""A conversation to the prompt that one model expects."""

import re
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, partial
from itertools import count

from warmlm.chat.capabilities import PROBE_TOOL, TemplateCapabilities
from warmlm.chat.conversation import Conversation, Message, Role, Tool
from warmlm.chat.instructions import (
    WORKED_EXAMPLE,
    about_answer,
    about_calls,
    about_tools,
    instruct,
    is_asked_for,
)
from warmlm.chat.listing import shown_whole
from warmlm.chat.markers import Markers
from warmlm.chat.placeholders import Placeholders
from warmlm.chat.shaping import reshape
from warmlm.chat.syntax.family import Family
from warmlm.chat.template import Template
from warmlm.errors import InvalidRequest
from warmlm_engines.protocol import Picture, Span, Vocabulary

_CACHED_TOOL_LISTS = 16


class PromptWriter:
    def __init__(self, template_source: str, vocabulary: Vocabulary, family: Family) -> None:
        self._family = family
        self._template = Template(template_source, vocabulary.bos, vocabulary.eos)
        self._markers = Markers(vocabulary, template_source, family.thinking)
        self._capabilities = cache(partial(TemplateCapabilities.of, self._template))
        stand_in = self._markers.picture_pattern
        self._placeholders = cache(partial(Placeholders, self._template, stand_in))
        self._listed = lru_cache(_CACHED_TOOL_LISTS)(self._list_anew)
        # Some templates teach thinking in a default system prompt, which one of ours would replace.
        default = self._template.attempt([Message("user", "probe")], generation_prompt=False) or ""
        self._instructor: Role = "user" if family.thinking[1] in default else "system"
        # The marker with which the template opens the reply, and as a rule every message.
        self.boundary = self._markers.first_in(self._generation_prompt())

    def write(self, conversation: Conversation) -> tuple[Span | Picture, ...]:
        form, escape = conversation.form, self._markers.escape
        may_call = bool(form.tools) and form.tool_choice != "none"
        if may_call and self._family.origin == "refused":
            raise InvalidRequest(
                "This model's template writes tool calls in a syntax that cannot be read. "
                "Leave out tools, or name a syntax with the setting `format`.",
                "tools",
            )
        capabilities = self._capabilities(with_tools=bool(form.tools))
        # What the request said is escaped first, so that the markers in our own text stay markers.
        numbers = count()
        messages = [self._markers.escape_message(m, numbers) for m in conversation.messages]
        tools = self._listed(form.tools) if capabilities.tool_list else ()
        instructions = []
        if may_call and not tools:
            escaped = list(map(self._markers.escape_tool, form.tools))
            instructions.append(about_tools(escaped, self._family))
        elif may_call and not capabilities.tool_turns and self._lacks_lesson(conversation):
            instructions.append(about_calls(self._family))
        if form.answer and not is_asked_for(form.answer, conversation.messages):
            instructions.append(escape(about_answer(form.answer)))
        example = WORKED_EXAMPLE if may_call and not (tools or capabilities.tool_turns) else ()
        messages = instruct(messages, instructions, example, self._instructor)
        messages = reshape(messages, capabilities, self._family)
        options, pictures = escape(dict(conversation.template_options)), conversation.pictures
        opens = conversation.generation_prompt
        render = partial(
            self._template.render, options=options, tools=tools, generation_prompt=opens
        )
        rendered = self._placeholders().keep(render, messages) if pictures else render(messages)
        return self._markers.spans(rendered, pictures)

    @cached_property
    def thought_joints(self) -> tuple[str, str]:
        """What opens a thought, and what then leads to the answer, with the template's spacing."""
        family, (start, end) = self._family, self._family.thinking
        turn = [Message("user", "probe"), Message("assistant", "probe-2", reasoning="probe-1")]
        shown = self._template.attempt(turn, generation_prompt=False) or ""
        found = re.search(rf"(?s)({re.escape(start)}\s*)probe-1(.*?)probe-2", shown)
        return (
            (found[1], found[2])
            if found
            else (start, end + family.after_thought + family.answer[0])
        )

    def _list_anew(self, tools: Sequence[Tool]) -> list[Tool]:
        return [shown_whole(self._markers.escape_tool(tool), self._template) for tool in tools]

    def _lacks_lesson(self, conversation: Conversation) -> bool:
        """A template may tell how to call only in its default system prompt, which others oust."""
        if self._family.origin != "described":
            return self._family.origin == "taught"
        has_system = conversation.messages[0].role == "system" or conversation.form.answer
        probe = [Message("system", "probe"), Message("user", "probe")]
        lesson = has_system and self._template.attempt(probe, [PROBE_TOOL])
        return bool(has_system) and (self._family.calls[0].trigger or "") not in (lesson or "")

    def _generation_prompt(self) -> str:
        question = [Message("user", "probe")]
        closed = self._template.attempt(question, generation_prompt=False) or ""
        opened = self._template.attempt(question) or ""
        return opened[len(closed) :] if opened.startswith(closed) else ""
