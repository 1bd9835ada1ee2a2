"""The layers of every family of encoders. Which norms and gates there are, the tensors tell.

A pass's inputs lie end to end, with no padding, and a mask keeps them apart. Rotations, windows and
MPNet's bias depend only on the distance between two tokens, so they need not know where one starts.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import mlx.core as mx
import numpy as np
from mlx.nn.layers.activations import gelu, gelu_approx, silu

from warmlm_engines.encoder_layout import EncoderLayout
from warmlm_engines.encoding import Item
from warmlm_engines.mlx.encoders.parameters import Parameters
from warmlm_engines.mlx.memory import ENCODER_QUERIES

ACTIVATIONS: Mapping[str, Callable[[mx.array], mx.array]] = {
    "gelu": gelu,
    "gelu_tanh": gelu_approx,
    "silu": silu,
    "tanh": mx.tanh,
    "identity": lambda x: x,
}


# MPNet's bias is the same from this distance on.
_FARTHEST = 128


class Transformer:
    def __init__(self, parameters: Parameters, layout: EncoderLayout) -> None:
        self._parameters, self._layout = parameters, layout

    def states(self, items: Sequence[Item]) -> mx.array:
        """A row for each token."""
        own = self._parameters
        owners = np.repeat(np.arange(len(items)), [len(item.tokens) for item in items])
        x = own.norm("token_embd_norm", self._embedded(items))
        for n in range(len(self._layout.thetas)):
            at = f"blk.{n}."
            attended = self._attention(n, own.norm(at + "attn_norm", x), owners)
            x = x + own.norm(at + "post_attention_norm", attended)
            x = own.norm(at + "attn_output_norm", x)
            fed = self._feed_forward(at, own.norm(at + "ffn_norm", x))
            x = own.norm(at + "layer_output_norm", x + own.norm(at + "post_ffw_norm", fed))
            # So that only one layer's temporaries are held.
            mx.eval(x)
        return own.norm("output_norm", x)

    def _embedded(self, items: Sequence[Item]) -> mx.array:
        own, layout = self._parameters, self._layout
        x = own.rows("token_embd", mx.array(np.concatenate([item.tokens for item in items])))
        places = [np.arange(len(item.tokens)) for item in items]
        if "position_embd" in own:
            positions = np.concatenate(places) + layout.first_position
            x = x + own.rows("position_embd", mx.array(positions))
        if "token_types" in own:
            second = np.concatenate([p >= i.second for p, i in zip(places, items, strict=True)])
            has_two = layout.config.get("type_vocab_size", 2) > 1 and not layout.first_position
            x = x + own.rows("token_types", mx.array(second * int(has_two)))
        return x * math.sqrt(x.shape[1]) if layout.family == "gemma" else x

    def _attention(self, n: int, x: mx.array, owners: np.ndarray) -> mx.array:
        own, layout, at, count = self._parameters, self._layout, f"blk.{n}.attn_", len(owners)
        if at + "qkv" in own:
            parts = list(mx.split(own.linear(at + "qkv", x), 3, axis=1))
        else:
            parts = [own.linear(at + part, x) for part in "qkv"]
        q, k, v = (p.reshape(1, count, -1, layout.head_size).swapaxes(1, 2) for p in parts)
        q, k = own.norm(at + "q_norm", q), own.norm(at + "k_norm", k)
        if base := layout.thetas[n]:
            q, k = (
                mx.fast.rope(p, layout.head_size, traditional=False, base=base, scale=1, offset=0)
                for p in (q, k)
            )
        blocks, radius = [], layout.radii[n] or count
        for start in range(0, count, ENCODER_QUERIES):
            end = min(count, start + ENCODER_QUERIES)
            # Only the keys that some query of this block can see.
            first = max(start - radius, int(np.searchsorted(owners, owners[start])))
            last = min(end + radius, int(np.searchsorted(owners, owners[end - 1], "right")))
            last = end if layout.family == "decoder" else last
            block = mx.fast.scaled_dot_product_attention(
                q[:, :, start:end],
                k[:, :, first:last],
                v[:, :, first:last],
                scale=layout.head_size**-0.5,
                mask=self._mask(mx.array(owners), slice(start, end), slice(first, last), radius),
            )
            mx.eval(block)
            blocks.append(block)
        return own.linear(
            at + "output", mx.concatenate(blocks, 2).swapaxes(1, 2).reshape(count, -1)
        )

    def _mask(self, owners: mx.array, queries: slice, keys: slice, radius: int) -> mx.array:
        places = mx.arange(len(owners))
        ahead = places[keys] - places[queries, None]
        seen = mx.equal(owners[keys], owners[queries, None]) & (mx.abs(ahead) <= radius)
        if self._layout.family == "decoder":
            return seen & (ahead <= 0)
        if "attn_rel_b" not in self._parameters:
            return seen
        bias = self._parameters.rows("attn_rel_b", _buckets()).T
        return mx.where(seen, bias[:, mx.clip(ahead, -_FARTHEST, _FARTHEST) + _FARTHEST], -mx.inf)

    def _feed_forward(self, at: str, x: mx.array) -> mx.array:
        own, activate = self._parameters, ACTIVATIONS[self._layout.activation]
        up = own.linear(at + "ffn_up", x)
        if at + "ffn_gate" in own:
            inner = activate(own.linear(at + "ffn_gate", x)) * up
        elif self._layout.family == "modernbert":
            gate, up = mx.split(up, 2, axis=1)
            inner = activate(gate) * up
        else:
            inner = activate(up)
        return own.linear(at + "ffn_down", inner)


def _buckets() -> mx.array:
    """MPNet's 16 for each side: one for each distance below 8, then two for each doubling."""
    ahead = np.arange(-_FARTHEST, _FARTHEST + 1)
    far = 2 + np.log2(np.maximum(1, ahead**2)).astype(int)
    return mx.array(np.where(abs(ahead) < 8, abs(ahead), np.minimum(far, 15)) + 16 * (ahead > 0))
