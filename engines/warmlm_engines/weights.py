"""Where a model's or an adapter's tensors lie, as the server found them in the files' headers.

Like the protocol that carries it, this uses the standard library alone. A *module* is a matrix that
an adapter can change. It has transformers' name, without whatever wraps the text model:
`layers.3.mlp.up_proj`. One that has no such name here keeps its GGUF name.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

AdapterFormat = Literal["peft", "mlx", "gguf"]
FollowerKind = Literal["dflash", "eagle3", "assistant", "mtp"]

# A key of a projector whose GGUF file has another header, such as its model's.
EMBEDDED = "warmlm.embedded"

_GGUF_NAMES = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.shared_expert.gate_proj": "ffn_gate_shexp",
    "mlp.shared_expert.up_proj": "ffn_up_shexp",
    "mlp.shared_expert.down_proj": "ffn_down_shexp",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.out_proj": "ssm_out",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
}
_MODULE_NAMES = {theirs: ours for ours, theirs in _GGUF_NAMES.items()}
_GGUF_ARCHITECTURES = {
    "mistral": "llama",
    "qwen3_moe": "qwen3moe",
    "idefics3": "llama",
    "smolvlm": "llama",
    "qwen3_5": "qwen35",
    "qwen3_5_moe": "qwen35moe",
    "qwen3_next": "qwen3next",
    "glm4_moe": "glm4moe",
    "glm4_moe_lite": "deepseek2",
}
_FOLLOWER_TITLES = {
    "dflash": "a DFlash drafter",
    "eagle3": "an EAGLE-3 drafter",
    "assistant": "a Gemma 4 assistant",
    "mtp": "a prediction head",
}
_FOLLOWER_FAMILIES = {"dflash": "qwen3", "eagle3": "llama"}
_DFLASH_OPTIONS = {"mask_token_id", "target_layer_ids", "block_size", "causal"}
_WRAPPERS = re.compile(r"^(?:(?:base_model|model|language_model|text_model|bert)\.)+")
_LAYER = re.compile(r"(?:layers|blk)\.(\d+)\.(.+)")
# The parts of a checkpoint that reading and writing text never uses.
_PICTURES = re.compile(r"(?:\w*(?:vision|visual|multi_modal)\w*|connector)\.")
_UNUSED = re.compile(r"(?:\w*audio\w*|mtp)\.")


@dataclass(frozen=True, slots=True)
class Stored:
    """A tensor in a file. Its shape has the rows first, and its type is such as BF16 or Q4_K."""

    file: Path
    offset: int
    size: int
    type: str
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Weights:
    """A GGUF file with its metadata, or a checkpoint's folder with its config.json."""

    path: Path
    metadata: Mapping[str, Any]
    tensors: Mapping[str, Stored]

    @property
    def is_gguf(self) -> bool:
        return "general.architecture" in self.metadata

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture") or self.metadata.get("model_type", ""))

    @property
    def shape(self) -> Mapping[str, Any]:
        """The text model's own keys."""
        if self.is_gguf:
            return {k.removeprefix(f"{self.architecture}."): v for k, v in self.metadata.items()}
        return {**self.metadata, **(self.metadata.get("text_config") or {})}


@dataclass(frozen=True, slots=True)
class Delta:
    """What an adapter adds to one module's matrix: `multiplier` times B times A."""

    module: str
    a: Stored
    b: Stored
    multiplier: float


@dataclass(frozen=True, slots=True)
class Adapter:
    """A is rank by inputs and B outputs by rank, except that mlx-lm stores both transposed."""

    # Differs whenever the files do.
    key: str
    format: AdapterFormat
    deltas: tuple[Delta, ...]
    # Whether it has further deltas for a vision tower, which no engine applies.
    changes_vision: bool = False


