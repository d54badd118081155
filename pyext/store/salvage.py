"""Makes a sound SQLite file of what is left of a recording.

Blobs check themselves when they are replayed. What could go wrong unseen is a missing page version
or a wrong time, so the result ends where either is in doubt, or has an interval with no events.
"""

import sqlite3
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from types import NoneType
from typing import Any

from ..engine.client import Engine
from ..errors import FileDamageError, ReplayError
from ..events import EventKind, read_events
from ..installed import SCHEMA
from .btree import Pages, Row
from .connection import create, writing
from .files import RawFile

_NUMBER_OR_NULL = (int, NoneType)
_CHUNK = (int, int, int, bytes)
# The types of a row's fields. A first field that is the row's id is stored as NULL.
_SHAPES: dict[str, tuple[Any, ...]] = {
    "checkpoints": (NoneType, _NUMBER_OR_NULL, int, int, bytes, bytes, bytes, bytes),
    "page_contents": (NoneType, bytes, _NUMBER_OR_NULL, bytes),
    "event_chunks": _CHUNK,
    "untimed_chunks": _CHUNK,
    "summaries": (NoneType, bytes),
    "console": (NoneType, int),
    "root_sightings": (int, int, int, int),
    "bookmarks": (str, int),
    "facts": (str, (int, str, bytes)),
    "page_versions": (int, int, int, int),
    "sqlite_autoindex_checkpoints_1": (_NUMBER_OR_NULL, int),
    "sqlite_master": (str, str, str, int, (str, NoneType)),
}
_COPIED = ("page_contents", "event_chunks", "untimed_chunks", "summaries", "console")
_DERIVED_FACTS = ("indexed_until", "processes_key")
_BEST_RATIO = 64  # as in replay/engine/log/versions.c
_MOST_LOST_CHECKPOINTS = 1 << 16

# The same as seal(), for a row of page_versions.
SEAL_IN_SQL = "(8191 * page + 131071 * checkpoint + 524287 * content + 1) % 8388593"


def seal(page: int, checkpoint: int, content: int) -> int:
    return (8191 * page + 131071 * checkpoint + 524287 * content + 1) % 8388593


def _shaped(row: Row, table: str) -> list[Any] | None:
    shape = _SHAPES[table]
    if len(row.values) != len(shape) or not all(map(isinstance, row.values, shape)):
        return None
    return [row.rowid, *row.values[1:]] if shape[0] is NoneType else row.values


def _listed_pages(stream: bytes) -> list[tuple[int, int]] | None:
    inflater = zlib.decompressobj()
    with suppress(zlib.error, struct.error):
        listed = inflater.decompress(stream, _BEST_RATIO * len(stream) + 1)
        if inflater.eof:
            return list(struct.iter_unpack("<2q", listed))
    return None


