"""The timing pass, which gives the events of a recording made under KVM their times.

Each interval is timed by itself, in parallel, and counts from its own start. The results are
committed in order, so the timed part of a file is always a whole, shorter recording. While the
recorder runs, it commits them itself.
"""

import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

from ..engine.client import Engine
from ..engine.messages import TimedInterval
from ..engine.pool import EnginePool, Job
from ..engine.threads import Latch, start_thread
from ..errors import DamageError, DroppedError, Error
from ..store import Store, waypoints, writing_beside_readers
from ..store.sqlite.connection import NOTE_END, move_wal_in, run_script, transaction
from ..store.sqlite.inbox import Inbox
from ..store.tables.checksums import RECORDED
from ..text.progress import progress_bar

_POLL_SECONDS = 0.2
_LOWEST_PRIORITY = 19
# The WAL is moved into the file after this much SQL. Each commit counts for some more.
_BYTES_PER_MOVE = 1 << 24
_BYTES_PER_COMMIT = 1 << 16
# While the recorder runs a script, its own checkpoints wait. So a script ends after this much.
_LONG_SCRIPT = 1 << 22
_CONTENTS_PER_STATEMENT = 256


def _literals(blobs: list[bytes]) -> str:
    return ", ".join(f"x'{blob.hex()}'" for blob in blobs)


def parts_of(interval: int, timed: TimedInterval) -> Iterator[str]:
    """SQL that stores the results. Each part may be committed by itself, and only the last shows.

    They do nothing if the interval has its time: another timing pass has stored the same.
    """
    steps, events, patched, diverged, console, roots, summary, log, states, contents = timed
    start = f"(SELECT time FROM checkpoints WHERE id = {interval})"
    is_due = f"EXISTS (SELECT 1 FROM checkpoints WHERE id = {interval + 1} AND time IS NULL)"

    def insert(table: str, fields: str, rows: Sequence[tuple[int, ...] | str]) -> str:
        values = f"(VALUES {', '.join(map(str, rows))})"
        return f"REPLACE INTO {table} SELECT {fields} FROM {values} WHERE {is_due};" * bool(rows)

    for first in range(0, len(contents), _CONTENTS_PER_STATEMENT):
        some = contents[first : first + _CONTENTS_PER_STATEMENT]
        rows = [f"({interval}, {key}, {_literals(data)})" for key, data in some]
        yield insert("waypoint_contents", "*", rows)
    legs = [
        f"({time}, {time - since}, {_literals(blobs)})"
        for (since, _), (time, blobs) in pairwise([(0, []), *states])
    ]
    yield "".join(
        [
            insert(
                "waypoints",
                f"{start} + column1, column2, {start} + column1 + column2 + {interval}, "
                "column3, column4, column5, column6, column7",
                legs,
            ),
            insert("event_chunks", f"*, x'{log.hex()}'", [(interval, 0, events)]),
            insert(
                "summaries",
                f"column1, x'{summary.hex()}', column2",
                [(interval, interval)] * bool(summary),
            ),
            insert("console", f"{start} + column1, column2", console),
            insert("root_sightings", f"{interval}, *", roots),
            insert("follower_counts", "*", [(interval, patched, diverged)]),
            f"UPDATE facts SET value = value + iif(name = 'patched_bytes', {patched}, {diverged}) "
            f"WHERE name IN ('patched_bytes', 'diverged_intervals') AND {is_due};",
            f"UPDATE checkpoints SET time = {start} + {steps} "
            f"WHERE id = {interval + 1} AND time IS NULL;",
        ]
    )


def _scripts(parts: Iterable[str]) -> Iterator[str]:
    script = ""
    for part in parts:
        if len(script := script + part) >= _LONG_SCRIPT:
            yield script
            script = ""
    if script:
        yield script


def _has_result(future: Job[TimedInterval]) -> bool:
    return future.ended.is_set and not future.exception()


def _time_intervals(
    store: Store,
    pool: EnginePool,
    commit: Callable[[str], object],
    advance: Callable[[int], None] = lambda _amount: None,
    stop: Latch | None = None,
) -> None:
    """Time the intervals that the file has now."""
    untimed = store.rows("SELECT id - 1 FROM checkpoints WHERE time IS NULL ORDER BY id")
    waiting = deque(interval for (interval,) in untimed)
    running: deque[tuple[int, Job[TimedInterval]]] = deque()
    spacing = store.waypoint_steps
    while (waiting or running) and not (stop and stop.is_set):
        while waiting and len(running) < 4 * pool.jobs:
            interval = waiting.popleft()
            running.append((interval, pool.submit(Engine.time_interval, interval, spacing)))
        if running[0][1].ended.wait(_POLL_SECONDS):
            ready = [running.popleft()]
            while running and _has_result(ready[0][1]) and _has_result(running[0][1]):
                ready.append(running.popleft())
            parts = (part for interval, job in ready for part in parts_of(interval, job.result()))
            for script in _scripts(parts):
                commit(script)
            advance(len(ready))


@contextmanager
def _committing(store: Store) -> Iterator[Callable[[str], None]]:
    """Yield a function that commits SQL: through the recorder while it runs, and then directly."""
    db, unmoved = None, 0

    def open_for_writing() -> sqlite3.Connection:
        opened = stack.enter_context(writing_beside_readers(store.path))
        waypoints.add_tables(opened)
        RECORDED.track_changes(opened)
        if not store.intervals:  # nothing is derived yet, so there is no damage to hide
            with transaction(opened):
                RECORDED.recount(opened)
        return opened

    def commit(script: str) -> None:
        nonlocal db, unmoved
        if db or not store.send_to_recorder(script):
            db = db or open_for_writing()
            with transaction(db):
                run_script(db, script)
            if (unmoved := unmoved + len(script) + _BYTES_PER_COMMIT) > _BYTES_PER_MOVE:
                move_wal_in(store.path)
                unmoved = 0

    with ExitStack() as stack:
        if not store.live:
            db = open_for_writing()  # first, since open engines would block the change to WAL mode
        yield commit


def time_the_rest(store: Store, jobs: int | None = None) -> None:
    """Time whatever is not timed yet. Past a damaged interval, nothing can have a time."""
    if store.untimed:
        store.make_writable()
    if not store.untimed:
        return
    with (
        _committing(store) as commit,
        EnginePool(store.path, jobs) as pool,
        progress_bar("Timing events", store.untimed) as advance,
    ):
        try:
            _time_intervals(store, pool, commit, advance)
        except DamageError as damage:
            store.fault = f"an interval cannot be timed, since {damage.detail}"
        except DroppedError:
            pass  # the recorder's own timing pass was faster
        else:
            commit(NOTE_END)
    store.read_checkpoints()


@contextmanager
def beside_recorder(path: Path) -> Iterator[None]:
    """Time intervals as the recorder writes them, on processor time that nobody else wants."""
    stop = Latch()

    def keep_up() -> None:
        # The next open meets the same failure, and reports it.
        with (
            suppress(Error),
            closing(Store(path)) as store,
            EnginePool(store.path, None, _LOWEST_PRIORITY) as pool,
        ):
            send = partial(
                Inbox(path).send, key=store.key, is_live=lambda: not stop.is_set, is_quiet=True
            )
            while not stop.wait(_POLL_SECONDS):
                _time_intervals(store, pool, send, stop=stop)

    ended = start_thread(keep_up)
    try:
        yield
    finally:
        stop.set()
        ended.wait()
