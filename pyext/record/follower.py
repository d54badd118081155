"""Gives the events of a recording made under KVM their times.

Each interval is timed by itself, in parallel, and counts from its own start. The results are
committed in order, so the timed part of a file is always a whole, shorter recording.
"""

import sqlite3
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path

from ..engine.client import Engine, Request
from ..engine.pool import EnginePool
from ..errors import DamageError, Error
from ..progress import progress_bar
from ..store import Store, writing, writing_beside_readers
from ..store.connection import note_end

_HEADER = struct.Struct("<7q")
_CONSOLE_ROW = struct.Struct("<2q")
_SIGHTING = struct.Struct("<3q")
_POLL_SECONDS = 0.2
_LOWEST_PRIORITY = 19


def follow_interval(engine: Engine, interval: int) -> bytes:
    return engine.ask(Request.FOLLOW, interval)


def _commit(db: sqlite3.Connection, interval: int, reply: bytes) -> None:
    steps, events, patched, diverged, console_rows, sightings, summary = _HEADER.unpack_from(reply)
    sightings_at = _HEADER.size + console_rows * _CONSOLE_ROW.size
    summary_at = sightings_at + sightings * _SIGHTING.size
    log_at = summary_at + summary
    db.execute("BEGIN IMMEDIATE")
    [(start,)] = db.execute("SELECT time FROM checkpoints WHERE id = ?", (interval,))
    # Another process may be following too, with the same results.
    claim = "UPDATE checkpoints SET time = ? WHERE id = ? AND time IS NULL"
    if db.execute(claim, (start + steps, interval + 1)).rowcount:
        db.execute(
            "INSERT INTO event_chunks VALUES (?, 0, ?, ?)", (interval, events, reply[log_at:])
        )
        if summary:
            db.execute("INSERT INTO summaries VALUES (?, ?)", (interval, reply[summary_at:log_at]))
        db.executemany(
            f"INSERT INTO console VALUES ({start} + ?, ?)",
            _CONSOLE_ROW.iter_unpack(reply[_HEADER.size : sightings_at]),
        )
        db.executemany(
            f"INSERT INTO root_sightings VALUES ({interval}, ?, ?, ?)",
            _SIGHTING.iter_unpack(reply[sightings_at:summary_at]),
        )
        db.executemany(
            "UPDATE facts SET value = value + ? WHERE name = ?",
            [(patched, "patched_bytes"), (diverged, "diverged_intervals")],
        )
    db.commit()


def _time_intervals(
    db: sqlite3.Connection,
    pool: EnginePool,
    advance: Callable[[int], None] = lambda _amount: None,
    stop: threading.Event | None = None,
) -> None:
    """Time the intervals that the file has now."""
    untimed = db.execute("SELECT id - 1 FROM checkpoints WHERE time IS NULL ORDER BY id")
    waiting = deque(interval for (interval,) in untimed)
    running: deque[tuple[int, Future[bytes]]] = deque()
    while (waiting or running) and not (stop and stop.is_set()):
        while waiting and len(running) < 4 * pool.jobs:
            running.append((waiting[0], pool.submit(follow_interval, waiting.popleft())))
        interval, future = running[0]
        if wait([future], _POLL_SECONDS).done:
            _commit(db, interval, future.result())
            running.popleft()
            advance(1)


def catch_up(store: Store, jobs: int | None = None) -> None:
    """Time whatever is not timed yet. Past a damaged interval, nothing can have a time."""
    if store.untimed:
        store.make_writable()
    if not store.untimed:
        return
    with (
        writing_beside_readers(store.path) as db,
        EnginePool(store.path, jobs) as pool,
        progress_bar("Timing events", store.untimed) as advance,
    ):
        try:
            _time_intervals(db, pool, advance)
        except DamageError as damage:
            store.fault = f"an interval cannot be timed, since {damage.detail}"
        else:
            note_end(db)
    store.read_checkpoints()


@contextmanager
def following(path: Path) -> Iterator[None]:
    """Time intervals as the recorder writes them, on processor time that nobody else wants."""
    stop = threading.Event()

    def follow() -> None:
        while not path.exists():
            if stop.wait(_POLL_SECONDS):
                return
        # The next open meets the same failure, and reports it.
        with suppress(Error), writing(path) as db, EnginePool(path, None, _LOWEST_PRIORITY) as pool:
            db.execute("PRAGMA synchronous = NORMAL")
            while not stop.wait(_POLL_SECONDS):
                _time_intervals(db, pool, stop=stop)

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
