"""The codecs of a model's layers, for its `kv_cache` setting."""

import hashlib
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models.cache import ArraysCache, make_prompt_cache

from warmlm_engines.mlx.batch import has_known_caches
from warmlm_engines.mlx.packing import Affine, Codec, Plain
from warmlm_engines.mlx.row import Codecs, Row
from warmlm_engines.mlx.turbo import Turbo
from warmlm_engines.protocol import KvType, ModelSpec, Unsupported
from warmlm_engines.tokenizer import SAMPLE_TEXT
from warmlm_engines.tokenizer.huggingface import JsonTokenizer

_AFFINE_BITS = {"q8": 8, "q4": 4}
_TURBO_BITS = {"turbo2.5": 2, "turbo3.5": 3}


def choose_codecs(model: Any, spec: ModelSpec) -> Codecs:
    format, row = spec.kv_format, Row(make_prompt_cache(model))
    if format.is_plain:
        return {}
    if not has_known_caches(row):
        raise Unsupported("this architecture keeps a cache of its own, which cannot be quantised")
    if not _TURBO_BITS.keys().isdisjoint({format.keys, format.values}):
        sample = JsonTokenizer(spec.weights.path).encode(SAMPLE_TEXT)
        model(mx.array([sample]), cache=row.caches)

    def codec(kind: KvType, leaf: Any, part: int) -> Codec:
        if kind in _TURBO_BITS:
            # The first token is a sink for attention, and unlike the others.
            seen = leaf.keys_and_values()[part][0, :, 1:]
            return Turbo(_TURBO_BITS[kind], np.array(seen.astype(mx.float32)))
        return Affine(_AFFINE_BITS[kind], format.group_size) if kind in _AFFINE_BITS else Plain()

    return {
        place: (codec(format.keys, leaf, 0), codec(format.values, leaf, 1))
        for place, leaf in enumerate(row.leaves)
        if type(leaf) is not ArraysCache
    }


def fingerprint(codecs: Codecs) -> str:
    """On another device the sample may round differently, which changes what the codes mean."""
    fitted = [codec for pair in codecs.values() for codec in pair if isinstance(codec, Turbo)]
    data = b"".join(codec.mean.tobytes() + codec.order.tobytes() for codec in fitted)
    return hashlib.sha256(data).hexdigest()[:16] if fitted else ""
