"""Shares runs out, and hands their outcomes back in order, so that no result depends on timing."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor

from ..errors import Error
from .runs import Order, Outcome

# Where runs differ in length, more under way keep every core busy.
_UNDER_WAY_FOR_EACH_JOB = 4


class Crew:
    """`run` makes one run, and is called from `jobs` threads at once."""

    def __init__(self, run: Callable[[Order], Outcome], jobs: int, timeout: float | None) -> None:
        self.jobs = jobs
        self._run = run
        self._executor = ThreadPoolExecutor(jobs)
        self._deadline = time.monotonic() + (timeout or math.inf)
        self._start: int | None = None

    def _outcome_of(self, future: Future[Outcome]) -> Outcome:
        left = self._deadline - time.monotonic()
        if left <= 0 or not futures.wait([future], None if left == math.inf else left).done:
            raise TimeoutError
        return self._checked(future.result())

    def _checked(self, outcome: Outcome) -> Outcome:
        self._start = self._start or outcome.start
        if outcome.start != self._start:
            raise Error(
                "two boots of this machine ended in different states, so its runs cannot be "
                "repeated. Has one of its files changed, or does a worker have another version?"
            )
        return outcome

    def outcomes(self, orders: Iterable[Order | None]) -> Generator[Outcome, None, None]:
        """None in place of an order waits for one more outcome. Raises TimeoutError."""
        under_way: deque[Future[Outcome]] = deque()
        try:
            for order in orders:
                if order:
                    under_way.append(self._executor.submit(self._run, order))
                if not order or len(under_way) >= _UNDER_WAY_FOR_EACH_JOB * self.jobs:
                    yield self._outcome_of(under_way.popleft())
            while under_way:
                yield self._outcome_of(under_way.popleft())
        finally:
            for future in under_way:
                future.cancel()

    def finish(self) -> None:
        """Waits for the runs that have begun, so that their engines are free."""
        self._executor.shutdown(cancel_futures=True)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
