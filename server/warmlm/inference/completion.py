"""Prompts with no template: raw text, token ids, or the two sides of a gap to fill."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from warmlm.chat.raw_grammar import raw_grammar
from warmlm.errors import InvalidRequest
from warmlm.inference.events import ChoiceDelta, ReplyEvent
from warmlm.inference.generation import PreparedJob, generate
from warmlm.inference.model import OpenModel
from warmlm.inference.options import RequestOptions
from warmlm_engines.protocol import Job, Output, Prompt, Span, TokenIds

# Before the prefix, before the suffix, and before the middle.
GAP_MARKERS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, CodeGemma, Granite 4
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite 3
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    tuple(f"<\uff5cfim\u2581{name}\uff5c>" for name in ("begin", "hole", "end")),  # DeepSeek
    ("\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>"),  # Code Llama
    ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),  # GLM
    ("[PREFIX]", "[SUFFIX]", ""),  # Codestral, which reads the suffix first
)
# A model that writes any of these has finished the gap, or the file.
_ENDS = (
    *(marker for markers in GAP_MARKERS for marker in markers),
    *("<|fim_pad|>", "<fim_pad>", "<fim-pad>", "\u2581<EOT>", "[MIDDLE]", "<|endoftext|>"),
    *("<|file_sep|>", "<file_sep>", "<|file_separator|>", "<|repo_name|>", "<repo_name>"),
)


async def complete(
    model: OpenModel,
    given: Sequence[str | TokenIds],
    suffix: str | None,
    options: RequestOptions,
    arrived: float,
) -> AsyncGenerator[ReplyEvent]:
    model.check_use("chat", "completion")
    prompts = tuple(_prompt(each, suffix, model) for each in given)
    generation = options.resolve(model, {})
    ends = () if generation.ignore_eos else model.vocabulary.added.intersection(_ENDS)
    generation = replace(generation, stop=(*generation.stop, *ends))
    prepared = PreparedJob(Job(0, prompts, generation), _read, "prompt")
    if answer := options.answer:
        grammar, relaxed = await asyncio.to_thread(raw_grammar, answer)
        job = replace(prepared.job, generation=replace(generation, grammar=grammar))
        prepared = replace(prepared, job=job, grammar_param=answer.param, relaxed=relaxed)
    async with aclosing(generate(model, prepared, arrived)) as events:
        async for event in events:
            yield event


def _prompt(given: str | TokenIds, suffix: str | None, model: OpenModel) -> Prompt:
    if isinstance(given, TokenIds):
        model.check_tokens(given.ids, "prompt")
        if suffix:
            raise InvalidRequest("suffix needs a prompt of text, not of token ids.", "suffix")
        return given
    added = model.vocabulary.added
    markers = next((m for m in GAP_MARKERS if added.issuperset(filter(None, m))), None)
    if suffix and not markers:
        raise InvalidRequest("suffix: this model has no tokens to fill in the middle.", "suffix")
    # With an empty suffix, a client may have written the markers itself.
    if suffix is None or not markers or (not suffix and markers[0] in given):
        return (Span(given),)
    before = (Span(markers[0]), Span(given, literal=True))
    after = (Span(markers[1]), Span(suffix, literal=True))
    return (*before, *after, Span(markers[2])) if markers[2] else (*after, *before)


def _read(output: Output) -> ChoiceDelta:
    ending = output.finish.reason if output.finish else None
    return ChoiceDelta(output.choice, "", output.text, (), output.logprobs, 0, ending)
