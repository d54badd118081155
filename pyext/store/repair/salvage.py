"""Makes a sound SQLite file of what is left of a recording.

Blobs check themselves when they are replayed. What could go wrong unseen is a missing page version
or a wrong time, so the result ends where either is in doubt, or has an interval with no events.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from types import NoneType
from typing import Any

from ...engine.client import Engine
from ...errors import Error, FileDamageError, ReplayError
from ...events import EventKind
from ...host.installed import SCHEMA
from .. import disk_table, tail_table, waypoints
from ..sqlite.connection import create, writing
from ..sqlite.files import RawFile
from ..tables import checksums, versions
from ..tables.schema import FORMAT_VERSION, usual_roots
from . import timing_counts, waypoint_pruning
from .btree import Pages, Row
from .migration import DERIVED_FACTS, migrate

_NUMBER_OR_NULL = (int, NoneType)
_CHUNK = (int, int, int, bytes)
# The types of a row's fields. A first field that is the row's id is stored as NULL.
_SHAPES: dict[str, tuple[Any, ...]] = {
    "checkpoints": (NoneType, _NUMBER_OR_NULL, int, int, bytes, bytes, bytes, bytes),
    "page_contents": (NoneType, bytes, _NUMBER_OR_NULL, bytes),
    "event_chunks": _CHUNK,
    "untimed_chunks": (*_CHUNK, int),
    "summaries": (NoneType, bytes, int),
    "checksums": (str, int),
    "console": (NoneType, int),
    "root_sightings": (int, int, int, int),
    "bookmarks": (str, int),
    "waypoints": (NoneType, int, int, bytes, bytes, bytes, bytes, bytes),
    "waypoint_contents": (int, int, bytes),
    "disks": (NoneType, int, int, int, int, bytes),
    "tail": (int, int, bytes, (bytes, NoneType)),
    "facts": (str, (int, str, bytes)),
    "page_versions": (int, int, int, int),
    "sqlite_autoindex_checkpoints_1": (_NUMBER_OR_NULL, int),
    "sqlite_master": (str, str, str, int, (str, NoneType)),
}
_OLDER_SHAPES = {1: {"untimed_chunks": _CHUNK, "summaries": (NoneType, bytes)}}
_COPIED = (
    *("checkpoints", "page_contents", "event_chunks", "untimed_chunks", "summaries"),
    *("console", "root_sightings", "bookmarks"),
)
_INSERTS = {
    "checkpoints": "INSERT OR IGNORE INTO found VALUES ({})",
    # If two contents have one number, it is not known whose that is.
    "page_contents": """INSERT OR IGNORE INTO page_contents VALUES ({})
        ON CONFLICT (id) DO UPDATE SET data = x'' WHERE hash != excluded.hash""",
}
_MOST_LOST_CHECKPOINTS = 1 << 16


def _version_of(file: RawFile) -> int:
    """If the header is lost, the table of checksums tells: format 1 has none."""
    if file.has_header() and 0 < file.format_version <= FORMAT_VERSION:
        return file.format_version
    rows = Pages(file).rows(usual_roots(FORMAT_VERSION)["checksums"])
    return FORMAT_VERSION if any(row.values[:1] == ["console"] for row in rows) else 1


class _Salvage:
    """It fills a file of the same format as the damaged one."""

    def __init__(self, file: RawFile) -> None:
        self._shapes = _SHAPES
        self._pages = Pages(file)
        self._roots = {"sqlite_master": 1}
        listed = {row[1]: row[3] for row in self._rows("sqlite_master") if row[3] > 1}
        self.version = _version_of(file)
        self._shapes = _SHAPES | _OLDER_SHAPES.get(self.version, {})
        self._roots = usual_roots(self.version) | listed
        self.facts = {name: v for name, v in self._rows("facts") if name not in DERIVED_FACTS}
        # A recorder's last fact reaches the file itself only with all that came before it.
        self._is_of_one_age = file.is_of_one_age or bool(self.facts.get("complete"))
        first = self.facts.get("first_checkpoint")
        self._first = first if isinstance(first, int) and 0 <= first < 2**32 else 0
        self._whole_versions: bool | None = None

    def _shaped(self, row: Row, table: str) -> list[Any] | None:
        shape = self._shapes[table]
        if len(row.values) != len(shape) or not all(map(isinstance, row.values, shape)):
            return None
        if table == "untimed_chunks":
            return row.values[: len(_CHUNK)]
        return [row.rowid, *row.values[1:]] if shape[0] is NoneType else row.values

    def _rows(self, table: str) -> Iterator[list[Any]]:
        for row in self._pages.rows(self._roots.get(table, 0)):
            if values := self._shaped(row, table):
                yield values
            else:
                self._pages.faults += 1

    def fill(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(
            "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; BEGIN;"
            "CREATE TEMP TABLE found (id PRIMARY KEY, time, elapsed, pause, cpu, tlb, map, pages);"
            + (SCHEMA / "bookmarks.sql").read_text()
        )
        self._copy_rows()
        self._copy_waypoints()
        self._copy_disks()
        self._copy_tail()
        self._rebuild_checkpoints()
        self._trim()
        self._untime()
        db.commit()

    def _insert(self, table: str, rows: Iterable[Any]) -> None:
        width = len(_CHUNK if table == "untimed_chunks" else self._shapes[table])
        insert = _INSERTS.get(table, f"INSERT OR IGNORE INTO {table} VALUES ({{}})")
        self._db.executemany(insert.format(", ".join("?" * width)), rows)

    def _copy_rows(self) -> None:
        broken = set()
        for table in _COPIED:
            faults = self._pages.faults
            self._insert(table, self._rows(table))
            broken |= {table} if self._pages.faults > faults else set()
        # A large table's upper pages are younger than its first leaves, so a cut can take them.
        known_by_shape = {"checkpoints", "page_contents", "summaries"}
        if self.version > 1:
            known_by_shape |= {"event_chunks", "untimed_chunks"}
            self._drop_what_fails_its_checksum(broken)
        elif self.facts.get("accel") == "tcg":
            known_by_shape |= {"event_chunks"}
        if wanted := known_by_shape & broken:
            for row in self._pages.stray_rows():
                for table in wanted:
                    self._insert(table, filter(None, [self._shaped(row, table)]))
        if self.version > 1:
            self._db.execute("DELETE FROM summaries WHERE seal != interval")

    def _copy_waypoints(self) -> None:
        if self.version > 1 and self.facts.get("accel") == "kvm":
            waypoints.add_tables(self._db)
            for table in waypoints.TABLES:
                self._insert(table, self._rows(table))

    def _copy_disks(self) -> None:
        """Each row checks itself, and the fact `disk_tally` tells if one is lost that matters."""
        if self.version > 1 and "disks" in self._roots:
            disk_table.add(self._db)
            self._insert("disks", self._rows("disks"))

    def _copy_tail(self) -> None:
        if self.version > 1 and "tail" in self._roots:
            tail_table.add(self._db)
            self._insert("tail", self._rows("tail"))

    def _drop_what_fails_its_checksum(self, broken: set[str]) -> None:
        """The console can be made again from the log. Only the first roots seen affect answers."""
        self._db.executemany("REPLACE INTO checksums VALUES (?, ?)", self._rows("checksums"))
        doubts = {"console": "true", "root_sightings": f"interval <= {self._first}"}
        for table, doubtful in doubts.items():
            [(is_sound,)] = self._db.execute(checksums.RECORDED.check(table))
            if not is_sound and table not in broken:
                self._db.execute(f"DELETE FROM {table} WHERE {doubtful}")

    def _versions_are_whole(self) -> bool:
        """Take the table of page versions in place of the lists if nothing is missing from it."""
        if self._whole_versions is None:
            faults, db = self._pages.faults, self._db
            db.execute("SAVEPOINT versions")
            db.execute("DELETE FROM page_versions")
            self._insert("page_versions", self._rows("page_versions"))
            self._whole_versions = self._is_of_one_age and self._pages.faults == faults
            try:
                versions.check_all(lambda query: db.execute(query).fetchall(), self.version)
            except FileDamageError:
                self._whole_versions = False
            if not self._whole_versions:
                db.execute("ROLLBACK TO versions")
            db.execute("RELEASE versions")
        return self._whole_versions

    def _rebuild_checkpoints(self) -> None:
        """A checkpoint with no row, or no sure time, gets an empty one a step after the last."""
        in_index = {number: time for time, number in self._rows("sqlite_autoindex_checkpoints_1")}
        [(count, highest)] = self._db.execute(
            "SELECT count(*), coalesce(max(id), -1) FROM found WHERE typeof(id) = 'integer'"
        )
        last: int | None = -1
        first, is_cut = self._first, "first_checkpoint" in self.facts
        # A flight recorder keeps page versions that are in the list of no checkpoint.
        has_older_versions = first and {"keep_ns", "keep_bytes"} & self.facts.keys()
        if has_older_versions and not self._versions_are_whole():
            return
        for number in range(first, min(highest + 1, first + count + _MOST_LOST_CHECKPOINTS)):
            row = self._db.execute("SELECT * FROM found WHERE id = ?", (number,)).fetchone()
            if (listed := versions.unpack_list(row[-1]) if row else None) is not None:
                self._insert("page_versions", ((page, number, c, 0) for page, c in listed))
            elif not self._versions_are_whole():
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
        """End at the last checkpoint that has its state, its pages and the events before it.

        If none has all of its pages, the times are still of use as far as they need no other.
        """
        [(last, end)] = self._db.execute(
            """
            WITH whole AS (
                SELECT id FROM checkpoints WHERE length(cpu)
                AND (id = ? OR id - 1 IN (SELECT interval FROM untimed_chunks)
                    OR (time NOT NULL AND id - 1 IN (SELECT interval FROM event_chunks)))
                ORDER BY EXISTS (
                    SELECT 1 FROM page_versions WHERE checkpoint = checkpoints.id
                    AND content > (SELECT coalesce(max(id), 0) FROM page_contents)), id DESC
                LIMIT 1)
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

    def _untime(self) -> None:
        """Under KVM, have the timing pass make the lost timed logs again.

        That pass runs to the end, so it starts after the last untimed log that is lost.
        """
        [(interval, time)] = self._db.execute(
            """
            SELECT min(id), time FROM checkpoints WHERE time NOT NULL
            AND id IN (SELECT interval FROM untimed_chunks)
            AND id NOT IN (SELECT interval FROM event_chunks)
            AND id > (SELECT coalesce(max(interval), -1) FROM event_chunks
                WHERE interval NOT IN (SELECT interval FROM untimed_chunks))
            """
        )
        for table in ("event_chunks", "summaries", "root_sightings"):
            self._db.execute(f"DELETE FROM {table} WHERE interval >= ?", (interval,))
        self._db.execute("DELETE FROM console WHERE time >= ?", (time,))
        self._db.execute("UPDATE checkpoints SET time = NULL WHERE id > ?", (interval,))


