"""llama-server's samplers and vLLM's bans, which Ollama's `options` take too."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from warmlm import limits
from warmlm.api.wire.base import Many, Wire
from warmlm.errors import InvalidRequest
from warmlm.store.card import WHOLE_CONTEXT

Share = Annotated[float, Field(ge=0, le=1)]
# So many of the last tokens, or with -1 all of them.
Window = Annotated[
    int,
    Field(ge=-1),
    AfterValidator(lambda size: WHOLE_CONTEXT if size < 0 else min(size, WHOLE_CONTEXT)),
]
_Word = Annotated[str, Field(max_length=limits.WORD_CHARACTERS)]

_XTC = {"xtc_probability", "xtc_threshold"}
_DRY = {"dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n"}


class SamplerFields(Wire):
    typical_p: float = Field(1, ge=0)
    top_n_sigma: float = Field(0, le=1000)
    xtc_probability: Share = 0
    xtc_threshold: Share | None = None
    dry_multiplier: float = Field(0, ge=0, le=100)
    dry_base: float | None = Field(None, le=100)
    dry_allowed_length: int | None = Field(None, ge=0, le=limits.DRY_ALLOWED_LENGTH)
    dry_penalty_last_n: Window | None = None
    dry_sequence_breakers: Many[_Word] | None = Field(None, max_length=limits.DRY_BREAKERS)

    min_tokens: int = Field(0, ge=0, lt=2**31)
    stop_token_ids: Many[Annotated[int, Field(ge=0)]] = Field([], max_length=limits.STOP_TOKENS)
    bad_words: Many[_Word] = Field([], max_length=limits.BAD_WORDS)
    skip_special_tokens: bool | None = None

    def samplers(self) -> dict[str, Any]:
        """The fields of `Sampling` for those that are on."""
        own: dict[str, Any] = {"typical_p": self.typical_p} if self.typical_p < 1 else {}
        if self.top_n_sigma > 0:
            own["top_n_sigma"] = self.top_n_sigma
        if self.xtc_probability:
            own |= self.model_dump(include=_XTC, exclude_none=True)
        if self.dry_multiplier:
            own |= self.model_dump(include=_DRY, exclude_none=True)
            if self.dry_sequence_breakers is not None:
                own["dry_sequence_breakers"] = tuple(self.dry_sequence_breakers)
            # llama-server reads that as its default.
            if own.get("dry_base", 1) < 1:
                del own["dry_base"]
        return own

    def bans(self, max_tokens: int | None) -> dict[str, Any]:
        """Fields of `Generation`."""
        if max_tokens is not None and self.min_tokens > max_tokens:
            raise InvalidRequest(f"min_tokens is above the cap of {max_tokens}.", "min_tokens")
        return {
            "min_tokens": self.min_tokens,
            "stop_tokens": frozenset(self.stop_token_ids),
            "bad_words": tuple(filter(None, self.bad_words)),
            "skip_special": self.skip_special_tokens,
        }
