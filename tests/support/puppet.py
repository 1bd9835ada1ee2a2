"""llama.cpp with its picks dictated, for tasks that no small model can do.

Everything else is real: the template, the tokenizer, the grammar, the passes and the prefix cache.
"""

import json
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from warmlm_engines.llamacpp import LlamaCppEngine


class PuppetEngine(LlamaCppEngine):
    """`script.json` in the model's folder has pairs of a pattern and a reply to a prompt with it.

    Each prompt is added to `prompts.jsonl`, with how many of its tokens were not fed again.
    """

    def tokenizer(self, spec):
        self._tokenizer = super().tokenizer(spec)
        return self._tokenizer

    def load(self, spec):
        return _Puppet(super().load(spec), self._tokenizer, spec.weights.path)


class _Puppet:
    def __init__(self, backend, tokenizer, folder):
        self._backend, self._tokenizer, self._folder = backend, tokenizer, folder
        self.traits = replace(backend.traits, state_format=None)
        self._tokens, self._fed = defaultdict(list), defaultdict(int)
        self._sampler = {}

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def copy(self, source, target, length, checkpoint):
        self._tokens[target] = self._tokens[source][:length]
        self._backend.copy(source, target, length, checkpoint)

    def run(self, runs):
        for run in runs:
            self._tokens[run.slot][run.start :] = run.tokens
            self._fed[run.slot] += len(run.tokens)
            if run.sampler:
                self._dictate(run)
        return self._backend.run(runs)

    def _dictate(self, run):
        tokens = self._tokens[run.slot]
        text = b"".join(map(self._tokenizer.piece, tokens)).decode()
        prompt, _, said = text.rpartition("<|im_start|>assistant\n")
        if self._sampler.get(run.slot) is not run.sampler:
            self._sampler[run.slot] = run.sampler
            entry = {"text": prompt, "tokens": tokens, "cached": len(tokens) - self._fed[run.slot]}
            with (self._folder / "prompts.jsonl").open("a") as log:
                print(json.dumps(entry), file=log)
        self._fed[run.slot] = 0

        script = json.loads((self._folder / "script.json").read_text())
        matches = ((re.search(pattern, prompt), reply) for pattern, reply in script)
        reply = next(reply.replace("$0", found[0]) for found, reply in matches if found)
        assert reply.startswith(said), (reply, said)
        rest, allowed = reply.removeprefix(said), run.sampler.allowed
        starts = [
            self._tokenizer.encode(rest[:size])[0] for size in range(min(len(rest), 20), 0, -1)
        ]
        choices = starts or self._tokenizer.ends
        mask = np.zeros(self.traits.vocabulary_size, np.bool_)
        mask[next(token for token in choices if allowed is None or allowed[token])] = True
        run.sampler.restrict(mask)
