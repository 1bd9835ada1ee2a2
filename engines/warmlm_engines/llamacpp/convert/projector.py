"""The vision part of a checkpoint, or of a model's own file, as the GGUF file that mtmd reads."""

from pathlib import Path
from typing import Any

import gguf
from gguf import GGMLQuantizationType as Type

from warmlm_engines.llamacpp.convert.tensors import Tensor, write_tensors
from warmlm_engines.llamacpp.convert.tower import tower_tensors
from warmlm_engines.llamacpp.convertible import CannotConvert
from warmlm_engines.llamacpp.vision.smolvlm import describe
from warmlm_engines.weights import EMBEDDED, Weights


def write_projector(projector: Weights, path: Path) -> None:
    """It is not quantised, and F16 is what every device multiplies fast."""
    if projector.is_gguf:
        header = {k: v for k, v in projector.metadata.items() if k != EMBEDDED}
        del header["general.architecture"]
        _write(path, header, list(tower_tensors(projector)))
        return
    header = describe(projector)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, header["clip.vision.block_count"])
    tensors = []
    for source, stored in projector.tensors.items():
        if not (name := names.get_name(source, try_suffixes=(".weight", ".bias"))):
            raise CannotConvert(f"the tensor {source}")
        is_wide = len(stored.shape) == 1 or ".embeddings." in source
        tensors.append(Tensor(name, stored, Type.F32 if is_wide else Type.F16))
    _write(path, header, tensors)


def _write(path: Path, header: dict[str, Any], tensors: list[Tensor]) -> None:
    writer = gguf.GGUFWriter(path, "clip")
    for key, value in header.items():
        # A count is unsigned, which the library would not guess.
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)
    write_tensors(writer, tensors, {})
