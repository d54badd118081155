"""Replays the intervals in which the guest may have drawn, several at once."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

from ...engine.client import Engine
from ...engine.pool import EnginePool, Job
from ...store import Store
from ...text.progress import progress_bar

Result = TypeVar("Result")


def over_intervals(
    store: Store, pool: EnginePool, job: Callable[[Engine, int], Result]
) -> Iterator[Result]:
    """In the order of time. The engine itself passes over those that leave the screen alone."""
    intervals = iter(store.intervals)
    running: deque[Job[Result]] = deque()
    with progress_bar("Watching the screen", len(store.intervals)) as advance:
        while True:
            running += [
                pool.submit(job, one) for one in islice(intervals, 4 * pool.jobs - len(running))
            ]
            if not running:
                return
            yield running.popleft().result()
            advance(1)
