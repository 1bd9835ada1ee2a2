"""A conversation in, a stream of events out. A whole reply is this stream, collected."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from warmlm.chat.conversation import Conversation, Message
from warmlm.chat.events import Delta, ReplyEvent, Started, Summary
from warmlm.chat.formats import family_named
from warmlm.chat.planning import Plan, Planner
from warmlm.chat.syntax.parser import Parser
from warmlm.errors import ContextOverflow, InvalidRequest
from warmlm.pool.adapters import Choice
from warmlm.pool.model import Model
from warmlm.pool.residence import OpenModel
from warmlm.pool.worker import Worker
from warmlm.store.card import Presets
from warmlm_engines.protocol import Accepted, Finish, Generation, Output, Refused


@dataclass(frozen=True, slots=True)
class Options:
    generation: Generation = field(default_factory=Generation)
    # The fields of `Sampling` that the request sets. The rest are the model's own.
    sampling: Mapping[str, Any] = field(default_factory=dict)
    shows_reasoning: bool = True
    # None is the model's default, and an empty list the plain base.
    adapters: Sequence[Choice] | None = None


class Replier:
    def __init__(self, models: Iterable[Model]) -> None:
        self._planners: WeakKeyDictionary[Worker, Planner] = WeakKeyDictionary()
        # A format that does not exist is reported at the start.
        for model in models:
            if model.settings.format:
                family_named(model.settings.format)

    async def reply(
        self, model: Model, conversation: Conversation, options: Options
    ) -> AsyncGenerator[ReplyEvent]:
        """`Started`, the deltas of all choices, then a `Summary`. Closing it stops the work."""
        arrived = time.perf_counter()
        async with model.lease(options.adapters) as (opened, blend):
            format = model.settings.format
            planner, plan = await asyncio.to_thread(self._plan, opened, format, conversation)
            generation = replace(_resolve(options, plan, opened), blend=blend)
            parsers = [planner.parser(plan) for _ in range(generation.choices)]
            finishes: dict[int, Finish] = {}
            async with aclosing(
                opened.worker.run(plan.prompt, generation, plan.boundary)
            ) as events:
                async for event in events:
                    match event:
                        case Output(finish=finish):
                            if finish:
                                finishes[event.choice] = finish
                            yield _parse(event, parsers[event.choice], options)
                        case Accepted(prompt_tokens=prompt_tokens):
                            waited = time.perf_counter() - arrived
                            yield Started(plan.relaxed)
                        case Refused():
                            raise _refusal(event, conversation, opened.layout.spec.context)
        model.tally.count_reply(prompt_tokens, finishes[0].cached_tokens)
        yield _summarize(prompt_tokens, waited, finishes)

    def _plan(
        self, model: OpenModel, format: str | None, conversation: Conversation
    ) -> tuple[Planner, Plan]:
        card = model.layout.card
        if card.chat_template is None:
            raise InvalidRequest("This model has no chat template; use an instruct model.", "model")
        if model.worker not in self._planners:
            self._planners[model.worker] = Planner(card.chat_template, model.vocabulary, format)
        planner = self._planners[model.worker]
        return planner, planner.plan(_with_presets(conversation, card.presets))


def _with_presets(conversation: Conversation, presets: Presets) -> Conversation:
    """As in Ollama, a request's own system message replaces the model's."""
    messages = conversation.messages
    system = messages[:1] if messages[0].role == "system" else ()
    rest = messages[len(system) :]
    if presets.system and not system:
        system = (Message("system", presets.system),)
    examples = (Message(role, text) for role, text in presets.messages)
    return replace(conversation, messages=(*system, *examples, *rest))


def _resolve(options: Options, plan: Plan, model: OpenModel) -> Generation:
    card, asked = model.layout.card, options.generation
    sampling = replace(
        card.sampling, **{**plan.sampling, **card.presets.sampling, **options.sampling}
    )
    size = model.vocabulary.size
    for token, _ in sampling.logit_bias:
        if token >= size:
            raise InvalidRequest(
                f"logit_bias: no token {token} among this model's {size}.", "logit_bias"
            )
    # No stop string may cut into an answer that has a schema.
    stop = (asked.stop or card.presets.stop) if plan.demand.answer is None else ()
    return replace(
        asked,
        max_tokens=asked.max_tokens or card.presets.max_tokens,
        sampling=sampling,
        stop=stop,
        thinking=plan.thinking,
        grammar=plan.grammar,
    )


def _refusal(refused: Refused, conversation: Conversation, context: int) -> InvalidRequest:
    if refused.grammar_fault:
        param = "tools" if conversation.wish.tools else "response_format"
        return InvalidRequest(f"{param} cannot be enforced: {refused.grammar_fault}", param)
    if refused.prompt_tokens:
        return ContextOverflow(refused.prompt_tokens, context)
    return InvalidRequest("The messages make an empty prompt.", "messages")


def _parse(output: Output, parser: Parser, options: Options) -> Delta:
    content, calls = parser.feed(output.text, output.tokens_left, last=bool(output.finish))
    reasoning = output.reasoning if options.shows_reasoning else ""
    ending = output.finish.reason if output.finish else None
    if ending == "stop" and parser.in_call:
        ending = "length"
    return Delta(
        output.choice, reasoning, content, calls, output.logprobs, parser.whole_calls, ending
    )


def _summarize(prompt_tokens: int, waited: float, finishes: Mapping[int, Finish]) -> Summary:
    """Completion and reasoning tokens are those of all choices; the rest is the first's."""
    first = finishes[0]
    queue_seconds = waited + first.queue_seconds
    return Summary(
        prompt_tokens=prompt_tokens,
        cached_tokens=first.cached_tokens,
        completion_tokens=sum(finish.completion_tokens for finish in finishes.values()),
        reasoning_tokens=sum(finish.reasoning_tokens for finish in finishes.values()),
        forward_passes=first.forward_passes,
        drafted_tokens=first.drafted_tokens,
        accepted_tokens=first.accepted_tokens,
        queue_seconds=queue_seconds,
        first_token_seconds=queue_seconds + first.prefill_seconds,
        prefill_tokens_per_second=(prompt_tokens - first.cached_tokens) / first.prefill_seconds,
        decode_tokens_per_second=(first.completion_tokens - 1) / first.decode_seconds,
    )
