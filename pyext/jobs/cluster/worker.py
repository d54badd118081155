"""What runs on a Dask worker."""

import pickle
from typing import Any

from distributed import get_worker

from ...encryption import keyring
from ...encryption.keys import Key
from ...errors import ClusterError, EngineError
from .parcels import run_on


def wrap(value: object, key: Key | None) -> bytes:
    """Dask would look for tasks among a call's arguments, may log them, and may store a result."""
    return key.seal(b"job", pickle.dumps(value)) if key else pickle.dumps(value)


def unwrap(wrapped: bytes, key: Key | None) -> Any:
    if not (pickled := key.unseal(b"job", wrapped) if key else wrapped):
        raise ClusterError("a job or its result was altered on its way")
    return pickle.loads(pickled)


def run_job(parcel: bytes, call: bytes, key: Key | None) -> Any:
    job, args, kwargs = unwrap(call, key)
    worker = get_worker()
    try:
        with keyring.holding(key):
            result = run_on(
                parcel, worker.local_directory, lambda engine: job(engine, *args, **kwargs)
            )
        return wrap(result, key) if key else result
    except OSError as error:
        raise EngineError(f"worker {worker.address} cannot keep its intervals: {error}") from None
