"""Options of OpenAI, llama-server, vLLM, SGLang, Ollama and mlx-lm that would change a reply.

Each has the values that ask for nothing. A body that has no field for one refuses any other value.
"""

from collections.abc import Container, Mapping

Unbuilt = Mapping[str, Container[object]]


class _Negative:
    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and value < 0


def _off(names: str, *values: object) -> Unbuilt:
    return dict.fromkeys(names.split(), (False, "", [], {}, *values))


_LLAMA_ORDER = "penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature"

_SAMPLERS: Unbuilt = {
    **_off("mirostat mirostat_mode dynatemp_range top_a smoothing_factor no_repeat_ngram_size"),
    **_off("use_beam_search allowed_token_ids logit_bias watermark"),
    **_off("logits_processors custom_logit_processor custom_params vllm_xargs"),
    **_off("xtc_probability dry_multiplier"),
    **dict.fromkeys(("tfs_z", "typical_p", "best_of", "n_cmpl"), (1,)),
    "min_keep": (0, 1),
    "top_n_sigma": (0, -1),
    "adaptive_target": _Negative(),
    "samplers": ([], "", _LLAMA_ORDER.split(), "edskypmxt"),
}
_CONSTRAINTS = _off(
    "grammar json_schema regex ebnf structured_outputs structural_tag bad_words "
    "guided_json guided_regex guided_choice guided_grammar guided_whitespace_pattern "
    "grammar_lazy grammar_triggers preserved_tokens"
)
_STOPS: Unbuilt = {
    **_off("min_tokens stop_token_ids stop_regex include_stop_str_in_output no_stop_trim n_indent"),
    **_off("ignore_eos repetition_detection max_repetition_pattern_size"),
    **_off("t_max_predict_ms", -1),
}
_PROMPTS: Unbuilt = {
    **_off("chat_template documents role_mapping generation_prompt task continue_final_message"),
    **_off("input_ids prompt_embeds session_params kv_transfer_params lora_path"),
    **_off("mm_processor_kwargs media_io_kwargs images_config max_dynamic_patch min_dynamic_patch"),
    "truncate_prompt_tokens": (),
    "add_generation_prompt": (True,),
}
_REPORTS: Unbuilt = {
    **_off("n_probs post_sampling_probs logprob_token_ids response_fields echo"),
    **_off("return_tokens return_token_ids return_tokens_as_token_ids return_prompt_token_ids"),
    **_off("return_hidden_states return_routed_experts return_meta_info return_sampling_mask"),
    **_off("return_input_ids_in_sglext return_output_ids_in_sglext"),
    "prompt_logprobs": (),
}

EXTENSIONS: Unbuilt = {**_SAMPLERS, **_CONSTRAINTS, **_STOPS, **_PROMPTS, **_REPORTS}
# What one of OpenAI's routes has, and a client may send to another.
OPENAI: Unbuilt = {
    **_off("logprobs tools functions suffix audio web_search_options moderation"),
    **_off("top_logprobs max_completion_tokens max_output_tokens n_predict", -1),
    "n": (1,),
    "response_format": ({"type": "text"},),
}
CONVERSATION: Unbuilt = {
    **_off("reasoning_control reasoning_budget_message reasoning_budget_start_tag"),
    **_off("reasoning_budget_end_tag reasoning_budget_end_tags add_special_tokens"),
    **dict.fromkeys(("separate_reasoning", "stream_reasoning", "parse_tool_calls"), (True,)),
    **dict.fromkeys(("include_reasoning", "parallel_tool_calls"), (True,)),
    **dict.fromkeys(("reasoning", "thinking", "think"), ({},)),
    "reasoning_format": ("auto", "deepseek"),
    "function_call": ("none", "auto"),
    "modalities": (["text"], []),
}

# These change no reply here: labels, advice on speed or style, and settings of what is refused.
HINTS = frozenset(
    """
    user safety_identifier metadata store verbosity service_tier prompt_cache_key client_metadata
    prompt_cache_retention cache_control context_management stream_options max_tool_calls
    cache_prompt id_slot n_keep n_discard n_cache_reuse backend_sampling timings_per_token verbose
    return_progress sse_ping_interval priority request_id rid guided_decoding_backend
    spaces_between_special_tokens draft_model num_draft_tokens
    mirostat_tau mirostat_eta dynatemp_exponent adaptive_decay length_penalty early_stopping
    min_repetition_pattern_size repetition_min_count
    num_gpu main_gpu num_thread num_batch num_keep use_mmap use_mlock numa low_vram f16_kv
    vocab_only logits_all truncate shift
    """.split()  # noqa: SIM905
)
