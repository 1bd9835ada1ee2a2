"""A tuning as a configuration file, with the reason for each value."""

import json
from collections.abc import Iterable

from warmlm.settings import expand_home
from warmlm.tuning.encoder import TunedEncoder
from warmlm.tuning.tune import TunedModel, Tuning
from warmlm.units import size_text

# A key, its value, and a comment.
_Line = tuple[str, object, str]


def config_text(tuning: Tuning) -> str:
    reserve = size_text(tuning.reserve_bytes)
    server = [
        ("memory_budget", _size(tuning.budget_bytes), f"Leaves {reserve} for everything else."),
        (
            "prefix_cache_disk",
            _size(tuning.prefix_disk_bytes),
            "Long prompts are saved, so that a restart does not read them again. 0 turns that off.",
        ),
    ]
    on_demand = [
        ("preload", False, "It loads at its first request, in place of chat if both do not fit."),
        ("idle_timeout", "10m", "Its memory is given back after this long unused."),
    ]
    return "\n".join(
        [
            _heading(tuning.device),
            _table("server", server),
            "# For every day, and for requests that name no model.",
            _table("models.chat", _model(tuning, tuning.chat)) + _drafts(tuning),
            '# The best that fits. Requests choose it with "model": "quality".',
            _table("models.quality", [*_model(tuning, tuning.quality), *on_demand]),
        ]
    )


def encoder_config_text(tuned: TunedEncoder) -> str:
    lines: list[_Line] = [
        _source(tuned),
        ("engine", tuned.engine, ""),
        ("context", tuned.context, "The most tokens of an input that are read."),
        ("truncate", tuned.truncate, "A longer input is cut. Without this, it is refused."),
    ]
    name = "rerank" if tuned.use == "rerank" else "embed"
    return f"{_heading(tuned.device)}\n{_table(f'models.{name}', lines)}"


def _heading(device: str) -> str:
    return f"# Written by `warmlm tune` for {json.dumps(device)}.\n"


def _source(model: TunedModel | TunedEncoder) -> _Line:
    path = expand_home(model.source)
    sizes = f"{size_text(model.disk_bytes)} on disk, {size_text(model.memory_bytes)} in memory"
    return "source", str(path.absolute()) if path.exists() else model.source, f"About {sizes}."


def _model(tuning: Tuning, profile: TunedModel) -> list[_Line]:
    lines: list[_Line] = [
        _source(profile),
        ("engine", tuning.engine, ""),
        (
            "device",
            "gpu" if tuning.on_gpu else "cpu",
            "The sizes here are for this device.",
        ),
        ("quantize", profile.quantize, "none, q8 or q4."),
        ("context", profile.context, "The longest request: prompt and reply."),
        ("parallel", profile.parallel, "Replies made at once."),
        ("queue", profile.queue, "Requests that may wait; more get a 429."),
        (
            "kv_tokens",
            profile.kv_tokens,
            "The KV capacity that running requests and cached prompts share.",
        ),
        ("batch_tokens", profile.batch_tokens, "More makes prefill faster, and takes more memory."),
        (
            "kv_cache",
            profile.kv_cache,
            "f16, q8 or q4. Quantised KV saves memory and may cost speed.",
        ),
    ]
    return [line for line in lines if line[1] is not None]


def _drafts(tuning: Tuning) -> str:
    """Left as comments, since the gain is unmeasured and the sizes leave no room for them."""
    return "".join(
        f"# With {title} it may be faster, and takes more memory.\n"
        f"# draft = {json.dumps(source, ensure_ascii=False)}\n"
        for source, title in tuning.drafts.items()
    )


def _table(name: str, lines: Iterable[_Line]) -> str:
    written = (
        (f"# {comment}\n" if comment else "") + f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value, comment in lines
    )
    return f"[{name}]\n{''.join(written)}"


def _size(size: int) -> str:
    return f"{-(-size // 10**6)}MB" if size % 10**9 else f"{size // 10**9}GB"