@dataclass(frozen=True, slots=True)
class Follower:
    """A drafter that was trained to read a model's hidden states, as it fits that model."""

    weights: Weights
    kind: FollowerKind
    # The model's sizes.
    model_layers: int
    model_width: int
    vocabulary: int
    # The layers whose inputs it reads, side by side; `model_layers` stands for the last's output.
    # With none, it reads the last hidden state, after the norm.
    layers: tuple[int, ...]
    # Its own KV, in 16 bits.
    kv_bytes_per_token: int
    # DFlash: its longest draft, the token that stands for one still unknown, whether a block's
    # tokens see only those before them (if that is stated), and the factor for the embeddings
    # that it borrows.
    longest: int | None = None
    mask_token: int = -1
    is_causal: bool | None = None
    embedding_scale: float = 1.0

    @property
    def title(self) -> str:
        return _FOLLOWER_TITLES[self.kind]

    @property
    def windows(self) -> list[int | None]:
        """Each layer's in a checkpoint of DFlash, if any has one."""
        config = self.weights.shape
        window = config.get("sliding_window") if config.get("use_sliding_window") else None
        kinds = config.get("layer_types") or ()
        each = [window if kind == "sliding_attention" else None for kind in kinds]
        return each if any(each) else []

    @property
    def unknown_option(self) -> str | None:
        """Of a checkpoint of DFlash or EAGLE-3. Passed over, it would spoil every draft."""
        if self.weights.is_gguf or self.kind not in _FOLLOWER_FAMILIES:
            return None
        config = self.weights.shape
        unknown = sorted((config.get("dflash_config") or {}).keys() - _DFLASH_OPTIONS)
        unknown += [k for k in ("input_embedding_scale", "partial_rotary_factor") if k in config]
        unknown += [] if config.get("rope_is_neox_style", True) else ["interleaved rotation"]
        if config.get("model_type") != _FOLLOWER_FAMILIES[self.kind]:
            unknown.append(f"the model type {config.get('model_type')!r}")
        return next(iter(unknown), None)

    def has(self, module: str) -> bool:
        return f"{module}.weight" in map(module_name, self.weights.tensors)


def module_name(path: str) -> str:
    """The module that PEFT, mlx-lm, a checkpoint or a GGUF file means, given without `.weight`."""
    layer, part = split_module(path)
    if path.startswith("blk.") and part in _MODULE_NAMES:
        return f"layers.{layer}.{_MODULE_NAMES[part]}"
    return "lm_head" if path == "output" else _WRAPPERS.sub("", path)


def gguf_name(module: str) -> str:
    layer, part = split_module(module)
    if part in _GGUF_NAMES:
        return f"blk.{layer}.{_GGUF_NAMES[part]}.weight"
    return "output.weight" if module == "lm_head" else f"{module}.weight"


def gguf_architecture(weights: Weights) -> str:
    name = weights.architecture.removesuffix("_text")
    return _GGUF_ARCHITECTURES.get(name, name)


def split_module(module: str) -> tuple[int | None, str]:
    """Its layer, if it is in one, and the rest of its name."""
    match = _LAYER.fullmatch(module)
    return (int(match[1]), match[2]) if match else (None, module)


def serves_text(path: str) -> bool:
    return not (serves_pictures(path) or _UNUSED.match(module_name(path)))


def serves_pictures(path: str) -> bool:
    return bool(_PICTURES.match(module_name(path)))


def is_expert(tensor: str) -> bool:
    """In a GGUF file, where a layer's experts are one tensor."""
    return "exps." in tensor


def commonest_type(tensors: Mapping[str, Stored]) -> str:
    counts = Counter(tensor.type for tensor in tensors.values() if len(tensor.shape) > 1)
    return max(counts, key=counts.__getitem__, default="")


def conversion_stem(path: Path) -> str:
    """How the names of a model's conversions begin. A hub snapshot goes by its repository."""
    in_hub_cache = path.parent.name == "snapshots"
    name = path.parents[1].name.removeprefix("models--") if in_hub_cache else path.name
    return name.removesuffix(".gguf")
