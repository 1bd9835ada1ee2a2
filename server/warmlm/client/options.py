"""The keyword arguments of the methods that generate text."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from warmlm.api.wire.generation_fields import Effort


class CompletionOptions(TypedDict, total=False):
    model: str
    adapter: str | Sequence[str | Mapping[str, Any]]
    max_tokens: int
    stop: str | Sequence[str]
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    logit_bias: Mapping[int, float]
    seed: int
    ignore_eos: bool
    stop_on_repetition: bool
    n: int
    logprobs: bool
    top_logprobs: int
    response_format: Mapping[str, Any]
    grammar: str
    regex: str
    structured_outputs: Mapping[str, Any]
    min_tokens: int
    stop_token_ids: Sequence[int]
    bad_words: Sequence[str]
    skip_special_tokens: bool
    repeat_last_n: int
    typical_p: float
    top_n_sigma: float
    xtc_probability: float
    xtc_threshold: float
    dry_multiplier: float
    dry_base: float
    dry_allowed_length: int
    dry_penalty_last_n: int
    dry_sequence_breakers: Sequence[str]
    prediction: Mapping[str, Any]


class Options(CompletionOptions, total=False):
    """As in a chat completion request."""

    tools: Sequence[Mapping[str, Any]]
    tool_choice: str | Mapping[str, Any]
    parallel_tool_calls: bool
    continue_final_message: bool
    add_generation_prompt: bool
    enable_thinking: bool
    reasoning_effort: Effort
    thinking_budget: int
    chat_template_kwargs: Mapping[str, Any]
