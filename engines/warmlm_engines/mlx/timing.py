"""Sections of an mlx-lm model, each of which is evaluated before the next is begun."""

import re
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from warmlm_engines.clock import Clock

_LAYER = re.compile(r".*\b(?:layers|h|blocks)\.(\d+)(?:\.(\w+))?")
_SECTIONS = {
    **dict.fromkeys(("self_attn", "linear_attn", "attn", "attention", "mixer"), "attention"),
    **dict.fromkeys(("mlp", "feed_forward", "block_sparse_moe", "experts"), "feed-forward"),
}
_REST = "norms and other"


def install_clock(model: Any, clock: Clock) -> None:
    for path, module in model.named_modules():
        if found := _LAYER.fullmatch(path):
            layer = int(found[1])
            if found[2] in _SECTIONS:
                _time(module, clock, (layer, _REST), (layer, _SECTIONS[found[2]]))
            elif found[2] is None:
                _time(
                    module, clock, (layer, _REST) if layer else (None, "embedding"), (layer, _REST)
                )
    _time(model, clock, None, (None, "output"))


def _time(
    module: Any, clock: Clock, before: tuple[int | None, str] | None, own: tuple[int | None, str]
) -> None:
    plain: Callable[..., Any] = type(module).__call__

    def call(self: Any, *inputs: Any, **options: Any) -> Any:
        if not clock.is_running:
            return plain(self, *inputs, **options)
        if before:
            mx.eval(inputs[:1])
            clock.charge(*before)
        output = plain(self, *inputs, **options)
        # The logits of a prompt's chunk are never computed.
        if before or output.shape[1] == 1:
            mx.eval(output)
        clock.charge(*own)
        return output

    module.__class__ = type(type(module).__name__, (type(module),), {"__call__": call})
