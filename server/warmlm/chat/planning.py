"""Everything that one model is given for a conversation: prompt, thinking, grammar and sampling."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from warmlm.chat.conversation import Conversation, Reasoning, ReplyForm, Schema, Tool
from warmlm.chat.derivation import family_of
from warmlm.chat.opening import Opening
from warmlm.chat.prompt import PromptWriter
from warmlm.chat.reasoning import Reasoner
from warmlm.chat.schemas.cases import Cases
from warmlm.chat.schemas.enforcement import Enforced, Relaxation
from warmlm.chat.syntax.given import as_lark
from warmlm.chat.syntax.grammar import ReplyRules, Unsatisfiable, reply_grammar
from warmlm.chat.syntax.parser import Parser
from warmlm.chat.syntax.patterns import example
from warmlm.errors import InvalidRequest
from warmlm_engines.protocol import Grammar, Picture, Span, Thinking, Vocabulary

_CACHED_FORMS = 64


@dataclass(frozen=True, slots=True)
class ChatPlan:
    prompt: tuple[Span | Picture, ...]
    boundary: str | None
    thinking: Thinking | None
    sampling: Mapping[str, Any]
    rules: ReplyRules
    grammar: Grammar | None
    relaxed: tuple[Relaxation, ...]


class ChatPlanner:
    def __init__(self, template_source: str, vocabulary: Vocabulary, format: str | None) -> None:
        self._family = family_of(template_source, format, vocabulary.added)
        self._writer = PromptWriter(template_source, vocabulary, self._family)
        self._reasoner = Reasoner(self._family, template_source, vocabulary)
        # Without backslashes, a marker inside a regular expression is found too.
        description = repr(self._family).replace("\\", "")
        self.markers = frozenset(text for text in vocabulary.control if text in description)
        self._constrain = lru_cache(_CACHED_FORMS)(self._constrain_anew)

    def plan(self, conversation: Conversation) -> ChatPlan:
        family, form, reasoning = self._family, conversation.form, conversation.reasoning
        if opening := Opening.of(conversation, family, can_think=self._reasoner.can_think):
            effort = None if reasoning.is_off else reasoning.effort
            thinks = Reasoning(True, effort, reasoning.budget)
            reasoning = Reasoning(enabled=False) if opening.thought is None else thinks
        options = self._reasoner.template_options(reasoning, conversation.template_options)
        prompt = self._writer.write(replace(conversation, template_options=options))
        ending = last.text.rstrip() if isinstance(last := prompt[-1], Span) else ""
        thinking = self._reasoner.thinking(reasoning, options, ending)
        answer_is_open = bool(self._family.answer[0]) and ending.endswith(self._family.answer[0])
        if opening:
            prompt += opening.spans(family, thinking, ending, self._writer.thought_joints)
            answer_is_open = opening.answer is not None
            budget = thinking.budget if thinking else None
            thinking = None if answer_is_open else Thinking(*family.thinking, True, budget)
        # A grammar that spells a thought is one for the whole reply.
        is_raw = form.grammar and any(family.thinking[0] in text for text in form.grammar.texts)
        thinking = None if is_raw else thinking
        constraints = self._constrain(form, thinking is not None, answer_is_open)
        sampling = self._reasoner.sampling(thinking)
        if not thinking and ending.endswith(family.thinking[1]) and not (opening or is_raw):
            # The prompt has closed the thought. If the model begins another, that is closed too.
            thinking = Thinking(*self._family.thinking, budget=0)
        if thinking:
            trigger = next((example(w.trigger) for w in self._family.calls if w.trigger), None)
            thinking = replace(thinking, interruption=trigger, after=self._family.after_thought)
        return ChatPlan(prompt, self._writer.boundary, thinking, sampling, *constraints)

    def parser(self, plan: ChatPlan) -> Parser:
        return Parser(self._family, plan.rules)

    def _constrain_anew(
        self, form: ReplyForm, may_think: bool, answer_is_open: bool
    ) -> tuple[ReplyRules, Grammar | None, tuple[Relaxation, ...]]:
        tools = {tool.name: Enforced(_arguments_schema(tool)) for tool in form.callable_tools}
        answer = Enforced(form.answer) if form.answer else None
        rules = ReplyRules(
            tools={name: Cases(schema.body, schema.relax) for name, schema in tools.items()},
            choice=form.tool_choice if tools else "none",
            parallel=form.parallel_calls,
            answer=Cases(answer.body, answer.relax) if answer else None,
            may_think=may_think,
            answer_is_open=answer_is_open,
            is_ordered=bool(form.answer and form.answer.strict),
            given=as_lark(form.grammar) if form.grammar else None,
        )
        grammar = None
        if tools or answer or form.grammar:
            try:
                grammar = replace(reply_grammar(self._family, rules), markers=self.markers)
            except (Unsatisfiable, RecursionError) as error:
                param = form.answer.param if form.answer else "tools"
                cause = (
                    "no value meets it" if isinstance(error, Unsatisfiable) else "it is too deep"
                )
                raise InvalidRequest(f"{param} cannot be enforced: {cause}", param) from error
        schemas = filter(None, [answer, *tools.values()])
        relaxed = tuple(relaxation for schema in schemas for relaxation in schema.relaxed)
        # The parser looks at the schemas again, and has nothing to refuse or report.
        quiet = {name: Cases(schema.body) for name, schema in tools.items()}
        return replace(rules, tools=quiet), grammar, relaxed


def _arguments_schema(tool: Tool) -> Schema:
    """Arguments are an object, and an empty one if the tool says nothing of any."""
    body = tool.parameters.body | {"type": "object"}
    if not body.get("properties") and body.keys() <= {
        "type",
        "properties",
        "required",
        "$schema",
        "title",
    }:
        body["additionalProperties"] = bool(body.get("required"))
    return Schema.of(body, tool.parameters.param, strict=tool.parameters.strict)
