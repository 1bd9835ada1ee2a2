"""Which requests may run: each job's first in order of arrival, then each one's second."""

from collections.abc import Iterable
from itertools import chain, islice, zip_longest

from warmlm_engines.request import Request


class JobQueue:
    """A job with many choices uses only the places that no other job wants."""

    def __init__(self, parallel: int) -> None:
        self._parallel = parallel
        self._jobs: dict[int, list[Request]] = {}
        self.admitted: list[Request] = []

    def add(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self._jobs.setdefault(request.job, []).append(request)
        self._share_out()

    def cancel(self, job: int) -> None:
        self._jobs.pop(job, None)
        self._share_out()

    def finish(self, request: Request) -> None:
        """If other jobs are waiting, the rest of this one waits behind them."""
        (rest := self._jobs[request.job]).remove(request)
        if not rest or len(self._jobs) > self._parallel:
            del self._jobs[request.job]
        if rest:
            self._jobs[request.job] = rest
        self._share_out()

    def rank(self, request: Request) -> int:
        """How many of its job's come before it."""
        return self._jobs[request.job].index(request)

    def _share_out(self) -> None:
        in_turn = chain.from_iterable(zip_longest(*islice(self._jobs.values(), self._parallel)))
        self.admitted = list(islice(filter(None, in_turn), self._parallel))
