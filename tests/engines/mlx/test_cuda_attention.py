"""The shapes in which CUDA attends give the same results, on any device."""

import mlx.core as mx
import pytest
from mlx_lm.models.base import create_causal_mask

from warmlm_engines.mlx import cuda_attention
from warmlm_engines.mlx.attention import RowAttention


@pytest.mark.parametrize("kind", ["causal", "window", None])
def test_padding_changes_no_result_and_leaves_few_shapes(kind, monkeypatch):
    for name, value in {"_FEW_QUERIES": 4, "_FEW_KEYS": 8, "_BLOCK": 16}.items():
        monkeypatch.setattr(cuda_attention, name, value)
    plain, shapes = mx.fast.scaled_dot_product_attention, set()
    plain = plain.fused if isinstance(plain, RowAttention) else plain

    def noting(queries, keys, *others, **options):
        shapes.add((queries.shape[2], keys.shape[2]))
        return plain(queries, keys, *others, **options)

    for count, cells in [(2, 17), (3, 32), (4, 20), (5, 19), (16, 32), (16, 17), (18, 18)]:
        if kind or count <= 4:
            sizes = [(1, 4, count, 8), (1, 2, cells, 8), (1, 2, cells, 8)]
            parts = [mx.random.normal(size).astype(mx.float16) for size in sizes]
            mask = create_causal_mask(count, cells - count, 6) if kind == "window" else kind
            options = {"mask": mask, "scale": 0.5, "sinks": mx.arange(4, dtype=mx.float16)}
            made = cuda_attention.attend_on_cuda(noting, *parts, **options)
            assert mx.allclose(made, plain(*parts, **options), atol=0.01)
    assert shapes == {(4, 32), *([(16, 32), (32, 32)] if kind else [])}
