"""EAGLE-3: a Llama layer that attends over a token and a state side by side."""

from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm
from mlx_lm.models import llama

from warmlm_engines.mlx.followers.network import Chain, Tensors, causal, with_defaults
from warmlm_engines.mlx.followers.tap import LayerTap
from warmlm_engines.protocol import LoadError
from warmlm_engines.weights import Follower


class _Layer(Module):
    def __init__(self, args: Any, *, norms_residual: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        width, self._norms_residual = args.hidden_size, norms_residual
        self.self_attn, self.mlp = llama.Attention(args), llama.MLP(args)
        for name in ("q_proj", "k_proj", "v_proj"):
            outputs = len(self.self_attn[name].weight)
            self.self_attn[name] = Linear(2 * width, outputs, bias=args.attention_bias)
        for name in ("input_layernorm", "hidden_norm", "post_attention_layernorm"):
            self[name] = RMSNorm(width, args.rms_norm_eps)

    def __call__(self, embedded: mx.array, states: mx.array, cache: Any) -> mx.array:
        normed = self.hidden_norm(states)
        x = mx.concatenate([self.input_layernorm(embedded), normed], -1)
        x = self.self_attn(x, causal(x, cache), cache)
        x = x + (normed if self._norms_residual else states)
        return x + self.mlp(self.post_attention_layernorm(x))


class Eagle(Chain):
    skips_first = True

    def __init__(self, tap: LayerTap, follower: Follower) -> None:
        super().__init__(tap)
        config, self._vocabulary = follower.weights.shape, follower.vocabulary
        args: Any = llama.ModelArgs.from_dict(with_defaults(config))
        width, inputs = args.hidden_size, len(follower.layers) * follower.model_width
        self.fc = Linear(inputs, width, bias=False)
        self.layers = [_Layer(args, norms_residual=bool(config.get("norm_before_residual")))]
        self.norm = RMSNorm(width, args.rms_norm_eps)
        if config.get("norm_before_fc"):
            self.input_norm = RMSNorm(inputs, args.rms_norm_eps)
        if follower.has("embed_tokens"):
            self.embed_tokens = Embedding(follower.vocabulary, width)
        # It may draft only the commoner tokens, and say how far each is from the model's.
        offsets = follower.weights.tensors.get("d2t")
        if offsets:
            self.d2t = mx.zeros(offsets.shape)
        if follower.has("lm_head"):
            drafted = offsets.shape[0] if offsets else follower.vocabulary
            self.lm_head = Linear(width, drafted, bias=False)

    def renamed(self, tensors: Tensors) -> Tensors:
        named = {name.replace("midlayer.", "layers.0."): t for name, t in tensors.items()}
        named.pop("t2d", None)
        if (offsets := named.get("d2t")) is not None:
            tokens = mx.arange(len(offsets)) + offsets
            if not mx.all((tokens >= 0) & (tokens < self._vocabulary)):
                raise LoadError(
                    f"the drafter drafts tokens that are not among the model's {self._vocabulary}"
                )
            named["d2t"] = offsets.astype(mx.int32)
        return named

    def encode(self, states: mx.array) -> mx.array:
        return self.fc(self.input_norm(states) if "input_norm" in self else states)

    def step(self, tokens: mx.array, states: mx.array, caches: Any) -> tuple[mx.array, mx.array]:
        embedded = self.get("embed_tokens", self.tap.embed)(tokens)
        states = self.layers[0](embedded, states, caches[0])
        picks = mx.argmax(self.get("lm_head", self.tap.logits)(self.norm(states)), -1)
        return picks.astype(mx.int32) + self.d2t[picks] if "d2t" in self else picks, states
