"""Builds the PTE index by replaying, in two passes, or goes on from where it ends.

That of a read-only recording goes into a file of its own in the cache.
"""

import sqlite3
import struct
from pathlib import Path

from ..engine.pools import Pool
from ..errors import DamageError, DivergenceError
from ..installed import SCHEMA
from ..progress import ProgressBar, no_progress_bar
from ..store import Store, cache, writing
from ..store.files import is_writable
from .origins import BIRTH, ORIGIN, Birth, Search
from .partial import PartialResults
from .survey import IdleRoots, Survey, idle_at_start, survey_all

# A recorder's writer waits for each transaction. This many rows take about 50 ms, which its queue
# hides from the guest.
_MOST_ROWS_BESIDE_RECORDER = 5000
_FOR_EVER = 2**59
_CHANGE = "entry, time, turn, level, old, new, writer, rip, cr3"
# Rows arrive by time and are wanted by entry, so they wait in SQLite's temporary file.
_STAGES = {
    "changes": f"({_CHANGE})",
    "roots": "(address, paging, time, live)",
    "links": "(entry, level, paging, time, child)",
    "births": "(address, paging, level, time, page, filled)",
    "gaps": "(since PRIMARY KEY, until, time, detail, damaged)",
    "origins": f"(born, {_CHANGE}, PRIMARY KEY (entry, born)) WITHOUT ROWID",
    "idle": "(address, paging, exit_page)",
    # Takes no row but a true one.
    "claim": "(holds CHECK (holds))",
    # For each entry and root that has new rows, the time of its last older one, or -1.
    "relinked": "(entry, level, paging, since)",
    "rerooted": "(address, paging, since)",
}
_LINKS_SINCE = f"""
    SELECT child AS address, time, paging, level - 1 AS level, entry AS parent,
        lead(time, 1, {_FOR_EVER}) OVER (PARTITION BY entry, level, paging ORDER BY time) AS until
    FROM relinked CROSS JOIN link_changes USING (entry, level, paging) WHERE time >= since
    UNION ALL
    SELECT iif(live, address, -1), time, paging, max(paging, 2), -1,
        lead(time, 1, {_FOR_EVER}) OVER (PARTITION BY address, paging ORDER BY time)
    FROM rerooted CROSS JOIN root_changes USING (address, paging) WHERE time >= since
"""
_SCALE = "length(printf('%x', until - time))"
_LOADING = f"""
    INSERT INTO relinked SELECT *, (
        SELECT coalesce(max(time), -1) FROM link_changes
        WHERE (entry, level, paging) = (new.entry, new.level, new.paging))
    FROM (SELECT DISTINCT entry, level, paging FROM links) AS new;
    INSERT INTO rerooted SELECT *, (
        SELECT coalesce(max(time), -1) FROM root_changes
        WHERE (address, paging) = (new.address, new.paging))
    FROM (SELECT DISTINCT address, paging FROM roots) AS new;
    DELETE FROM table_links WHERE (address, scale, since, paging, level, parent) IN (
        SELECT address, {_SCALE}, time, paging, level, parent FROM ({_LINKS_SINCE}));

    INSERT OR IGNORE INTO pte_changes ({_CHANGE}, origin)
        SELECT {_CHANGE}, born >= 0 FROM (
            SELECT -1 AS born, {_CHANGE} FROM changes UNION ALL SELECT born, {_CHANGE} FROM origins)
        ORDER BY entry, time, turn, born;
    INSERT OR REPLACE INTO root_changes SELECT * FROM roots ORDER BY address, paging, time, rowid;
    INSERT OR REPLACE INTO link_changes
        SELECT * FROM links ORDER BY entry, level, paging, time, rowid;
    INSERT OR IGNORE INTO table_births
        SELECT address, time, CASE filled WHEN zeroblob(128) THEN x'' ELSE filled END
        FROM births ORDER BY address, time, level DESC;
    INSERT INTO table_links SELECT address, {_SCALE}, time, paging, level, parent, until
        FROM ({_LINKS_SINCE}) WHERE address >= 0 ORDER BY 1, 2, 3;
    INSERT INTO index_gaps SELECT * FROM gaps;
    INSERT OR REPLACE INTO last_births
        SELECT address, paging, level, max(time) FROM births GROUP BY 1, 2, 3;
    DELETE FROM idle_roots;
    INSERT INTO idle_roots SELECT * FROM idle;
"""


def reach(store: Store) -> int | None:
    """The time up to which the file has an index."""
    until: int | None = store.fact("indexed_until")
    return (
        until
        if until is not None and until >= store.start and store.has_table("idle_roots")
        else None
    )


def is_current(store: Store) -> bool:
    until = reach(store)
    in_file = until is not None and until >= store.end
    return in_file or (not is_writable(store.path) and store.adopt_cached_index())


def check_covers(store: Store, span: range) -> None:
    """Refuse a question whose answer could lie in an interval that does not replay."""
    for since, until, time, detail, damaged in store.rows(
        "SELECT * FROM index_gaps WHERE since < ? AND until > ? ORDER BY since DESC LIMIT 1",
        span.stop,
        span.start,
    ):
        failure = DamageError if damaged else DivergenceError
        raise failure(time, f"{detail}; so the index lacks times {since} to {until}")


