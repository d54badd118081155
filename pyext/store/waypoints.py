"""The tables of db-schema/waypoints.sql, which only a recording made under KVM has."""

import sqlite3

from ..host.installed import SCHEMA
from .sqlite.connection import run_script

TABLES = ("waypoints", "waypoint_contents")
# About what the software recorder runs of Linux between two checkpoints.
USUAL_STEPS = 20_000_000

_COPY = """
    INSERT INTO main.waypoints SELECT * FROM {source}.waypoints
        WHERE time > (SELECT time FROM main.checkpoints WHERE id = {first})
        AND time < (SELECT time FROM main.checkpoints WHERE id = {last});
    INSERT INTO main.waypoint_contents SELECT * FROM {source}.waypoint_contents
        WHERE interval >= {first} AND interval < {last}
"""


def add_tables(db: sqlite3.Connection) -> None:
    run_script(db, (SCHEMA / "waypoints.sql").read_text())


def exist(db: sqlite3.Connection, schema: str = "main") -> bool:
    query = f"SELECT count(*) FROM {schema}.sqlite_master WHERE type = 'table' AND name IN {TABLES}"
    return db.execute(query).fetchall() == [(len(TABLES),)]


def copy(db: sqlite3.Connection, source: str, intervals: range) -> None:
    """From an attached recording, if it has any. The checkpoints must have been copied."""
    if exist(db, source):
        add_tables(db)
        run_script(db, _COPY.format(source=source, first=intervals.start, last=intervals.stop))
