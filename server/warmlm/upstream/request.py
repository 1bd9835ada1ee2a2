"""A conversation and its options, written again as OpenAI's request for another server."""

import json
from collections.abc import Iterator, Sequence

from warmlm.chat.conversation import Conversation, GivenGrammar, Message, ReplyForm, Schema
from warmlm.errors import InvalidRequest
from warmlm.inference.options import RequestOptions
from warmlm.json_object import Json
from warmlm.pictures.decoding import encode
from warmlm.pictures.part import picture_part
from warmlm.store.card import USUAL_WINDOW
from warmlm.upstream.dialects import (
    grammar_fields,
    honoured,
    raw_schema_fields,
    skipping_fields,
    unsupported,
)
from warmlm_engines.protocol import Picture, TokenIds

_PENALTIES = {"repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0}
_PASSED = ("temperature", "top_k", "top_p", "min_p", "seed", *_PENALTIES)


def chat_body(conversation: Conversation, options: RequestOptions, dialect: str) -> Json:
    reasoning, top_logprobs = conversation.reasoning, options.sampling.get("top_logprobs")
    if reasoning.budget is not None and not reasoning.optional:
        raise unsupported("thinking_budget")
    is_switched = reasoning.enabled is not None or reasoning.effort
    switch = {"enable_thinking": not reasoning.is_off} if is_switched else {}
    pictures, messages = iter(conversation.pictures), conversation.messages
    ending = honoured(
        dialect, add_generation_prompt=None if conversation.generation_prompt else False
    )
    if conversation.opening or conversation.opening_thought:
        ending = honoured(dialect, continue_final_message=True) | {"add_generation_prompt": False}
        thought = conversation.opening_thought or None
        messages += (Message("assistant", conversation.opening, reasoning=thought),)
    body = {
        "messages": [_message(message, pictures) for message in messages],
        "chat_template_kwargs": {**switch, **conversation.template_options} or None,
        "reasoning_effort": None if reasoning.is_off else reasoning.effort,
        "logprobs": None if top_logprobs is None else True,
        # llama-server reports nothing without an alternative.
        "top_logprobs": None if top_logprobs is None else max(1, top_logprobs),
    }
    return _present(_sampling(options, dialect) | _form(conversation.form, dialect) | body | ending)


def completion_body(
    given: Sequence[str | TokenIds], suffix: str | None, options: RequestOptions, dialect: str
) -> Json:
    """Servers differ on the rest, and some would pass over it without a word."""
    asked = {"suffix": suffix, "echo": options.generation.echo}
    asked |= {"logprobs": options.sampling.get("top_logprobs") is not None}
    if lacking := [key for key, value in asked.items() if value]:
        raise unsupported(lacking[0])
    prompts = [each if isinstance(each, str) else each.ids for each in given]
    body = _sampling(options, dialect) | {"prompt": prompts if len(prompts) > 1 else prompts[0]}
    if isinstance(answer := options.answer, GivenGrammar):
        body |= grammar_fields(dialect, answer)
    elif answer:
        body |= raw_schema_fields(dialect, answer, _response_format(answer))
    return _present(body)


def _sampling(options: RequestOptions, dialect: str) -> Json:
    generation, rest = options.generation, {**options.assumed, **options.sampling}
    if generation.stop_loops:
        raise unsupported("stop_on_repetition")
    window, biases = rest.pop("penalty_window", None), dict(rest.pop("logit_bias", ()))
    rest.pop("top_logprobs", None)
    penalizes = any(rest.get(key, off) != off for key, off in _PENALTIES.items())
    passed = {key: rest.pop(key, None) for key in _PASSED}
    beyond = honoured(
        dialect,
        **rest,
        # Apps send the usual one whether or not anybody chose it.
        repeat_last_n=window if penalizes and window != USUAL_WINDOW else None,
        min_tokens=generation.min_tokens or None,
        stop_token_ids=sorted(generation.stop_tokens) or None,
        bad_words=generation.bad_words or None,
    )
    return (
        passed
        | beyond
        | skipping_fields(dialect, generation.skip_special)
        | {
            # llama-server's names for them.
            "repeat_penalty": passed["repetition_penalty"],
            "repeat_last_n": window if penalizes or window != USUAL_WINDOW else None,
            "logit_bias": biases or None,
            "max_tokens": generation.max_tokens,
            "n": generation.choices if generation.choices > 1 else None,
            "stop": generation.stop or None,
            "ignore_eos": generation.ignore_eos or None,
        }
    )


def _form(form: ReplyForm, dialect: str) -> Json:
    """A named tool is sent as the only one, and required, which every server understands."""
    body = grammar_fields(dialect, form.grammar) if form.grammar else {}
    if tools := form.callable_tools:
        if form.grammar and form.tool_choice != "none" and dialect != "warmlm":
            param = form.grammar.param
            raise InvalidRequest(f"{param} cannot be used with tools on a remote model.", param)
        body["tools"] = [tool.describe() for tool in tools]
        body |= {"tool_choice": form.tool_choice, "parallel_tool_calls": form.parallel_calls}
    if form.answer:
        body["response_format"] = _response_format(form.answer)
    return body


def _response_format(answer: Schema) -> Json:
    schema = {"name": "answer", "schema": answer.body, "strict": answer.strict}
    return {"type": "json_schema", "json_schema": schema}


def _message(message: Message, pictures: Iterator[Picture]) -> Json:
    parts = [
        {"type": "text", "text": part} if isinstance(part, str) else _picture(next(pictures))
        for part in message.parts
    ]
    calls = [
        {
            "id": c.id,
            "type": "function",
            "function": {"name": c.name, "arguments": json.dumps(c.arguments)},
        }
        for c in message.tool_calls
    ]
    return _present(
        {
            "role": message.role,
            "content": parts if message.attachments else message.text,
            "name": message.name,
            "reasoning_content": message.reasoning,
            "tool_calls": calls or None,
            "tool_call_id": message.tool_call_id,
        }
    )


def _picture(picture: Picture) -> Json:
    return picture_part(*encode(picture))


def _present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
