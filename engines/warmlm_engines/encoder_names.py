"""The names of an encoder's tensors in each family's checkpoints, and in GGUF."""

import re

from warmlm_engines.protocol import LoadError
from warmlm_engines.weights import Weights

_WRAPPER = re.compile(r"^(?:model|bert|roberta|distilbert|mpnet)\.")
_LAYER = re.compile(r"(?:encoder\.|transformer\.)?layers?\.(\d+)\.(.+)")
_OLD_KINDS = {"gamma": "weight", "beta": "bias"}

_OUTSIDE_LAYERS = {
    "token_embd": "embeddings.word_embeddings embeddings.tok_embeddings embed_tokens",
    "position_embd": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "token_embd_norm": "embeddings.LayerNorm embeddings.norm emb_ln",
    "attn_rel_b": "encoder.relative_attention_bias",
    "output_norm": "final_norm norm",
    "output": "lm_head",
    "cls": "pooler.dense classifier.dense head.dense",
    "cls.norm": "head.norm",
    "cls.output": "classifier classifier.out_proj score",
}
_IN_A_LAYER = {
    "attn_norm": "attn_norm input_layernorm",
    "attn_qkv": "attn.Wqkv",
    "attn_q": "attention.self.query attention.attn.q attention.q_lin self_attn.q_proj",
    "attn_k": "attention.self.key attention.attn.k attention.k_lin self_attn.k_proj",
    "attn_v": "attention.self.value attention.attn.v attention.v_lin self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "attention.output.dense attention.attn.o attention.out_lin attn.out_proj "
    "attn.Wo self_attn.o_proj",
    "attn_output_norm": "attention.output.LayerNorm attention.LayerNorm sa_layer_norm norm1",
    "ffn_norm": "mlp_norm pre_feedforward_layernorm",
    "ffn_gate": "mlp.fc12 mlp.gate_proj",
    "ffn_up": "intermediate.dense ffn.lin1 mlp.fc11 mlp.Wi mlp.up_proj",
    "ffn_down": "output.dense ffn.lin2 mlp.fc2 mlp.Wo mlp.down_proj",
    "post_ffw_norm": "post_feedforward_layernorm",
    "layer_output_norm": "output.LayerNorm output_layer_norm norm2 post_mlp_layernorm",
}
# One name, for a norm in three places.
_AFTER_ATTENTION = {
    "gemma": "post_attention_norm",
    "nomic": "attn_output_norm",
    "decoder": "ffn_norm",
}


def tensor_names(weights: Weights, family: str) -> dict[str, str]:
    outside, inside = (
        {own: name for name, spellings in table.items() for own in spellings.split()}
        for table in (_OUTSIDE_LAYERS, _IN_A_LAYER)
    )
    if family in _AFTER_ATTENTION:
        inside["post_attention_layernorm"] = _AFTER_ATTENTION[family]
    names = {}
    for source in weights.tensors:
        module, _, kind = _WRAPPER.sub("", source).rpartition(".")
        if (layer := _LAYER.fullmatch(module)) and layer[2] in inside:
            module = f"blk.{layer[1]}.{inside[layer[2]]}"
        elif module in outside:
            module = outside[module]
        elif not is_dense(source):
            raise LoadError(f"the tensor {source}")
        names[source] = f"{module}.{_OLD_KINDS.get(kind, kind)}"
    return names


def is_dense(tensor: str) -> bool:
    """Whether it is of a layer that follows the pooling."""
    return tensor.startswith("dense.")
