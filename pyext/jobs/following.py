"""Work that goes on beside a recorder, for as long as that runs."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from ..engine.pool import EnginePool
from ..errors import Error
from ..recorder import completion
from ..store import Store
from ..store.sqlite.files import RawFile

_POLL_SECONDS = 0.1
# A recorder that was started at the same moment makes its file in well under this.
_SECONDS_TO_APPEAR = 3
_LOWEST_PRIORITY = 19


def await_recording(path: Path) -> None:
    """Return once the file is there, or no recorder seems to be making it."""
    deadline, draft = time.monotonic() + _SECONDS_TO_APPEAR, Path(f"{path}-draft")
    while not path.exists() and time.monotonic() < deadline:
        with suppress(Error), closing(RawFile(draft, draft.name)) as file:
            if file.has_recorder():
                deadline = time.monotonic() + _SECONDS_TO_APPEAR
        time.sleep(_POLL_SECONDS)


def spare_pool(path: Path, jobs: int | None = None) -> EnginePool:
    """It leaves the guest a core, and gives way to all else."""
    spare = max(len(os.sched_getaffinity(0)) - 1, 1)
    return EnginePool(path, spare if jobs is None else jobs, _LOWEST_PRIORITY)


def pool_beside(store: Store, jobs: int | None) -> EnginePool:
    return spare_pool(store.path, jobs) if store.live else EnginePool(store.path, jobs)


def rounds(store: Store) -> Iterator[None]:
    """Yield whenever the store has grown, and for the last time when its recorder has ended."""
    while store.live:
        end = store.end
        yield
        store.refresh()
        while store.live and store.end == end:
            time.sleep(_POLL_SECONDS)
            store.refresh()
    completion.catch_up(store)
    yield
