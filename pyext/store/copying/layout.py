"""Writes a recording anew in the order of time, so that a cut of the file costs only its end.

A recorder's file is laid out that way by itself: see replay/engine/record/file/layout.h.
"""

import sqlite3
from pathlib import Path

from ...encryption.keys import Key
from ...host.installed import SCHEMA
from .. import disk_table, waypoints
from ..sqlite.connection import create, run_script, uri, writing
from ..tables import checksums, versions

# Two fillers overflow a page. SQLite does not join pages again when rows only shrink.
_FILLER = "zeroblob(9000)"
_SPLIT = """
    CREATE TEMP TABLE kept AS SELECT rowid AS at, {columns} FROM main.{table} LIMIT 2;
    UPDATE main.{table} SET ({columns}) = ({fillers}) WHERE rowid IN (SELECT at FROM kept);
    UPDATE main.{table} SET ({columns}) = (SELECT {columns} FROM kept WHERE at = {table}.rowid)
        WHERE rowid IN (SELECT at FROM kept);
    DROP TABLE kept;
"""
# By the number of checkpoints that came before.
_SPLITS = {
    1: [
        ("checkpoints", "cpu, tlb, memory_map, pages", f"{_FILLER}, x'', x'', x''"),
        ("page_contents", "data", _FILLER),
    ],
    2: [("event_chunks", "data", _FILLER), ("untimed_chunks", "data", _FILLER)],
}
_OF_INTERVAL = {
    "event_chunks": "*",
    "untimed_chunks": "interval, part, events, data",
    "summaries": "*",
    "follower_counts": "*",
}


class _Copy:
    """Contents get new numbers, in the order of their first use. Those with no use stay behind."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._numbers = {0: 0}

    def _content(self, old: int, may_have_base: bool = True) -> int:
        if old not in self._numbers:
            query = "SELECT hash, base, data FROM old.page_contents WHERE id = ?"
            row = self._db.execute(query, (old,)).fetchone()
            base = self._content(row[1], False) if row and row[1] and may_have_base else None
            self._numbers.setdefault(old, len(self._numbers))
            if row:
                self._db.execute(
                    "INSERT OR IGNORE INTO main.page_contents VALUES (?, ?, ?, ?)",
                    (self._numbers[old], row[0], base, row[2]),
                )
        return self._numbers[old]

    def _checkpoint(self, number: int, is_first: bool) -> None:
        """The first one takes over the versions that a flight recorder has kept of older ones."""
        found = self._db.execute(
            "SELECT page, content, max(checkpoint) FROM old.page_versions "
            f"WHERE checkpoint {'<=' if is_first else '='} ? GROUP BY page",
            (number,),
        ).fetchall()
        listed = [(page, self._content(content)) for page, content, _ in found]
        self._db.executemany(f"INSERT INTO main.page_versions VALUES (?, {number}, ?, 0)", listed)
        self._db.execute(
            "INSERT INTO main.checkpoints SELECT id, time, elapsed_ns, pause_ns, cpu, tlb, "
            "memory_map, ? FROM old.checkpoints WHERE id = ?",
            (versions.pack_list(listed), number),
        )

    def run(self) -> None:
        db = self._db
        for table in ("facts", "bookmarks", "root_sightings"):
            db.execute(f"INSERT INTO main.{table} SELECT * FROM old.{table}")
        disk_table.copy(db, "old")
        numbers = db.execute("SELECT id FROM old.checkpoints ORDER BY id").fetchall()
        for count, (number,) in enumerate(numbers):
            self._checkpoint(number, not count)
            for table, columns in _OF_INTERVAL.items():
                db.execute(
                    f"INSERT INTO main.{table} SELECT {columns} FROM old.{table} "
                    "WHERE interval = ?",
                    (number - 1,),
                )
            db.execute("DELETE FROM main.spare_pages WHERE id = ?", (count,))
            for table, columns, fillers in _SPLITS.get(count, []):
                run_script(db, _SPLIT.format(table=table, columns=columns, fillers=fillers))
        waypoints.copy(db, "old", range(numbers[0][0], numbers[-1][0]))
        db.execute("INSERT INTO main.console SELECT * FROM old.console")
        versions.reseal(db)
        checksums.RECORDED.recount(db)


def copy_in_order(draft: Path, output: Path, key: Key | None) -> None:
    """The draft is Backwalk's own work, with a table of bookmarks. Its seals do not matter."""
    create(output, {}, key)
    with writing(output) as db:
        db.executescript((SCHEMA / "bookmarks.sql").read_text())
        db.execute("ATTACH ? AS old", (uri(draft, "ro"),))
        db.execute("BEGIN")
        _Copy(db).run()
        db.commit()
