"""The client's side: sends parcels, and submits jobs on them."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Concatenate, Self

from ...encryption import keyring
from ...encryption.keys import Key
from ...engine.client import Engine
from ...engine.pool import Arguments, Result
from ...store import Store
from . import parcels
from .connection import SECONDS_WITHOUT_WORKERS, Connection
from .parcels import parcel_length
from .worker import run_job, unwrap, wrap


class ClusterPool:
    """Dask cannot make a lost parcel again, so a job that loses one is submitted anew."""

    def __init__(self, store: Store, address: str) -> None:
        parcels.check_versions(store)
        self._store = store
        self._connection = Connection(address)
        self.jobs = self._connection.threads
        # The workers get a key that opens only these parcels, and never the recording's own.
        self._key = Key.invented() if store.key else None
        if self._key:
            keyring.hold(self._key)
        self.batch_size = parcel_length(len(store.intervals), self.jobs)
        # The most recently used come last. Dask drops a parcel when nothing here refers to it.
        self._parcels: OrderedDict[range, Any] = OrderedDict()
        self._sending = threading.Lock()
        # Each thread waits for one job. Twice as many hide the round trips.
        self._executor = ThreadPoolExecutor(2 * self.jobs)

    def _parcel_with(self, intervals: range) -> Any:
        every = self._store.intervals
        first, stop = intervals.start - every.start, intervals.stop - every.start
        whole = every[first - first % self.batch_size : stop + -stop % self.batch_size]
        with self._sending:
            self._connection.check()
            parcel = self._parcels.pop(whole, None)
            if parcel is None or parcel.status != "finished":
                packed = parcels.pack(self._store, whole, self._key)
                parcel = self._connection.client.scatter(
                    packed, hash=False, timeout=SECONDS_WITHOUT_WORKERS
                )
            self._parcels[whole] = parcel
            if len(self._parcels) > 2 * self.jobs:
                self._parcels.popitem(last=False)
            return parcel

    def _attempt(self, intervals: range, call: bytes) -> Any:
        parcel = self._parcel_with(intervals)
        result = self._connection.call(run_job, parcel, call, self._key)
        return unwrap(result, self._key) if self._key else result

    def _run_with_retries(self, intervals: range, call: bytes) -> Any:
        return self._connection.with_retries(
            f"interval {intervals.start}", lambda: self._attempt(intervals, call)
        )

    def submit_on(
        self,
        intervals: range,
        job: Callable[Concatenate[Engine, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        return self._executor.submit(
            self._run_with_retries, intervals, wrap((job, args, kwargs), self._key)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._connection.cancel()
        self._executor.shutdown(cancel_futures=True)
        self._parcels.clear()
        if self._key:
            keyring.release(self._key)
        self._connection.close()
