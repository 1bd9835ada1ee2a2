"""Options beyond OpenAI's, for the servers that are known to honour them.

A server passes over what it does not know without a word, so any other gets none of these. Its
dialect is the `owned_by` of its list of models.
"""

from typing import Any

from warmlm.chat.conversation import GivenGrammar, Schema
from warmlm.errors import InvalidRequest
from warmlm.json_object import Json

_SAMPLERS = {
    *("typical_p", "top_n_sigma", "xtc_probability", "xtc_threshold", "repeat_last_n"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n"),
    "dry_sequence_breakers",
}
_TURNS = {"continue_final_message", "add_generation_prompt"}
_STOPS = {"min_tokens", "stop_token_ids"}
_HONOURED = {
    "warmlm": {*_SAMPLERS, *_TURNS, *_STOPS, "bad_words"},
    "llamacpp": {*_SAMPLERS, *_TURNS},
    "vllm": {*_TURNS, *_STOPS, "bad_words"},
    "sglang": {*_STOPS, "continue_final_message"},
}


def unsupported(param: str) -> InvalidRequest:
    return InvalidRequest(f"{param} is not supported on a remote model.", param)


def honoured(dialect: str, **options: Any) -> Json:
    """Those that are not None, or a refusal."""
    asked = {key: value for key, value in options.items() if value is not None}
    if lacking := [key for key in asked if key not in _HONOURED.get(dialect, ())]:
        raise _lacks(lacking[0])
    return asked


def skipping_fields(dialect: str, skips: bool | None) -> Json:
    """A server that has no such option always skips them."""
    if dialect in ("warmlm", "vllm", "sglang"):
        return {"skip_special_tokens": skips}
    if skips is False:
        raise _lacks("skip_special_tokens")
    return {}


def grammar_fields(dialect: str, given: GivenGrammar) -> Json:
    text = given.texts[0]
    match dialect, given.kind:
        case "warmlm" | "vllm", kind:
            key: str = kind if kind in ("regex", "choice") else "grammar"
            value = given.texts if kind == "choice" else text
            # vLLM has had both, and reads only one of them.
            return {"structured_outputs": {key: value}, f"guided_{key}": value}
        case "llamacpp" | "sglang", "gbnf" | "choice":
            choices = f"root ::= {' | '.join(map(_literal, given.texts))}"
            key = "ebnf" if dialect == "sglang" else "grammar"
            return {key: text if given.kind == "gbnf" else choices}
        case "sglang", "regex":
            return {"regex": text}
    raise _lacks(given.param)


def raw_schema_fields(dialect: str, answer: Schema, response_format: Json) -> Json:
    """For a completion."""
    if dialect not in _HONOURED:
        raise _lacks(answer.param.partition(".")[0])
    is_llama = dialect == "llamacpp"
    return {"json_schema": answer.body} if is_llama else {"response_format": response_format}


def _literal(text: str) -> str:
    spelt = (c if c.isalnum() or not c.isascii() else f"\\u{ord(c):04x}" for c in text)
    return f'"{"".join(spelt)}"'


def _lacks(param: str) -> InvalidRequest:
    return InvalidRequest(f"{param}: this remote model's server is not known to honour it.", param)
