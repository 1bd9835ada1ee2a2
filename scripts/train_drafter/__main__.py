"""Train a small EAGLE-3 drafter for a chat model, on conversations that the model has with itself.

python scripts/train_drafter HuggingFaceTB/SmolLM2-135M-Instruct drafter --seconds 300

It needs PyTorch and transformers, and a GPU to be of use. The folder is in SpecForge's layout.
The model must attend to its whole context, and end each turn with its end-of-text token.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from eagle3 import Eagle3
from safetensors.torch import save_file
from self_chat import Conversations, converse
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

# The drafter is trained on its own states this many tokens deep. Each counts less than the last.
DEPTH, DECAY = 4, 0.8
# A draft is one token, so the model's likeliest matters more than its tail.
SHARPNESS = 1.5
LEARNING_RATE = 3e-3
WRITING_SHARE = 0.4
BATCHES_PER_READING = 8


def read(model: PreTrainedModel, tokens: Tensor, layers: list[int]) -> tuple[Tensor, Tensor]:
    """The inputs of those layers side by side, and the state from which logits are made."""
    output = model.model(tokens, output_hidden_states=True, use_cache=False)
    return torch.cat([output.hidden_states[n] for n in layers], -1), output.last_hidden_state


def batches(
    model: PreTrainedModel, text: Conversations, layers: list[int], size: int
) -> Iterator[tuple[Tensor, ...]]:
    while True:
        order = torch.randperm(len(text.tokens), device=model.device)
        for rows in order.split(size * BATCHES_PER_READING):
            whole = (tokens := text.tokens[rows]), text.in_reply[rows], *read(model, tokens, layers)
            yield from zip(*(part.split(size) for part in whole), strict=True)


def train(
    model: PreTrainedModel, drafter: Eagle3, text: Conversations, size: int, seconds: float
) -> None:
    embed, head = model.get_input_embeddings(), model.lm_head.weight[drafter.drafted]
    inner = [p for name, p in drafter.named_parameters() if p.ndim == 2 and "lm_head" not in name]
    others = [p for p in drafter.parameters() if not any(p is q for q in inner)]
    optimizers = [
        torch.optim.Muon(inner, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.95), weight_decay=0),
    ]
    started = time.monotonic()
    for step, (tokens, in_reply, states, last) in enumerate(
        batches(model, text, drafter.layers, size)
    ):
        if (progress := (time.monotonic() - started) / seconds) >= 1:
            return
        wanted = (SHARPNESS * (last @ head.T)).softmax(-1)
        losses, agreement = [], []
        with torch.autocast(model.device.type, torch.bfloat16):
            for ahead, logits in enumerate(drafter(states, embed(tokens), DEPTH), 1):
                # What follows the token that it was given, if that is part of a reply.
                goal = wanted[:, ahead : ahead + logits.shape[1]]
                counts = in_reply[:, ahead + 1 : ahead + 1 + logits.shape[1]]
                each = cross_entropy(logits.flatten(0, 1), goal.flatten(0, 1), reduction="none")
                losses.append(DECAY**ahead * (each * counts.flatten()).mean())
                if step % 200 == 0:
                    agreement.append((logits.argmax(-1) == goal.argmax(-1))[counts].float().mean())
        torch.stack(losses).sum().backward()
        torch.nn.utils.clip_grad_norm_(drafter.parameters(), 1)
        for optimizer in optimizers:
            rate = LEARNING_RATE * min(1, (step + 1) / 50, (1 - progress) / 0.7)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        if agreement:
            shares = ", ".join(f"{share:.0%}" for share in agreement)
            print(f"step {step}, {progress:.0%} done: agrees by depth {shares}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=300, help="for writing and training")
    parser.add_argument("--length", type=int, default=448, help="of a conversation, in tokens")
    parser.add_argument("--conversations", type=int, default=4096, help="written at once")
    parser.add_argument("--batch", type=int, default=32, help="conversations in a training step")
    parser.add_argument("--vocabulary", type=int, default=12288, help="tokens that it can draft")
    options = parser.parse_args()

    torch.manual_seed(0)
    # It would compile a kernel for each new length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    model = model.to(device).requires_grad_(False)
    text = converse(
        model,
        AutoTokenizer.from_pretrained(options.model),
        (options.conversations, options.length),
        WRITING_SHARE * options.seconds,
    )
    uses = text.tokens[text.in_reply].bincount(minlength=model.config.vocab_size)
    drafted = uses.topk(options.vocabulary).indices.sort().values
    print(f"{uses.sum()} tokens of replies, {uses[drafted].sum() / uses.sum():.1%} draftable")

    drafter = Eagle3(model.config, drafted).to(device)
    drafter.start_from(model, read(model, text.tokens[: options.batch], drafter.layers)[0])
    train(model, drafter, text, options.batch, (1 - WRITING_SHARE) * options.seconds)
    options.folder.mkdir(parents=True, exist_ok=True)
    save_file(drafter.published(), options.folder / "model.safetensors")
    (options.folder / "config.json").write_text(json.dumps(drafter.config, indent=2))


if __name__ == "__main__":
    main()
