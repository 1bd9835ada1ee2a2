"""EAGLE-3 for training: one layer, given a token and the hidden state from the position before."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, silu
from transformers import PretrainedConfig, PreTrainedModel

HEAD_SIZE, ROPE_THETA, EPSILON = 64, 10000.0, 1e-5


def _linears(**shapes: tuple[int, int]) -> nn.ModuleDict:
    return nn.ModuleDict({name: nn.Linear(*shape, bias=False) for name, shape in shapes.items()})


def _rotate(heads: Tensor, first: int) -> Tensor:
    places = torch.arange(first, first + heads.shape[2], device=heads.device)
    speeds = ROPE_THETA ** (torch.arange(0, HEAD_SIZE, 2, device=heads.device) / -HEAD_SIZE)
    angles, (low, high) = places[:, None] * speeds, heads.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(heads.dtype)


class Eagle3(nn.Module):  # type: ignore[misc]
    def __init__(self, model: PretrainedConfig, drafted: Tensor) -> None:
        super().__init__()
        width, count = model.hidden_size, model.num_hidden_layers
        inner, heads = 4 * width, width // HEAD_SIZE
        self.drafted, self.layers = drafted, [2, count // 2, count - 1]
        self.config = {
            "architectures": ["LlamaForCausalLMEagle3"],
            "model_type": "llama",
            "hidden_size": width,
            "intermediate_size": inner,
            "hidden_act": "silu",
            "num_hidden_layers": 1,
            "num_attention_heads": heads,
            "num_key_value_heads": heads,
            "head_dim": HEAD_SIZE,
            "max_position_embeddings": model.max_position_embeddings,
            "rms_norm_eps": EPSILON,
            "rope_theta": ROPE_THETA,
            "vocab_size": model.vocab_size,
            "draft_vocab_size": len(drafted),
            "tie_word_embeddings": False,
            "eagle_config": {"eagle_aux_hidden_state_layer_ids": self.layers},
        }
        attended = heads * HEAD_SIZE
        inputs = dict.fromkeys(("q_proj", "k_proj", "v_proj"), (2 * width, attended))
        wide = dict.fromkeys(("gate_proj", "up_proj"), (width, inner))
        norms = ("input_layernorm", "hidden_norm", "post_attention_layernorm")
        self.fc = nn.Linear(3 * width, width, bias=False)
        self.midlayer = nn.ModuleDict(
            {
                "self_attn": _linears(**inputs, o_proj=(attended, width)),
                "mlp": _linears(**wide, down_proj=(inner, width)),
                **{name: nn.RMSNorm(width, EPSILON) for name in norms},
            }
        )
        self.norm = nn.RMSNorm(width, EPSILON)
        self.lm_head = nn.Linear(width, len(drafted), bias=False)

    def start_from(self, model: PreTrainedModel, states: Tensor) -> None:
        """A model's channels differ in size a thousandfold, so `fc` learns on levelled ones."""
        self.lm_head.weight.data.copy_(model.lm_head.weight[self.drafted])
        self._levels = 1 / states.float().abs().flatten(0, 1).median(0).values.clamp(min=1e-3)

    def forward(self, states: Tensor, words: Tensor, depth: int) -> Iterator[Tensor]:
        """Logits at each depth of a draft that begins at every position, as if it were right."""
        layer, length = self.midlayer, states.shape[1] - depth - 1
        attention, mlp = layer.self_attn, layer.mlp
        state = self.fc(states[:, :length] * self._levels).float()
        words = layer.input_layernorm(words.float())
        own = torch.eye(length, dtype=torch.bool, device=state.device)
        # A draft sees the text before it, and its own earlier tokens.
        keys, values, seen = [], [], [torch.ones_like(own).tril()]
        for step in range(depth):
            both = torch.cat([words[:, step + 1 :][:, :length], layer.hidden_norm(state)], -1)
            query, key, value = (
                attention[name](both).unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)
                for name in ("q_proj", "k_proj", "v_proj")
            )
            keys.append(_rotate(key, step))
            values.append(value)
            attended = scaled_dot_product_attention(
                _rotate(query, step), torch.cat(keys, 2), torch.cat(values, 2), torch.cat(seen, 1)
            )
            seen.append(own)
            state = state + attention.o_proj(attended.transpose(1, 2).flatten(2))
            normed = layer.post_attention_layernorm(state)
            state = state + mlp.down_proj(silu(mlp.gate_proj(normed)) * mlp.up_proj(normed))
            yield self.lm_head(self.norm(state))

    def published(self) -> dict[str, Tensor]:
        weights = self.state_dict() | {"fc.weight": self.fc.weight.detach() * self._levels}
        drafted = self.drafted.cpu()
        return {name: tensor.bfloat16().cpu() for name, tensor in weights.items()} | {
            "d2t": drafted - torch.arange(len(drafted)),
            "t2d": torch.isin(torch.arange(self.config["vocab_size"]), drafted),
        }
