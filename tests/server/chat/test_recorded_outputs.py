"""The recorded model outputs of the package canitoolcall, judged by its own checks."""

from functools import cache
from itertools import accumulate
from random import Random

from canitoolcall.checks import case_status, run_checks
from canitoolcall.fixtures import load_families, load_fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult, Status

from tests.support.grammars import THINKING_TEMPLATE, Exchange, tool
from warmlm.chat.formats import family_named
from warmlm_engines.protocol import Thinking

# The package has no templates to recognise, so its model names say which family is meant.
FORMATS = {
    "DeepSeek-V3-": "deepseek-v3",
    "DeepSeek-V3.1": "deepseek-v3.1",
    "DeepSeek-V3.2": "deepseek-v3.2",
    "DeepSeek-V4-": "deepseek-v4",
    "DeepSeek-V4.1": "deepseek-v4.1",
    "gemma-4": "gemma4",
    "GLM-4.5": "glm-4.5",
    "GLM-": "glm-4.7",
    "gpt-oss": "gpt-oss",
    "Kimi-K2": "kimi-k2",
    "Kimi-K3": "kimi-k3",
    "Llama-3": "llama3",
    "Llama-4": "llama4",
    "Mistral-7B": "mistral-array",
    "mistralai/": "mistral",
    "Qwen3-0.6B": "qwen3",
    "Qwen3-4B": "qwen3",
    "Qwen/": "qwen-xml",
}
# Each is explained in docs/testing.md.
DISAGREEMENTS = {
    # Malformed or unusual calls, which our grammar never lets a model write.
    "deepseek/sglang-v4-self-closing-invoke",
    "deepseek/vllm-v3-malformed-missing-brace",
    "glm/glm47-missing-last-close-arg-value",
    "gpt-oss/llamacpp-builtin-python-recipient",
    "kimi/k2i-vllm-empty-tool-section",
    "kimi/k2i-vllm-noise-between-markers",
    "mistral/vllm-v3-arguments-before-name",
    "mistral/vllm-v3-name-inside-arguments",
    # An unescaped string needs its closing tag.
    "qwen3-xml/bug-missing-close-parameter-before-function",
    "qwen3-xml/vllm-coder-missing-close-parameter",
    # The rest.
    "kimi/k3-bug-response-only-completion",
    "kimi/k3-xtml-attr-escaping",
    "llama/l4-truncated-missing-close-bracket",
    "mistral/vllm-v11-think-text",
}


families = cache(load_families)


def replay(fixture, family, exchange, seed):
    """Seed 0 is the whole text at once, 1 is a character at a time, and the rest are random."""
    text, random = fixture.raw_output, Random(seed)
    sizes = [len(text)] if seed == 0 else [1 if seed == 1 else random.randint(1, 30) for _ in text]
    ends = sorted({min(end, len(text)) for end in accumulate(sizes)})
    pieces = [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def tokens_left(place):
        """A truncated output is one that ran into its cap."""
        if "truncated" not in fixture.tags:
            return 1000
        return len(fixture.output_token_ids) * (1 - ends[place - 1] / len(text))

    opening, closing = family.thinking
    prompt = (fixture.generation_prompt or reference_prompt(fixture)).rstrip()
    thinking = (
        None if prompt.endswith(closing) else Thinking(opening, closing, prompt.endswith(opening))
    )
    if (
        thinking
        and thinking.is_open
        and closing not in text
        and "truncated" not in fixture.tags
        and "<tool_call>" in text
    ):
        # It takes the grammar to judge a call in a thought.
        parsed = exchange.reply(opening + text)
    else:
        parsed = exchange.parse(pieces, thinking, tokens_left)
    calls = tuple(ParsedToolCall(*call) for call in parsed.calls)
    return ParseResult(parsed.content, parsed.reasoning, calls)


def reference_prompt(fixture):
    models = families()[fixture.family].reference_models
    return next(m.default_generation_prompt or "" for m in models if m.repo == fixture.models[0])


def test_recorded_outputs_parse_right_however_they_are_split():
    fixtures, failed = load_fixtures(), {}
    for fixture in fixtures:
        family = family_named(next(f for part, f in FORMATS.items() if part in fixture.models[0]))
        functions = [entry["function"] for entry in fixture.tools]
        tools = tuple(tool(f["name"], f.get("parameters", {})) for f in functions)
        exchange = Exchange(family.name, THINKING_TEMPLATE, tools=tools)
        whole, *streams = (replay(fixture, family, exchange, seed) for seed in range(5))
        assert all(stream == whole for stream in streams), fixture.id
        labels = ["token", "rand:1:8", "rand:2:8", "rand:3:8"]
        observation = Observation(whole, dict(zip(labels, streams, strict=True)))
        rows = run_checks(fixture, families()[fixture.family], observation)
        if case_status(rows) not in (Status.PASS, Status.SOFT_PASS):
            failed[fixture.id] = next(row.detail for row in rows if row.status is Status.FAIL)
    assert failed.keys() == DISAGREEMENTS, "\n".join(f"{k}: {v}" for k, v in failed.items())
    assert len(fixtures) - len(failed) >= 450
