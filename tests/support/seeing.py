"""A backend with its projector, under a scheduler, for prompts of text and Pillow's images."""

from dataclasses import replace

import numpy as np
from PIL import ImageOps

from tests.support.driving import Driver
from tests.support.loading import engine, offload_for, spec
from tests.support.tiny_vlms import as_picture
from warmlm.store.card import read_card
from warmlm_engines.protocol import Generation, Job, Sampling, Span
from warmlm_engines.scheduler import pace
from warmlm_engines.speculative.follower import FollowerDrafter
from warmlm_engines.worker.intake import Intake
from warmlm_engines.worker.sight import Sight

_REPORTED = 5


def seeing_spec(folder, home, picture_tokens=None, step_tokens=24, on="mlx", **options):
    wanted = spec(on, folder, home, **options)
    recipe = replace(wanted.recipe, projector=read_card(folder).projector)
    return replace(wanted, recipe=recipe, picture_tokens=picture_tokens, step_tokens=step_tokens)


class SeeingDriver(Driver):
    def __init__(self, wanted, saves=False, **options):
        own = engine(wanted.engine)
        backend, tokenizer = own.load(wanted), own.tokenizer(wanted)
        offload = offload_for(backend, wanted) if saves else None
        if wanted.draft:
            options.setdefault("drafter", FollowerDrafter(backend))
        super().__init__(backend, tokenizer, offload=offload, **options)
        self.sight = Sight(backend, wanted, tokenizer)
        self._seeing = Intake(tokenizer, wanted.context)
        self._seeing.sight = self.sight
        self._parts = {}
        # transformers would take the marker of a picture in a reply for a picture.
        self._no_markers = tuple((token, -100.0) for token in tokenizer.added.values())

    def tokens(self, parts):
        return self.sight.encode(_prompt(parts))[0]

    def ask(self, parts, max_tokens=4, **options):
        """Returns the job's id."""
        sampling = Sampling(temperature=0, top_logprobs=_REPORTED, logit_bias=self._no_markers)
        generation = Generation(sampling, max_tokens=max_tokens, ignore_eos=True, **options)
        job = Job(len(self.requests), (_prompt(parts),), generation, None)
        verdict, requests = self._seeing.take(job)
        assert requests, verdict
        self.requests.append(requests)
        self.scheduler.add(requests)
        self._parts[job.id] = parts
        return job.id

    def answer(self, parts, *args, **options):
        job = self.ask(parts, *args, **options)
        self.drain()
        return job

    def answer_amid_others(self, parts, monkeypatch):
        """While its picture is encoded, a job comes and gets its tokens. Then another such picture
        is cancelled as it is encoded, and asked for again. Returns the jobs that were answered."""
        monkeypatch.setattr(pace, "_INTERLUDE_SECONDS", 0)
        jobs = [self.ask(parts)]
        self.amid_step.append(lambda: jobs.append(self.ask(["<bos>the lazy dog"], 2)))
        while self.amid_step and not self.scheduler.idle:
            self.step()
        assert self.finish(jobs[1])
        self.drain()
        parts = [part if isinstance(part, str) else ImageOps.flip(part) for part in parts]
        cancelled = self.ask(parts)
        self.amid_step.append(lambda: self.scheduler.cancel(cancelled))
        self.amid_step.append(lambda: jobs.append(self.ask(parts)))
        self.drain()
        assert len(jobs) == 3 and not self.outputs[cancelled, 0]
        return jobs

    def error(self, job, model):
        """How far the likeliest tokens' log-probabilities are from the model's, over the reply."""
        prompt, inputs = model.prepare(self._parts[job])
        tokens = self.requests[job][0].tokens
        assert [model.picture_token if t < 0 else t for t in tokens[: len(prompt)]] == prompt
        reported = [entry for output in self.outputs[job, 0] for entry in output.logprobs]
        ours = np.array([[other.logprob for other in entry.alternatives] for entry in reported])
        assert len(ours) == self.finish(job).completion_tokens
        theirs = model.logprobs(tokens, inputs)[len(prompt) - 1 :][: len(ours)]
        return abs(ours + np.sort(-theirs)[:, :_REPORTED]).max()


def _prompt(parts):
    return tuple(Span(part) if isinstance(part, str) else as_picture(part) for part in parts)
