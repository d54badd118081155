"""A trace that has been asked for, and the three things to do with it."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, TypeVar

from ...engine.client import Engine
from ...errors import ArgumentError
from ...host.files import written_whole
from ...jobs.scheduling import open_pool
from ...store import Store
from ...text.progress import progress_bar
from . import parquet
from .arrow import pa
from .batches import SCHEMA, batches_of, count_rows
from .query import Piece, Query

_Result = TypeVar("_Result")
# The trace of a long interval can take gigabytes. The rest waits beside the output, with no name.
_MOST_BYTES_OF_WAITING_PIECE = 32 << 20


def _check_output(path: Path) -> None:
    """An earlier trace may go, since it can be made again. A recording or a kernel may not."""
    if path.exists() and not path.is_file():
        raise ArgumentError(f"cannot write {path}: it is not a file")
    if path.exists():
        with path.open("rb") as file:
            if file.read(4) not in (b"PAR1", b""):
                raise ArgumentError(f"{path} exists and is no Parquet file, so it is left alone")


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    try:
        _check_output(path)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from error
    with written_whole(path, replace=True) as output:
        yield output


class Trace:
    """The memory accesses that `Recording.trace` selected. Nothing is replayed until you use it.

    Iterating yields Arrow record batches, oldest first, and keeps none of them in memory. `schema`
    describes the columns. You can also give a trace directly to pyarrow, DuckDB or Polars.
    """

    schema = SCHEMA

    def __init__(self, store: Store, query: Query) -> None:
        self._store = store
        self._query = query

    def pieces(self) -> list[Piece]:
        """List the parts of the recording that must be replayed to make this trace."""
        return self._query.pieces(self._store)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        pieces = self.pieces()
        with closing(Engine(self._store.path)) as engine:
            for piece in pieces:
                yield from batches_of(engine, piece)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """With this, pyarrow, DuckDB and Polars take a trace as it is."""
        reader = pa.RecordBatchReader.from_batches(SCHEMA, iter(self))
        return reader.__arrow_c_stream__(requested_schema)

    def read_all(self) -> pa.Table:
        """Return all rows as one Arrow table in memory. Each row takes 52 bytes."""
        return pa.Table.from_batches(self, SCHEMA)

    def count(self, jobs: int | None = None, scheduler: str | None = None) -> int:
        """Count the rows. This replays too, but is much quicker than `write`."""
        return sum(self._results(count_rows, jobs, scheduler))

    def write(
        self, path: str | os.PathLike[str], jobs: int | None = None, scheduler: str | None = None
    ) -> int:
        """Write a Parquet file, and return how many rows it has."""
        folder = Path(os.path.realpath(path)).parent
        spooled = partial(SpooledTemporaryFile, _MOST_BYTES_OF_WAITING_PIECE, dir=folder)
        job = partial(parquet.encode_piece, new_file=BytesIO if scheduler else spooled)
        pieces = self._results(job, jobs, scheduler)
        with _replacing(Path(path)) as output, closing(pieces):
            return parquet.join(pieces, output)

    def _results(
        self, job: Callable[[Engine, Piece], _Result], jobs: int | None, scheduler: str | None
    ) -> Generator[_Result, None, None]:
        """In order. Only a few wait for their turn, so memory stays flat."""
        waiting = deque(self.pieces())
        running: deque[Future[_Result]] = deque()
        with (
            open_pool(self._store, jobs, scheduler) as pool,
            progress_bar("Tracing", len(waiting)) as advance,
        ):
            while waiting or running:
                while waiting and len(running) < 2 * pool.jobs:
                    interval = self._store.interval_at(waiting[0].span.start)
                    needed = range(interval, interval + 1)
                    running.append(pool.submit_on(needed, job, waiting.popleft()))
                yield running.popleft().result()
                advance(1)
