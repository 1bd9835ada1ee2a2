"""What the worker asks of this engine: its device, a tokenizer, and a loaded model."""

import sys
from importlib.util import find_spec

from warmlm_engines.backend import Backend
from warmlm_engines.clock import Clock
from warmlm_engines.encoding import Encoder, Frame
from warmlm_engines.lora.factors import read_factors
from warmlm_engines.protocol import Device, ExportModel, LoadError, ModelSpec
from warmlm_engines.tokenizer import Tokenizer
from warmlm_engines.tokenizer.huggingface import JsonTokenizer
from warmlm_engines.weights import Adapter


class MlxEngine:
    """Importing mlx-lm takes seconds, so it waits until the tokenizer is in use."""

    def __init__(self) -> None:
        if find_spec("mlx_lm") is None:
            raise LoadError(
                "MLX is not installed. It comes with warmlm on Apple Silicon; "
                "on Linux, install warmlm with its extra: pip install '.[mlx]'"
            )
        # mlx-lm imports transformers, which would import PyTorch if it found it: seconds, and
        # 150 MB. None here makes a package count as absent.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]

    def device(self, name: str) -> Device:
        from warmlm_engines.mlx.device import describe

        return describe(name)

    def tokenizer(self, spec: ModelSpec) -> Tokenizer:
        return JsonTokenizer(spec.weights.path)

    def load(self, spec: ModelSpec) -> Backend:
        from warmlm_engines.mlx.backend import MlxBackend
        from warmlm_engines.mlx.loading import configure, load_weights

        configure(spec)
        return MlxBackend(load_weights(spec.recipe, spec.expert_bytes)[0], spec)

    def load_timed(self, spec: ModelSpec, clock: Clock) -> tuple[Backend, Backend]:
        from warmlm_engines.mlx.backend import MlxBackend
        from warmlm_engines.mlx.loading import configure, load_weights
        from warmlm_engines.mlx.timing import install_clock

        configure(spec)
        install_clock(model := load_weights(spec.recipe, spec.expert_bytes)[0], clock)
        return (backend := MlxBackend(model, spec)), backend

    def frame(self, spec: ModelSpec, tokenizer: Tokenizer) -> Frame:
        assert isinstance(tokenizer, JsonTokenizer)
        return tokenizer.frame(pair=spec.recipe.pooling == "rank")

    def load_encoder(self, spec: ModelSpec) -> Encoder:
        from warmlm_engines.mlx.encoders.encoder import MlxEncoder
        from warmlm_engines.mlx.loading import configure

        configure(spec)
        return MlxEncoder(spec.recipe)

    def read_adapter(self, spec: ModelSpec, adapter: Adapter) -> object:
        return read_factors(adapter)

    def export(self, order: ExportModel) -> None:
        if order.recipe.pooling:
            raise LoadError("an encoder is not converted for MLX, which serves it as it is")
        from warmlm_engines.mlx.loading import export

        export(order)
