"""What a request asks for, beside its prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from warmlm.chat.conversation import GivenGrammar, Schema
from warmlm.inference.model import OpenModel
from warmlm.pictures.reader import PictureReader
from warmlm_engines.protocol import Generation


@dataclass(frozen=True, slots=True)
class AdapterChoice:
    name: str
    scale: float = 1.0


@dataclass(frozen=True, slots=True)
class RequestOptions:
    generation: Generation = field(default_factory=Generation)
    # The fields of `Sampling` that the request sets. The rest are the model's own.
    sampling: Mapping[str, Any] = field(default_factory=dict)
    shows_reasoning: bool = True
    # None is the model's default, and an empty list the plain base.
    adapters: Sequence[AdapterChoice] | None = None
    # The seconds for which the model then stays loaded when idle; less than 0 is for ever.
    keep_alive: float | None = None
    picture_reader: PictureReader = field(default_factory=PictureReader, compare=False)
    # Fields of `Sampling` that the request's API assumes, if the model's presets are silent too.
    assumed: Mapping[str, Any] = field(default_factory=dict)
    # What a raw completion must be. A conversation has its own form.
    answer: Schema | GivenGrammar | None = None

    def resolve(self, model: OpenModel, advised: Mapping[str, Any]) -> Generation:
        """`advised` is the family's preset, for whatever the model's own files leave unsaid."""
        card, asked = model.card, self.generation
        advised = {key: value for key, value in advised.items() if key not in card.stated_sampling}
        chosen = {**self.assumed, **advised, **card.presets.sampling, **self.sampling}
        sampling = replace(card.sampling, **chosen)
        model.check_tokens(asked.stop_tokens, "stop_token_ids")
        model.check_tokens((token for token, _ in sampling.logit_bias), "logit_bias")
        cap = card.presets.max_tokens if asked.max_tokens is None else asked.max_tokens
        return replace(
            asked, max_tokens=cap, sampling=sampling, stop=asked.stop or card.presets.stop
        )