def _mend_console(path: Path) -> None:
    """Fill the table console from the log, which has each byte too."""
    with writing(path) as db, closing(Engine(path)) as engine:
        [(first, last)] = db.execute("SELECT min(id), max(id) FROM checkpoints WHERE time NOT NULL")
        sent: dict[int, list[tuple[int, int]]] = {}
        for interval in range(first, last):
            with suppress(ReplayError):
                events = engine.events(interval, [EventKind.CONSOLE])
                sent[interval] = [(event.time, event.value & 255) for event in events]
        db.execute("BEGIN")
        for interval, rows in sent.items():
            db.execute(
                "DELETE FROM console WHERE time >= (SELECT time FROM checkpoints WHERE id = ?1) "
                "AND time < (SELECT time FROM checkpoints WHERE id = ?1 + 1)",
                (interval,),
            )
            db.executemany("INSERT OR REPLACE INTO console VALUES (?, ?)", rows)
        checksums.RECORDED.recount(db)
        db.commit()


def facts_in(file: RawFile) -> dict[str, Any]:
    """Those in the file itself, whatever its -wal says."""
    return _Salvage(file).facts


def salvage(file: RawFile, output: Path) -> None:
    """Write a new file of today's format, without the index. The old one stays as it is.

    `output` must be in a scratch folder.
    """
    if not (file.has_header() or file.key) or not file.has_side_data() or file.lacks_wal():
        _salvage_single_file(file, output)
        return
    whole = output.with_name(f"{output.name}-whole")
    with suppress(Error):  # SQLite may give up on it
        file.copy_to(whole)
    with closing(RawFile(whole, file.name)) as copy:
        copy.unlock()
        _salvage_single_file(copy, output)


def _salvage_single_file(file: RawFile, output: Path) -> None:
    work = _Salvage(file)
    create(output, work.facts, file.key, work.version)
    with writing(output) as db:
        work.fill(db)
        if work.version > 1:
            versions.reseal(db)
    if work.version < FORMAT_VERSION:
        migrate(output, file.name, work.version, is_salvaged=True)
    _mend_console(output)
    waypoint_pruning.prune(output)
    timing_counts.recount(output)
