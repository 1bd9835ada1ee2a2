"""A scheduler stepped by hand."""

from collections import defaultdict

from warmlm_engines.protocol import Generation, Job, Sampling, Span
from warmlm_engines.scheduler.scheduler import Scheduler
from warmlm_engines.worker.intake import Intake


class Driver:
    def __init__(
        self,
        backend,
        tokenizer,
        parallel=4,
        checkpoint_bytes=2**30,
        boundary="|",
        draft_tokens=0,
        offload=None,
        drafter=None,
    ):
        self.backend = backend
        self.scheduler = Scheduler(
            backend, parallel, checkpoint_bytes, draft_tokens, offload, drafter, self._exchange
        )
        self.requests = []
        # What happens in the next interludes.
        self.amid_step = []
        self.outputs = defaultdict(list)
        self._intake = Intake(tokenizer, backend.traits.kv_tokens)
        self._boundary = boundary

    def add(self, text, max_tokens=8, sampling=Sampling(temperature=0), **options):  # noqa: B008
        """Returns the job's id."""
        generation = Generation(sampling, max_tokens=max_tokens, **{"ignore_eos": True} | options)
        job = Job(len(self.requests), ((Span(text),),), generation, self._boundary)
        _, requests = self._intake.take(job)
        assert requests
        self.requests.append(requests)
        self.scheduler.add(requests)
        return job.id

    def step(self, count=1):
        for _ in range(count):
            self._keep(self.scheduler.step())

    def _exchange(self, outputs):
        self._keep(outputs)
        if self.amid_step:
            self.amid_step.pop(0)()

    def _keep(self, outputs):
        for output in outputs:
            self.outputs[output.job, output.choice].append(output)

    def drain(self):
        for _ in range(20_000):
            if self.scheduler.idle:
                return
            self.step()
        raise AssertionError("the scheduler makes no progress")

    def run(self, text, *args, **options):
        job = self.add(text, *args, **options)
        self.drain()
        return job

    def text(self, job, choice=0):
        return "".join(output.text for output in self.outputs[job, choice])

    def finish(self, job, choice=0):
        return self.outputs[job, choice][-1].finish
