"""The client's side: sends parcels, submits jobs on them, and makes up for lost workers."""

import logging
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from typing import Any, Concatenate, Self

from ...encryption import keyring
from ...encryption.keys import Key
from ...engine.client import Engine
from ...engine.pool import Arguments, Result
from ...errors import ArgumentError, ClusterError, Error
from ...store import Store
from . import parcels

try:
    import distributed
except ImportError:
    raise Error("a scheduler needs Dask: pip install 'backwalk[all]'") from None

from .parcels import parcel_length
from .worker import run_job, unwrap, wrap

CONNECT_SECONDS = 10
# A nanny restarts its worker within this time.
SECONDS_WITHOUT_WORKERS = 30
_MOST_ATTEMPTS = 5
_POLL_SECONDS = 0.5


def _connect(address: str) -> Any:
    if not isinstance(address, str) or not re.search(r":[0-9]+/?\s*$", address):
        raise ArgumentError("a scheduler's address is such as tcp://127.0.0.1:8786")
    # We raise one error for whatever ends the work, so Dask need not log it too.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        return distributed.Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"{address!r} is not a scheduler's address: {error}") from None
    except OSError:
        raise ClusterError(f"no Dask scheduler answers at {address}") from None


class ClusterPool:
    """Dask cannot make a lost parcel again, so a job that loses one is submitted anew."""

    def __init__(self, store: Store, address: str) -> None:
        parcels.check_versions(store)
        self._store = store
        self._address = address
        self._closed = False
        self._client = _connect(address)
        try:
            self.jobs = self._wait_for_workers(CONNECT_SECONDS)
            self._check_versions()
        except BaseException:
            self._client.close()
            raise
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

    def _check_connection(self) -> None:
        if self._closed:
            raise CancelledError
        if self._client.status != "running":
            raise ClusterError(f"the scheduler at {self._address} has gone")

    def _wait_for_workers(self, seconds: float) -> int:
        """Returns how many threads they have."""
        deadline = time.monotonic() + seconds
        while True:
            self._check_connection()
            with suppress(OSError):
                if threads := sum(self._client.nthreads().values()):
                    return int(threads)
            if time.monotonic() > deadline:
                raise ClusterError(f"the scheduler at {self._address} has no workers")
            time.sleep(_POLL_SECONDS)

    def _check_versions(self) -> None:
        ours = metadata.version("backwalk")
        found = self._client.run(metadata.version, "backwalk", on_error="return")
        try:
            found["the scheduler"] = self._client.run_on_scheduler(metadata.version, "backwalk")
        except ImportError as error:
            found["the scheduler"] = error
        for who, version in found.items():
            # Any other failure means that a worker died, and jobs survive that.
            if isinstance(version, str | ImportError) and version != ours:
                has = f"Backwalk {version}" if isinstance(version, str) else "no Backwalk"
                raise ClusterError(f"{who} has {has}, and needs Backwalk {ours} as here")

    def _parcel_with(self, intervals: range) -> Any:
        every = self._store.intervals
        first, stop = intervals.start - every.start, intervals.stop - every.start
        whole = every[first - first % self.batch_size : stop + -stop % self.batch_size]
        with self._sending:
            self._check_connection()
            parcel = self._parcels.pop(whole, None)
            if parcel is None or parcel.status != "finished":
                packed = parcels.pack(self._store, whole, self._key)
                parcel = self._client.scatter(packed, hash=False, timeout=SECONDS_WITHOUT_WORKERS)
            self._parcels[whole] = parcel
            if len(self._parcels) > 2 * self.jobs:
                self._parcels.popitem(last=False)
            return parcel

    def _attempt(self, intervals: range, call: bytes) -> Any:
        parcel = self._parcel_with(intervals)
        task = self._client.submit(run_job, parcel, call, self._key, pure=False)
        while not task.done():
            with suppress(TimeoutError):
                task.exception(_POLL_SECONDS)
                break
            self._wait_for_workers(SECONDS_WITHOUT_WORKERS)
        return unwrap(task.result(), self._key) if self._key else task.result()

    def _run_with_retries(self, intervals: range, call: bytes) -> Any:
        for _ in range(_MOST_ATTEMPTS):
            try:
                return self._attempt(intervals, call)
            except Error:
                raise
            except Exception as error:  # Dask has many names for a loss
                cause = f"{type(error).__name__}: {error}"
                time.sleep(_POLL_SECONDS)
                self._wait_for_workers(SECONDS_WITHOUT_WORKERS)
        raise ClusterError(
            f"interval {intervals.start} failed {_MOST_ATTEMPTS} times, last with {cause}"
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
        self._closed = True
        self._executor.shutdown(cancel_futures=True)
        self._parcels.clear()
        if self._key:
            keyring.release(self._key)
        self._client.close()
