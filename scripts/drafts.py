"""What a drafter gains: greedy replies with none, with an adaptive depth and with fixed ones.

python scripts/drafts.py MODEL DRAFT TOKENS DEPTH,DEPTH... [FLAGS FOR SERVE]
"""

import sys
from collections import Counter, defaultdict
from contextlib import ExitStack
from typing import Any

import httpx2
from serving import serving

PROMPTS = [
    "Write a Python function that merges two sorted lists.",
    "Explain why the sky is blue.",
    "Write a short story about a lighthouse.",
    "List the steps to bake bread.",
    "Write an SQL query that finds each customer's latest order.",
    "What are the differences between a virus and a bacterium?",
    "Write an email that asks a colleague to move a meeting.",
    "Give me some advice on learning the piano.",
]


def ask(url: str, prompt: str, tokens: int) -> Any:
    messages = [{"role": "user", "content": prompt}]
    body = {"messages": messages, "temperature": 0, "max_tokens": tokens}
    return httpx2.post(
        f"{url}/v1/chat/completions", json=body, timeout=None, trust_env=False
    ).json()


def main(model: str, draft: str, tokens: int, depths: list[str], flags: list[str]) -> None:
    ways = {"no drafts": ["--draft-tokens=0"], "adaptive": [f"--draft={draft}"]}
    ways |= {f"depth {n}": [f"--draft={draft}", f"--draft-tokens={n}"] for n in depths}
    totals, texts = defaultdict[str, Counter[str]](Counter), dict[str, str]()
    with ExitStack() as stack:
        urls = {
            way: stack.enter_context(serving(model, "--context=1024", *own, *flags)).url
            for way, own in ways.items()
        }
        for url in urls.values():
            ask(url, "Describe a city by the sea.", min(tokens, 32))
        for prompt in PROMPTS:
            for way, url in urls.items():
                reply = ask(url, prompt, tokens)
                text, timings = reply["choices"][0]["message"]["content"], reply["timings"]
                made = reply["usage"]["completion_tokens"] - 1
                seconds = made / timings["decode_tokens_per_second"]
                same = text == texts.setdefault(prompt, text)
                totals[way].update(timings | {"made": made, "seconds": seconds, "same": same})
    for way, total in totals.items():
        print(
            f"{way}: {total['made'] / total['seconds']:.1f} tokens/s, "
            f"{total['made'] / (total['made'] - total['accepted_tokens']):.2f} tokens a pass, "
            f"{total['accepted_tokens']} of {total['drafted_tokens']} drafted tokens accepted, "
            f"{total['same']:d} of {len(PROMPTS)} replies the same"
        )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4].split(","), sys.argv[5:])
