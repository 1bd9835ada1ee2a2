"""A model writes both sides of many conversations, so that no data set is needed."""

import re
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel, PreTrainedTokenizerBase

# In the script of a conversation: the first word of a question, its rest, and a reply.
OPENER, QUESTION, REPLY = -1, -2, -3
# Left to itself, a model asks for much the same thing each time.
OPENERS = (
    "Write Write Write Explain Explain What What How How Why List Describe Give Can Tell Create "
    "Implement Compare Suggest Which Who When Is I Please Find Solve Provide Help"
)
LONGEST_QUESTION = 64
QUESTION_TEMPERATURE, REPLY_TEMPERATURE = 0.9, 0.5


@dataclass(frozen=True)
class Conversations:
    tokens: Tensor
    in_reply: Tensor


class LockstepAttention:
    """All rows are at one position, so the KV cache needs neither masks nor copies."""

    def __init__(self, length: int) -> None:
        self.position, self._length = 0, length
        self._caches: dict[int, Tensor] = {}

    def __call__(
        self, layer: Any, queries: Tensor, keys: Tensor, values: Tensor, _mask: None, **options: Any
    ) -> tuple[Tensor, None]:
        rows, heads, _, size = keys.shape
        if layer.layer_idx not in self._caches:
            self._caches[layer.layer_idx] = keys.new_empty(2, rows, heads, self._length, size)
        cache = self._caches[layer.layer_idx][:, :, :, : self.position + 1]
        cache[0, :, :, -1:], cache[1, :, :, -1:] = keys, values
        grouped = queries.reshape(rows, heads, -1, size)
        attended = scaled_dot_product_attention(grouped, *cache, scale=options.get("scaling"))
        return attended.reshape(rows, 1, -1, size), None

    def release(self) -> None:
        self._caches.clear()


def converse(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    shape: tuple[int, int],
    seconds: float,
) -> Conversations:
    """Batches of `shape`, conversations by tokens, until the time is up."""
    attention, usual = LockstepAttention(shape[1]), model.config._attn_implementation
    AttentionInterface.register("lockstep", attention)
    model.config._attn_implementation = "lockstep"
    written, end = list[tuple[Tensor, Tensor]](), time.monotonic() + seconds
    while not written or time.monotonic() < end:
        written.append(_write(model, tokenizer, attention, shape))
        print(repr(tokenizer.decode(written[-1][0][0])[:500]), flush=True)
    model.config._attn_implementation = usual
    attention.release()
    return Conversations(*map(torch.cat, zip(*written, strict=True)))


def _script(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The template's tokens around the turns. After its end it goes on from `OPENER`."""
    turns = [{"role": role, "content": "\0"} for role in ("user", "assistant", "user")]
    text = tokenizer.apply_chat_template(turns, tokenize=False)
    parts = re.split(f"\0(?:{re.escape(tokenizer.eos_token)})?", text)[:3]
    opening, to_reply, to_question = tokenizer(parts, add_special_tokens=False).input_ids
    return [*opening, OPENER, QUESTION, *to_reply, REPLY, *to_question]


def _write(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    attention: LockstepAttention,
    shape: tuple[int, int],
) -> tuple[Tensor, Tensor]:
    device, end, steps = model.device, tokenizer.eos_token_id, _script(tokenizer)
    words = tokenizer(OPENERS.split(), add_special_tokens=False).input_ids
    openers = torch.tensor([word[0] for word in words], device=device)
    openers = openers[torch.randint(len(openers), shape, device=device)]
    script = torch.tensor(steps, device=device)
    tokens = torch.full(shape, steps[0], device=device)
    in_reply = torch.zeros(shape, dtype=torch.bool, device=device)
    place, waited = torch.ones_like(tokens[:, 0]), torch.zeros_like(tokens[:, 0])
    for position in range(1, shape[1]):
        attention.position, due = position - 1, script[place]
        last = tokens[:, position - 1 : position]
        positions = torch.full((1, 1), position - 1, device=device)
        logits = model(last, position_ids=positions, use_cache=False).logits[:, 0].float()
        logits /= torch.where(due == REPLY, REPLY_TEMPERATURE, QUESTION_TEMPERATURE)[:, None]
        token = (logits - torch.empty_like(logits).exponential_().log_()).argmax(-1)
        token = token.masked_fill((due == QUESTION) & (waited >= LONGEST_QUESTION), end)
        token = torch.where(due == OPENER, openers[:, position], torch.where(due >= 0, due, token))
        tokens[:, position], in_reply[:, position] = token, due == REPLY
        moves_on = (due >= OPENER) | (token == end)
        place, waited = place + moves_on, (waited + 1) * ~moves_on
        place = place.masked_fill(place == len(steps), steps.index(OPENER))
    return tokens, in_reply
