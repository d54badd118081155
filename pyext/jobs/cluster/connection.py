"""A connection to a Dask scheduler, which makes up for lost workers."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib import metadata
from typing import Any, TypeVar

from ...errors import ArgumentError, ClusterError, Error

try:
    import distributed
except ImportError:
    raise Error("a scheduler needs Dask: pip install 'backwalk[all]'") from None

_Result = TypeVar("_Result")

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


class Connection:
    """`threads` is how many the workers had at first."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._closed = False
        self.client = _connect(address)
        try:
            self.threads = self._wait_for_workers(CONNECT_SECONDS)
            self._check_versions()
        except BaseException:
            self.client.close()
            raise

    def check(self) -> None:
        if self._closed:
            raise CancelledError
        if self.client.status != "running":
            raise ClusterError(f"the scheduler at {self._address} has gone")

    def _wait_for_workers(self, seconds: float) -> int:
        """Returns how many threads they have."""
        deadline = time.monotonic() + seconds
        while True:
            self.check()
            with suppress(OSError):
                if threads := sum(self.client.nthreads().values()):
                    return int(threads)
            if time.monotonic() > deadline:
                raise ClusterError(f"the scheduler at {self._address} has no workers")
            time.sleep(_POLL_SECONDS)

    def _check_versions(self) -> None:
        ours = metadata.version("backwalk")
        found = self.client.run(metadata.version, "backwalk", on_error="return")
        try:
            found["the scheduler"] = self.client.run_on_scheduler(metadata.version, "backwalk")
        except ImportError as error:
            found["the scheduler"] = error
        for who, version in found.items():
            # Any other failure means that a worker died, and jobs survive that.
            if isinstance(version, str | ImportError) and version != ours:
                has = f"Backwalk {version}" if isinstance(version, str) else "no Backwalk"
                raise ClusterError(f"{who} has {has}, and needs Backwalk {ours} as here")

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        task = self.client.submit(function, *arguments, pure=False)
        while not task.done():
            with suppress(TimeoutError):
                task.exception(_POLL_SECONDS)
                break
            self._wait_for_workers(SECONDS_WITHOUT_WORKERS)
        return task.result()

    def with_retries(self, what: str, attempt: Callable[[], _Result]) -> _Result:
        for _ in range(_MOST_ATTEMPTS):
            try:
                return attempt()
            except Error:
                raise
            except Exception as error:  # Dask has many names for a loss
                cause = f"{type(error).__name__}: {error}"
                time.sleep(_POLL_SECONDS)
                self._wait_for_workers(SECONDS_WITHOUT_WORKERS)
        raise ClusterError(f"{what} failed {_MOST_ATTEMPTS} times, last with {cause}")

    def cancel(self) -> None:
        """Ends the calls that other threads wait for."""
        self._closed = True

    def close(self) -> None:
        self.cancel()
        self.client.close()
