"""Does what a recorder has left to its first reader: the timing pass, and a killed one's tail.

The tail is the log after the last checkpoint. A replay of it makes the checkpoint at its end, and
it is an interval like any other from then on.
"""

import sqlite3
from contextlib import closing
from itertools import islice

from ..engine.client import Engine
from ..errors import DamageError, DivergenceError
from ..store import Store, waypoints, writing_beside_readers
from ..store.sqlite.connection import move_wal_in, note_end, run_script, transaction
from ..store.sqlite.waiting import notify
from ..store.tables import versions
from ..store.tables.checksums import RECORDED
from ..text.progress import progress_bar
from . import timing

_PAGES_IN_A_COMMIT = 16384
# More of them take over two seconds to replay.
_MOST_SILENT_PARTS = 8


def _tail_intervals(store: Store) -> int:
    if store.live or store.untimed or not store.has_table("tail"):
        return 0
    found = store.rows(
        "SELECT DISTINCT interval FROM tail WHERE interval >= ?", store.intervals.stop
    )
    return len(found) * ((store.intervals.stop,) in found)


def _adopt_interval(store: Store, db: sqlite3.Connection) -> None:
    interval = store.intervals.stop
    with closing(Engine(store.path)) as engine:
        elapsed_ns, timed = engine.replay_tail(store.waypoint_steps)
        *state, pages = engine.cut_checkpoint()
        listed, rest = [], iter(pages)
        while some := list(islice(rest, _PAGES_IN_A_COMMIT)):
            with transaction(db):
                listed += versions.add_contents(db, some)
            move_wal_in(store.path)
    with transaction(db):
        # Another reader may have been faster.
        if not db.execute("DELETE FROM tail WHERE interval = ?", (interval,)).rowcount:
            return
        versions.check_all(lambda query: db.execute(query).fetchall())
        db.execute("DELETE FROM page_versions WHERE checkpoint > ?", (interval,))
        versions.add_unsealed(db, interval + 1, listed)
        versions.reseal(db)
        db.execute(
            "INSERT INTO checkpoints VALUES (?, NULL, ?, 0, ?, ?, ?, ?)",
            (interval + 1, elapsed_ns, *state, versions.pack_list(listed)),
        )
        for part in timing.parts_of(interval, timed):
            run_script(db, part)
        note_end(db)


def _adopt_tail(store: Store) -> None:
    if store.rows("SELECT 1 FROM tail LIMIT 1 OFFSET ?", _MOST_SILENT_PARTS):
        notify(f"the recorder of {store.name} was cut off; replaying its last moments, once")
    store.make_writable()
    with (
        writing_beside_readers(store.path) as db,
        progress_bar("Replaying the last moments", _tail_intervals(store)) as advance,
    ):
        if store.fact("accel") == "kvm":
            waypoints.add_tables(db)
        RECORDED.track_changes(db)
        while _tail_intervals(store):
            try:
                _adopt_interval(store, db)
            finally:
                store.read_checkpoints()
            advance(1)


def catch_up(store: Store, jobs: int | None = None) -> None:
    """Make all that is in the file part of the recording."""
    timing.time_the_rest(store, jobs)
    if _tail_intervals(store):
        try:
            _adopt_tail(store)
        except (DamageError, DivergenceError) as failure:
            store.fault = f"the log after its last checkpoint cannot be replayed: {failure.detail}"
