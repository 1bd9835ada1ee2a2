"""The parameters that every context of ours has."""

import llama_cpp

from warmlm_engines.llamacpp.cores import usable_cores
from warmlm_engines.protocol import ModelSpec

_FLASH_ATTENTION = {
    None: llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO,
    True: llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED,
    False: llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED,
}
_KV_TYPES = {
    "f16": llama_cpp.GGML_TYPE_F16,
    "q8": llama_cpp.GGML_TYPE_Q8_0,
    "q4": llama_cpp.GGML_TYPE_Q4_0,
}


def context_params(spec: ModelSpec) -> llama_cpp.llama_context_params:
    params: llama_cpp.llama_context_params = llama_cpp.llama_context_default_params()
    params.n_seq_max = spec.slots
    params.flash_attn_type = _FLASH_ATTENTION[spec.placement.flash_attention]
    params.n_threads = params.n_threads_batch = spec.placement.threads or usable_cores()
    params.type_k, params.type_v = _KV_TYPES[spec.kv_format.keys], _KV_TYPES[spec.kv_format.values]
    # Attention then need not look its cells up, for which CUDA has only a slower kernel.
    params.kv_unified = spec.slots > 1
    params.swa_full = False
    return params
