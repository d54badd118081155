"""Where the jobs on a recording's intervals run: on this machine, or on a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Concatenate, Protocol

from ..engine.client import Engine
from ..engine.pool import Arguments, EnginePool, Result
from ..errors import ArgumentError
from ..store import Store

NO_JOBS = "give a number of jobs or a scheduler, not both: a cluster runs one job on each thread"
NO_FOLLOWING = "a cluster cannot follow a recorder: give --follow or --scheduler, not both"


class Pool(Protocol):
    # How many jobs run at once.
    jobs: int
    # Jobs cost least if each covers one batch of this many intervals.
    batch_size: int

    def submit_on(
        self,
        intervals: range,
        job: Callable[Concatenate[Engine, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        """Run a job that replays nothing but these intervals. It may be run more than once."""


def batches(store: Store, intervals: range, size: int) -> Iterator[range]:
    """Cut at multiples of `size` from the recording's start, so that no batch needs two parcels."""
    first = intervals.start - (intervals.start - store.intervals.start) % size
    for at in range(first, intervals.stop, size):
        if batch := range(max(at, intervals.start), min(at + size, intervals.stop)):
            yield batch


def open_pool(
    store: Store, jobs: int | None, scheduler: str | None
) -> AbstractContextManager[Pool]:
    if scheduler is None:
        return EnginePool(store.path, jobs)
    if jobs is not None:
        raise ArgumentError(NO_JOBS)
    if store.is_dropping:
        raise ArgumentError(
            f"a flight recorder is writing {store.name}: trim a copy for the cluster"
        )
    from .cluster.client import ClusterPool  # importing Dask takes a second

    return ClusterPool(store, scheduler)
