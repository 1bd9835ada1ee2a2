"""A multi-token-prediction head: one more layer of the model's own class."""

import copy
from typing import Any

import mlx.core as mx
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm

from warmlm_engines.mlx.architectures import model_classes
from warmlm_engines.mlx.followers.network import Chain, Tensors, causal
from warmlm_engines.mlx.followers.support import HEAD_LAYERS
from warmlm_engines.mlx.followers.tap import LayerTap
from warmlm_engines.prediction_head import AROUND, EMBEDDING_NORM, head_parts, norms_lack_one
from warmlm_engines.weights import Weights


class Head(Chain):
    def __init__(self, tap: LayerTap, model: Weights) -> None:
        super().__init__(tap)
        config = copy.deepcopy(dict(model.metadata))
        text = config.get("text_config", config)
        text |= HEAD_LAYERS[model.architecture] | {"num_hidden_layers": 1}
        kind, arguments = model_classes(config)
        # Its other weights are never computed.
        whole = kind(arguments.from_dict(config))
        self._sanitize, self._is_qwen = whole.sanitize, model.architecture.startswith("qwen")
        self.layer = whole.layers[0]
        width, eps = text["hidden_size"], text["rms_norm_eps"]
        self.fc = Linear(2 * width, width, bias=False)
        for name in AROUND[1:]:
            self[name] = RMSNorm(width, eps)

    def renamed(self, tensors: Tensors) -> Tensors:
        named, experts = head_parts(tensors)
        named |= {name: mx.stack(each) for name, each in experts.items()}
        if self._is_qwen and norms_lack_one(float(named[EMBEDDING_NORM].mean())):
            named |= {n: t.astype(mx.float32) + 1 for n, t in named.items() if "norm" in n}
        around = {name: t for name, t in named.items() if name.partition(".")[0] in AROUND}
        layer = {f"model.layers.0.{name}": t for name, t in named.items() if name not in around}
        own = self._sanitize(layer).items()
        return around | {f"layer.{name.partition('.0.')[2]}": tensor for name, tensor in own}

    def step(self, tokens: mx.array, states: mx.array, caches: Any) -> tuple[mx.array, mx.array]:
        embedded = self.pre_fc_norm_embedding(self.tap.embed(tokens))
        x = self.fc(mx.concatenate([embedded, self.pre_fc_norm_hidden(states)], -1))
        states = self.norm(self.layer(x, causal(x, caches[0]), caches[0]))
        return self.tap.logits(states).argmax(-1), states
