"""Makes a hunt's runs on a Dask cluster. Each worker keeps booted engines between runs."""

import os
import pickle
import threading
from contextlib import suppress
from pathlib import Path

from ..errors import ClusterError
from ..jobs.cluster.connection import Connection
from .guest import Guest
from .hunter import Hunters
from .runs import Order, Outcome

# A worker ends the engines of a hunt that has been silent for this long, as its client has died.
_IDLE_SECONDS = 120

# On a worker.
_hunts: dict[Guest, Hunters] = {}
_timers: dict[Guest, threading.Timer] = {}
_busy: dict[Guest, int] = {}
_lock = threading.Lock()


def _release(packed_guest: bytes) -> None:
    guest = pickle.loads(packed_guest)
    with _lock:
        if timer := _timers.pop(guest, None):
            timer.cancel()
        hunters = _hunts.pop(guest, None)
    if hunters:
        hunters.close()


def _run_on_worker(packed_guest: bytes, packed_order: bytes) -> Outcome:
    """The arguments are opaque to Dask, which would look for tasks and keys among them."""
    guest = pickle.loads(packed_guest)
    if not Path(guest.folder).is_dir():
        raise ClusterError(f"a worker has no folder {guest.folder}; it needs the guest's files")
    with _lock:
        hunters = _hunts.setdefault(guest, Hunters(guest, Path(os.devnull)))
        _busy[guest] = _busy.get(guest, 0) + 1
        if timer := _timers.pop(guest, None):
            timer.cancel()
    try:
        return hunters.run(pickle.loads(packed_order))
    finally:
        with _lock:
            _busy[guest] -= 1
            if not _busy[guest]:
                del _busy[guest]
                _timers[guest] = timer = threading.Timer(_IDLE_SECONDS, _release, [packed_guest])
                timer.daemon = True
                timer.start()


class DaskHunters:
    def __init__(self, guest: Guest, address: str) -> None:
        self._guest = pickle.dumps(guest)
        self._connection = Connection(address)
        self.jobs = self._connection.threads

    def run(self, order: Order) -> Outcome:
        def attempt() -> Outcome:
            outcome: Outcome = self._connection.call(
                _run_on_worker, self._guest, pickle.dumps(order)
            )
            return outcome

        return self._connection.with_retries("a run", attempt)

    def close(self) -> None:
        with suppress(OSError):
            self._connection.client.run(_release, self._guest, on_error="ignore")
        self._connection.close()
