"""Indexes a recording within the program that is recording it."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ...engine.threads import Latch, start_thread
from ...errors import Error
from ...jobs.following import spare_pool
from ...store import Store
from ...text.progress import no_progress_bar
from . import building

# Each round ends with a commit, which costs more than a few intervals' rows do.
_SECONDS_BETWEEN_ROUNDS = 0.5


@contextmanager
def indexing(path: Path) -> Iterator[None]:
    """The index grows in the cache meanwhile. The next indexer goes on from there."""
    stop, pool = Latch(), spare_pool(path)

    def keep_up() -> None:
        # The next indexer meets the same failure, and reports it.
        with suppress(Error, CancelledError), closing(Store(path)) as store:
            while store.live and not store.is_dropping:
                building.build(store, pool, no_progress_bar)
                if stop.wait(_SECONDS_BETWEEN_ROUNDS):
                    return
                store.refresh()

    ended = start_thread(keep_up)
    try:
        yield
    finally:
        stop.set()
        pool.close()
        ended.wait()