def build(store: Store, pool: Pool, progress_bar: ProgressBar) -> None:
    """Index all that the store knows of. Another process may be doing the same."""
    partial = PartialResults(store)

    def build_in(path: Path) -> None:
        with writing(path) as db:
            _Builder(store, pool, partial, db, apart=path != store.path).run(progress_bar)

    def build_apart(path: Path) -> None:
        path.touch(mode=0o600)
        build_in(path)

    if is_writable(store.path):
        while not is_current(store):
            build_in(store.path)
    elif not is_current(store):
        cache.entry(store.cached_index, build_apart)
        store.adopt_cached_index()
    partial.discard()


class _Builder:
    def __init__(
        self,
        store: Store,
        pool: Pool,
        partial: PartialResults,
        db: sqlite3.Connection,
        apart: bool,
    ) -> None:
        self._store, self._pool, self._partial, self._db = store, pool, partial, db
        self._apart = apart
        self._staged_rows = 0
        for name, columns in _STAGES.items():
            db.execute(f"CREATE TEMP TABLE {name} {columns}")
        if store.live:
            db.execute("PRAGMA synchronous = NORMAL")
        # If another indexer commits from here on, the claim fails.
        self._claimed: int | None = store.fact("indexed_until")
        self._reach = None if apart else reach(store)
        self._idle: IdleRoots = (
            idle_at_start(store)
            if self._reach is None
            else frozenset(store.rows("SELECT * FROM idle_roots"))
        )

    def run(self, progress_bar: ProgressBar) -> None:
        """It ends early if another indexer gets ahead."""
        store = self._store
        if self._reach is not None and self._reach >= store.end:
            return
        intervals = range(store.interval_at(self._reach or store.start), store.intervals.stop)
        surveys = survey_all(store, self._pool, self._partial, intervals, self._idle)
        until = self._reach or store.start
        with progress_bar("Indexing, pass 1 of 2", len(intervals)) as advance:
            for interval, survey in zip(intervals, surveys, strict=True):
                span = store.span_of(interval)
                until = store.end if survey.is_last else span.stop
                if survey.failure and survey.is_last and store.live:
                    raise survey.failure
                self._stage_survey(range(span.start, until), survey)
                if survey.is_last:
                    break
                advance(1)
                is_due = store.live and self._staged_rows >= _MOST_ROWS_BESIDE_RECORDER
                if is_due and not self._commit(until, no_progress_bar):
                    return
        if until != self._reach:
            self._commit(until, progress_bar)

    def _stage(self, table: str, layout: struct.Struct, rows: bytes) -> None:
        if rows:
            insert = f"INSERT OR IGNORE INTO {table} VALUES "
            marks = ", ".join("?" * len(layout.unpack_from(rows)))
            self._db.execute("BEGIN")
            self._db.executemany(f"{insert} ({marks})", layout.iter_unpack(rows))
            self._db.commit()
            self._staged_rows += len(rows) // layout.size

    def _stage_survey(self, span: range, survey: Survey) -> None:
        if failure := survey.failure:
            gap = span.start, span.stop, failure.time, failure.detail
            damaged = isinstance(failure, DamageError)
            self._db.execute("INSERT INTO gaps VALUES (?, ?, ?, ?, ?)", (*gap, damaged))
        self._stage("changes", struct.Struct("<9q"), survey.changes)
        self._stage("roots", struct.Struct("<4q"), survey.root_changes)
        self._stage("links", struct.Struct("<5q"), survey.link_changes)
        self._stage("births", BIRTH, survey.births)
        self._idle = survey.idle_at_end

    def _stage_origins(self, progress_bar: ProgressBar) -> None:
        earlier, gaps = "NULL", "SELECT since FROM gaps"
        if self._reach is not None:
            earlier = (
                "(SELECT time FROM last_births "
                "WHERE (address, paging, level) = (births.address, births.paging, births.level))"
            )
            gaps += " UNION SELECT since FROM index_gaps"
        births = self._db.execute(
            "SELECT * FROM (SELECT *, coalesce(lag(time) OVER "
            f"(PARTITION BY address, paging, level ORDER BY time), {earlier}, -1) FROM births) "
            "WHERE filled != zeroblob(128) ORDER BY time, level DESC"
        ).fetchall()
        skipped = {self._store.interval_at(since) for (since,) in self._db.execute(gaps)}
        search = Search(self._store, map(Birth._make, births), skipped)
        with progress_bar("Indexing, pass 2 of 2", len(search.intervals)) as advance:
            for origins in search.run(self._pool, self._partial, advance):
                self._stage("origins", ORIGIN, origins)

    def _commit(self, until: int, progress_bar: ProgressBar) -> bool:
        """Add what is staged, unless the index no longer ends where it did."""
        self._stage_origins(progress_bar)
        self._db.executemany("INSERT INTO idle VALUES (?, ?, ?)", self._idle)
        claim = f"""
            INSERT INTO claim SELECT (SELECT value FROM facts WHERE name = 'indexed_until')
                IS {"NULL" if self._claimed is None else self._claimed};
            INSERT OR REPLACE INTO facts VALUES ('indexed_until', {until});"""
        schema = (SCHEMA / "index.sql").read_text() if self._reach is None else ""
        try:
            self._db.executescript(
                f"BEGIN IMMEDIATE; {'' if self._apart else claim} {schema} {_LOADING} COMMIT;"
            )
        except sqlite3.IntegrityError:
            self._db.rollback()
            if self._store.fact("indexed_until") == self._claimed:
                raise
            return False
        for name in _STAGES:
            self._db.execute(f"DELETE FROM {name}")
        self._reach, self._claimed, self._staged_rows = until, until, 0
        return True
