"""A conversation in, a stream of events out. A whole reply is this stream, collected."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from warmlm.chat.conversation import Conversation, Message, ReplyForm
from warmlm.chat.planning import ChatPlan
from warmlm.chat.syntax.parser import Parser
from warmlm.errors import InvalidRequest
from warmlm.inference.events import ChoiceDelta, ReplyEvent
from warmlm.inference.generation import PreparedJob, generate
from warmlm.inference.model import OpenModel
from warmlm.inference.options import RequestOptions
from warmlm.pictures.omission import without_pictures
from warmlm.store.card import Presets
from warmlm_engines.protocol import Accepted, Generation, Job, Output, Picture, Refused, Span


async def chat(
    model: OpenModel, conversation: Conversation, options: RequestOptions, arrived: float
) -> AsyncGenerator[ReplyEvent]:
    conversation = await _as_seen(model, conversation)
    plan = await asyncio.to_thread(_plan, model, conversation)
    generation = options.resolve(model, plan.sampling)
    generation = replace(
        generation,
        # No stop string may cut into an answer that has a schema.
        stop=generation.stop if plan.rules.answer is None else (),
        thinking=plan.thinking,
        grammar=plan.grammar,
        markers=model.chat_planner.markers,
    )
    parsers = [model.chat_planner.parser(plan) for _ in range(generation.choices)]
    prepared = PreparedJob(
        Job(0, (plan.prompt,), generation, plan.boundary),
        lambda output: _parse(output, parsers[output.choice], options),
        conversation.param,
        _grammar_param(conversation.form),
        plan.relaxed,
        conversation.omitted_pictures,
    )
    async with aclosing(generate(model, prepared, arrived)) as events:
        async for event in events:
            yield event


async def count_tokens(model: OpenModel, conversation: Conversation) -> int:
    plan = await asyncio.to_thread(_plan, model, await _as_seen(model, conversation))
    (verdict,) = [event async for event in model.run(Job(0, (plan.prompt,), Generation(choices=0)))]
    assert isinstance(verdict, Accepted | Refused)
    if isinstance(verdict, Refused) and verdict.picture_fault:
        raise InvalidRequest(f"{conversation.param}: {verdict.picture_fault}.", conversation.param)
    return verdict.prompt_tokens


async def prompt_of(model: OpenModel, conversation: Conversation) -> tuple[Span | Picture, ...]:
    return (await asyncio.to_thread(_plan, model, conversation)).prompt


def _grammar_param(form: ReplyForm) -> str:
    return form.grammar.param if form.grammar else "tools" if form.tools else "response_format"


async def _as_seen(model: OpenModel, conversation: Conversation) -> Conversation:
    blindness = await model.blindness() if conversation.attachments else None
    return without_pictures(conversation, blindness) if blindness else conversation


def _plan(model: OpenModel, conversation: Conversation) -> ChatPlan:
    model.check_use("chat")
    return model.chat_planner.plan(with_presets(conversation, model.card.presets))


def with_presets(conversation: Conversation, presets: Presets) -> Conversation:
    """As in Ollama, a request's system message replaces the model's.

    The same goes for a made name's system message and examples, and those of its base.
    """
    messages = conversation.messages
    system = messages[:1] if messages[0].role == "system" else ()
    rest = messages[len(system) :]
    if presets.system and not system:
        system = (Message("system", presets.system),)
    if conversation.has_examples or not presets.messages:
        return replace(conversation, messages=(*system, *rest))
    examples = (Message(role, text) for role, text in presets.messages)
    return replace(conversation, messages=(*system, *examples, *rest), has_examples=True)


def _parse(output: Output, parser: Parser, options: RequestOptions) -> ChoiceDelta:
    content, calls = parser.feed(output.text, output.tokens_left, last=bool(output.finish))
    reasoning = output.reasoning if options.shows_reasoning else ""
    ending, stop = (output.finish.reason, output.finish.stop) if output.finish else (None, None)
    if ending == "stop" and parser.in_call:
        ending = "length"
    return ChoiceDelta(
        output.choice, reasoning, content, calls, output.logprobs, parser.whole_calls, ending, stop
    )
