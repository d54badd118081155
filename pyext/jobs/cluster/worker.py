"""What runs on a Dask worker."""

import pickle
from typing import Any

from distributed import get_worker

from ...errors import EngineError
from .parcels import run_on


def run_job(parcel: bytes, call: bytes) -> Any:
    """The call is opaque to Dask, which would look for tasks and keys among its arguments."""
    job, args, kwargs = pickle.loads(call)
    worker = get_worker()
    try:
        return run_on(parcel, worker.local_directory, lambda engine: job(engine, *args, **kwargs))
    except OSError as error:
        raise EngineError(f"worker {worker.address} cannot keep its intervals: {error}") from None
