"""A llama.cpp context that pools each sequence into a vector, or scores it."""

import ctypes
import logging
from collections.abc import Sequence

import llama_cpp
import numpy as np

from warmlm_engines.encoder_layout import DENSE
from warmlm_engines.encoding import Item
from warmlm_engines.llamacpp.context import context_params
from warmlm_engines.llamacpp.library import Library
from warmlm_engines.protocol import LoadError, MemoryUse, ModelSpec
from warmlm_engines.sampling import Floats
from warmlm_engines.tensor_data import read_rows
from warmlm_engines.weights import Weights, module_name

_POOLING = {
    "mean": llama_cpp.LLAMA_POOLING_TYPE_MEAN,
    "cls": llama_cpp.LLAMA_POOLING_TYPE_CLS,
    "last": llama_cpp.LLAMA_POOLING_TYPE_LAST,
    "rank": llama_cpp.LLAMA_POOLING_TYPE_RANK,
}
# The tables of words and of segments, in a GGUF file and in a checkpoint.
_TABLES = (
    ("token_embd.weight", "token_types.weight"),
    ("embeddings.word_embeddings.weight", "embeddings.token_type_embeddings.weight"),
)
_HEAD = {"cls.weight", "cls.output.weight"}
# llama.cpp ends these rerankers with a softmax, whose first value is the probability of "yes".
_GIVE_PROBABILITIES = ("qwen3", "qwen3vl")

_log = logging.getLogger(__name__)


class LlamaCppEncoder:
    def __init__(self, library: Library, model: llama_cpp.llama_model_p, spec: ModelSpec) -> None:
        self._library, self._placement = library, spec.placement
        self._ranks = spec.recipe.pooling == "rank"
        self._gives_logits = self._ranks and spec.weights.architecture not in _GIVE_PROBABILITIES
        self._width = 1 if self._ranks else llama_cpp.llama_model_n_embd_out(model)
        self._segments = _segment_tables(spec.weights) if self._ranks else None
        self._dense = _dense_layers(spec.weights)
        _warn_of_lost_layers(spec.weights)

        params = context_params(spec)
        # Attention that looks both ways needs all of an input in one pass. llama.cpp's trial pass
        # aborts unless the sequences can share it evenly.
        size = spec.kv_tokens + -spec.kv_tokens % spec.slots
        params.n_ctx = params.n_batch = params.n_ubatch = size
        params.embeddings = True
        params.pooling_type = _POOLING[spec.recipe.pooling or ""]
        context = llama_cpp.llama_init_from_model(model, params)
        if context is None:
            raise LoadError(
                f"llama.cpp cannot make room for {size} tokens ({library.last_errors()}); "
                "lower context"
            )
        self._context = context
        row = self._segments[0].shape[1] if self._segments else 0
        self._batch = llama_cpp.llama_batch_init(size, row, 1)

    def encode(self, items: Sequence[Item]) -> Floats:
        self._fill(items)
        if memory := llama_cpp.llama_get_memory(self._context):
            llama_cpp.llama_memory_clear(memory, False)
        if code := llama_cpp.llama_decode(self._context, self._batch):
            raise RuntimeError(
                f"llama.cpp could not encode ({code}): {self._library.last_errors()}"
            )
        pooled = (llama_cpp.llama_get_embeddings_seq(self._context, n) for n in range(len(items)))
        rows = np.array([values[: self._width] for values in pooled], np.float32)
        for weight, bias, activation in self._dense:
            rows = rows @ weight.T + bias
            rows = np.tanh(rows) if activation == "tanh" else rows
        return np.exp(-np.logaddexp(0, -rows)) if self._gives_logits else rows

    def memory_use(self) -> MemoryUse | None:
        return self._library.memory_use(self._placement)

    def _fill(self, items: Sequence[Item]) -> None:
        batch, place = self._batch, 0
        positions, counts, slots, wanted = batch.pos, batch.n_seq_id, batch.seq_id, batch.logits
        for slot, item in enumerate(items):
            for position in range(len(item.tokens)):
                positions[place], counts[place], wanted[place] = position, 1, True
                slots[place][0] = slot
                place += 1
        batch.n_tokens = place
        tokens = np.concatenate([item.tokens for item in items], dtype=np.int32)
        if self._segments is None:
            ctypes.memmove(batch.token, tokens.ctypes.data, tokens.nbytes)
            return
        words, shift = self._segments
        rows = words[tokens]
        rows[np.concatenate([np.arange(len(i.tokens)) >= i.second for i in items])] += shift
        ctypes.memmove(batch.embd, rows.ctypes.data, rows.nbytes)


def _dense_layers(weights: Weights) -> list[tuple[Floats, Floats | float, str]]:
    """A checkpoint's. llama.cpp has a place for them in few architectures, and no activations."""
    return [
        (
            read_rows(weights.tensors[f"dense.{n}.weight"]),
            read_rows(bias).ravel() if (bias := weights.tensors.get(f"dense.{n}.bias")) else 0.0,
            activation,
        )
        for n, activation in enumerate(weights.metadata.get(DENSE, ()))
    ]


def _warn_of_lost_layers(weights: Weights) -> None:
    """llama.cpp's converter leaves these out."""
    tensors, lost = weights.tensors, None
    if weights.architecture == "gemma-embedding" and "dense_2.weight" not in tensors:
        lost = "dense layers, so its vectors are"
    elif weights.architecture == "bert" and {"cls.output.weight"} == tensors.keys() & _HEAD:
        lost = "pooler, so its scores are"
    if lost:
        advice = "serve the checkpoint, or a build that is whole"
        _log.warning("%s lacks the model's %s not the original's; %s", weights.path, lost, advice)


def _segment_tables(weights: Weights) -> tuple[Floats, Floats] | None:
    """The words' embeddings, and what sets the second segment apart, if the model has two.

    llama.cpp puts every token in BERT's first segment, which changes a cross-encoder's ranking. So
    such a model is fed embeddings, to which the difference has been added.
    """
    tensors = {module_name(name): tensor for name, tensor in weights.tensors.items()}
    for words, segments in _TABLES:
        if segments in tensors and tensors[segments].shape[:-1] == (2,):
            first, second = read_rows(tensors[segments])
            return read_rows(tensors[words]), second - first
    return None
