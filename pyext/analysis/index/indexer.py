"""Makes sure that a recording has its index, by building it now or in the background."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ...engine.pool import EnginePool
from ...engine.threads import Latch, start_thread
from ...errors import ArgumentError, Error
from ...jobs import following
from ...jobs.scheduling import open_pool
from ...store import Store
from ...store.copying import trim
from ...text.progress import no_progress_bar, progress_bar
from . import building, location

# The debugger goes first, but a question that waits for the index is not starved.
_NICENESS = 10
_POLL_SECONDS = 0.05


class Indexer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._background: tuple[Latch, EnginePool] | None = None
        self._percent = 0.0
        self._copy: Store | None = None
        self._with_copy = ExitStack()

    def start(self) -> None:
        """Begin in the background, unless there is no need or the recorder still runs."""
        if self._background or self._store.live or location.is_current(self._store):
            return
        pool = EnginePool(self._store.path, None, _NICENESS)

        def build() -> None:
            # The first question then builds it, meets the same failure, and reports it.
            with (
                suppress(Error, CancelledError),
                closing(Store(self._store.path)) as store,
                pool,
            ):
                building.build(store, pool, self._note_progress)

        self._background = start_thread(build), pool

    @contextmanager
    def _note_progress(self, _description: str, total: int) -> Iterator[Callable[[int], None]]:
        def advance(amount: int) -> None:
            self._percent += 50 * amount / total

        yield advance

    def finish(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        """Return once the recording has a sound index, in the file itself if that can be."""
        self._refuse_if_dropping()
        self._await_background()
        location.forget_if_damaged(self._store)
        self._build(jobs, scheduler)

    def _await_background(self) -> None:
        if self._background and not self._background[0].is_set:
            with progress_bar("Indexing", 100) as advance:
                shown = 0
                while not self._background[0].is_set:
                    advance(gained := int(self._percent) - shown)
                    shown += gained
                    self._background[0].wait(_POLL_SECONDS)

    def _build(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        if not location.is_ready(self._store):
            with open_pool(self._store, jobs, scheduler) as pool:
                building.build(self._store, pool, progress_bar)

    def follow(self, jobs: int | None) -> Iterator[int]:
        """Index beside the recorder until it ends, and yield each time that the index reaches."""
        self._refuse_if_dropping()
        with following.pool_beside(self._store, jobs) as pool:
            for _ in following.rounds(self._store):
                building.build(self._store, pool, no_progress_bar)
                yield self._store.end

    def _refuse_if_dropping(self) -> None:
        if self._store.is_dropping:
            raise ArgumentError(
                f"{self._store.name} can hold no index while its flight recorder runs; "
                "a question indexes a copy of what it keeps then"
            )

    def indexed(self, until: int) -> Store:
        """The store in which to ask about the times before one."""
        if not self._store.is_dropping:
            self._await_background()
            if not location.is_ready(self._store, until if self._store.live else None):
                self._build()
            return self._store
        # The flight recorder would drop the oldest intervals before the indexer was through them.
        if not self._copy or self._copy.end < until:
            self._with_copy.close()
            self._copy = None
            path = Path(self._with_copy.enter_context(tempfile.TemporaryDirectory()), "copy.db")
            trim.copy_intervals(self._store, path, None, self._store.end)
            copy = self._with_copy.enter_context(closing(Store(path)))
            with EnginePool(copy.path) as pool:
                building.build(copy, pool, progress_bar)
            self._copy = copy
        return self._copy

    def close(self) -> None:
        self._with_copy.close()
        if self._background:
            ended, pool = self._background
            pool.close()
            ended.wait()
