"""An attention layer's cache, with the positions or the mask that a picture or a draft needs."""

from typing import Any

import mlx.core as mx


class _View:
    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)


class Lagging(_View):
    """Models take a cache's length for the next position, which under M-RoPE is `lag` less."""

    def __init__(self, cache: Any, lag: int) -> None:
        super().__init__(cache)
        self._lag = lag

    @property
    def offset(self) -> int:
        return int(self._cache.offset) - self._lag


class Bidirectional(_View):
    """The tokens of a pass also see those after them. A window still ends what they see before."""

    def __init__(self, cache: Any, *, in_full_layers: bool) -> None:
        super().__init__(cache)
        self._in_full_layers = in_full_layers

    def make_mask(self, count: int, return_array: bool, window_size: int | None) -> Any:
        if count == 1 or not (window_size or self._in_full_layers):
            return self._cache.make_mask(count, return_array=return_array, window_size=window_size)
        if window_size is None:
            return None
        earlier = min(window_size - 1, self._cache.offset)
        return mx.arange(-earlier, count) > mx.arange(count)[:, None] - window_size


class BlockView(_View):
    """A follower's, whose tokens of one pass may all see each other, within a window if any."""

    def __init__(self, cache: Any, window: int | None, *, is_causal: bool) -> None:
        super().__init__(cache)
        self.inner, self._window, self._is_causal = cache, window, is_causal

    def make_mask(self, count: int) -> Any:
        if self._window is None:
            return "causal" if self._is_causal else None
        earlier = min(self._window - 1, self._cache.offset)
        behind = mx.arange(count)[:, None] - mx.arange(-earlier, count)
        return (behind < self._window) & (behind >= (0 if self._is_causal else -count))

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> list[mx.array]:
        start = max(0, self._cache.offset + 1 - self._window) if self._window else 0
        return [part[:, :, start:] for part in self._cache.update_and_fetch(keys, values)]
