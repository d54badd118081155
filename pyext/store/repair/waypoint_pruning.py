"""Clears a copy of a recording of the waypoints that it cannot use, and of unused contents."""

from contextlib import closing, suppress
from pathlib import Path

from ...engine.client import Engine
from ...errors import ReplayError
from .. import waypoints
from ..sqlite.connection import run_script, writing

_BEGIN = """
    BEGIN;
    CREATE TEMP TABLE sound (interval INTEGER PRIMARY KEY);
    CREATE TEMP TABLE used (interval, key, PRIMARY KEY (interval, key)) WITHOUT ROWID
"""
_PRUNE = """
    DELETE FROM waypoints WHERE time NOT IN (
        SELECT waypoints.time FROM sound
        CROSS JOIN checkpoints AS first ON first.id = interval
        CROSS JOIN checkpoints AS last ON last.id = interval + 1
        CROSS JOIN waypoints ON waypoints.time > first.time AND waypoints.time < last.time);
    DELETE FROM waypoint_contents AS one WHERE NOT EXISTS (
        SELECT 1 FROM used WHERE (interval, key) = (one.interval, one.key))
"""


def prune(path: Path) -> None:
    """An interval loses all of its waypoints if one of them is damaged."""
    with writing(path) as db:
        if not waypoints.exist(db):
            return
        [(first, last)] = db.execute("SELECT min(id), max(id) FROM checkpoints WHERE time NOT NULL")
        run_script(db, _BEGIN)
        with closing(Engine(path)) as engine:
            for interval in range(first, last):
                with suppress(ReplayError):
                    keys = engine.audit_waypoints(interval)
                    db.executemany(f"INSERT INTO used VALUES ({interval}, ?)", keys)
                    db.execute("INSERT INTO sound VALUES (?)", (interval,))
        run_script(db, _PRUNE)
        db.commit()