class _Salvage:
    def __init__(self, file: RawFile) -> None:
        self._pages = Pages(file)
        # In WAL mode the pages of the file itself may be of different ages.
        self._is_of_one_age = file.read(18, 1) == b"\1"
        self._roots = {"sqlite_master": 1}
        self._roots |= {row[1]: row[3] for row in self._rows("sqlite_master") if row[3] > 1}
        self.facts = {name: v for name, v in self._rows("facts") if name not in _DERIVED_FACTS}
        first = self.facts.get("first_checkpoint")
        self._first = first if isinstance(first, int) and 0 <= first < 2**32 else 0

    def _rows(self, table: str) -> Iterator[list[Any]]:
        for row in self._pages.rows(self._roots.get(table, 0)):
            if values := _shaped(row, table):
                yield values
            else:
                self._pages.faults += 1

    def fill(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"
            "CREATE TEMP TABLE found (id PRIMARY KEY, time, elapsed, pause, cpu, tlb, map, pages);"
            + (SCHEMA / "bookmarks.sql").read_text()
        )
        self._copy_rows()
        self._rebuild_checkpoints()
        self._trim()
        db.commit()

    def _insert(self, table: str, rows: Iterable[Any]) -> None:
        marks = ", ".join("?" * len(_SHAPES[table]))
        target = "found" if table == "checkpoints" else table
        self._db.executemany(f"INSERT OR IGNORE INTO {target} VALUES ({marks})", rows)

    def _copy_rows(self) -> None:
        broken = []
        for table in ("checkpoints", *_COPIED, "root_sightings", "bookmarks"):
            faults = self._pages.faults
            self._insert(table, self._rows(table))
            broken += [table] * (self._pages.faults > faults)
        # A large table's upper pages are younger than its first leaves, so a cut can take them.
        # Timed and untimed chunks look alike.
        known_by_shape = {"checkpoints", "page_contents"}
        known_by_shape |= {"event_chunks"} if self.facts.get("accel") == "tcg" else set()
        if wanted := known_by_shape.intersection(broken):
            for row in self._pages.stray_rows():
                for table in wanted:
                    self._insert(table, filter(None, [_shaped(row, table)]))

    def _versions_are_whole(self) -> bool:
        """Copy the table of page versions if nothing is missing from it."""
        faults = self._pages.faults
        rows = list(self._rows("page_versions"))
        sealed = all(seal(*row[:3]) == row[3] for row in rows)
        if whole := self._is_of_one_age and sealed and self._pages.faults == faults:
            self._insert("page_versions", rows)
        return whole

    def _rebuild_checkpoints(self) -> None:
        """A checkpoint with no row, or no sure time, gets an empty one a step after the last."""
        in_index = {number: time for time, number in self._rows("sqlite_autoindex_checkpoints_1")}
        [(count, highest)] = self._db.execute(
            "SELECT count(*), coalesce(max(id), -1) FROM found WHERE typeof(id) = 'integer'"
        )
        last: int | None = -1
        whole = None
        first, is_cut = self._first, "first_checkpoint" in self.facts
        # A flight recorder keeps page versions that are in the list of no checkpoint.
        has_older_versions = first and {"keep_ns", "keep_bytes"} & self.facts.keys()
        if has_older_versions and not (whole := self._versions_are_whole()):
            return
        for number in range(first, min(highest + 1, first + count + _MOST_LOST_CHECKPOINTS)):
            row = self._db.execute("SELECT * FROM found WHERE id = ?", (number,)).fetchone()
            if (listed := _listed_pages(row[-1]) if row else None) is not None:
                versions = ((p, number, c, seal(p, number, c)) for p, c in listed)
                self._insert("page_versions", versions)
            elif not (whole := whole or self._versions_are_whole()):
                return
            times = {
                *([row[1]] if row else []),
                *([in_index[number]] if number in in_index else []),
            }
            if last is None or not (number or is_cut):
                time = None if number else 0
            elif len(times) == 1 and ((time := times.pop()) is None or last < time < 2**62):
                pass
            elif number == first:
                return
            else:
                time, row = last + 1, None
                for table in ("event_chunks", "summaries"):
                    self._db.execute(
                        f"DELETE FROM {table} WHERE interval IN (?1 - 1, ?1)", (number,)
                    )
            rest = row[2:] if row else (0, 0, b"", b"", b"", b"")
            self._db.execute(
                "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (number, time, *rest)
            )
            last = time

    def _trim(self) -> None:
        """End at the last checkpoint that has its state, its pages and the events before it."""
        [(last, end)] = self._db.execute(
            """
            WITH whole AS (
                SELECT id FROM checkpoints WHERE length(cpu) AND NOT EXISTS (
                    SELECT 1 FROM page_versions WHERE checkpoint = checkpoints.id
                    AND content > (SELECT coalesce(max(id), 0) FROM page_contents))
                AND (id = ? OR iif(time IS NULL, id - 1 IN (SELECT interval FROM untimed_chunks),
                                   id - 1 IN (SELECT interval FROM event_chunks)))
                ORDER BY id DESC LIMIT 1)
            SELECT max(id), max(time) FROM checkpoints WHERE id <= (SELECT id FROM whole)
        """,
            (self._first,),
        )
        if end is None:
            raise FileDamageError("not even its first checkpoint is left")
        for table in ("event_chunks", "untimed_chunks", "summaries", "root_sightings"):
            timed = "" if table == "untimed_chunks" else "AND time NOT NULL"
            self._db.execute(
                f"DELETE FROM {table} WHERE interval >= "
                f"(SELECT max(id) FROM checkpoints WHERE id <= ? {timed})",
                (last,),
            )
        self._db.execute("DELETE FROM checkpoints WHERE id > ?", (last,))
        self._db.execute("DELETE FROM page_versions WHERE checkpoint > ?", (last,))
        self._db.execute("DELETE FROM console WHERE time >= ?", (end,))
        self._db.execute("DELETE FROM bookmarks WHERE time > ?", (end,))


def _mend_console(path: Path) -> None:
    """The log has each byte too."""
    with writing(path) as db, closing(Engine(path)) as engine:
        [(first, last)] = db.execute("SELECT min(id), max(id) FROM checkpoints WHERE time NOT NULL")
        sent: list[tuple[int, int]] = []
        for interval in range(first, last):
            with suppress(ReplayError):
                events = read_events(engine, interval, [EventKind.CONSOLE], 0, 2**63)
                sent += ((event.time, event.value & 255) for event in events)
        db.execute("BEGIN")
        db.executemany("INSERT OR REPLACE INTO console VALUES (?, ?)", sent)
        db.commit()


def salvage(file: RawFile, output: Path) -> None:
    """Write a new file, without the index. The old one stays as it is."""
    work = _Salvage(file)
    create(output, work.facts)
    with writing(output) as db:
        work.fill(db)
    _mend_console(output)
