"""Builds the index by replaying, in two passes, or goes on from where it ends.

An index that was built in the cache moves into the recording once the recorder has ended.
"""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import chain, count, islice
from pathlib import Path

from ...engine.messages import IdleRoots
from ...errors import DamageError, Error
from ...host import cache
from ...host.installed import SCHEMA
from ...jobs.scheduling import Pool
from ...store import Store, writing
from ...store.sqlite.connection import connect, create_database, run_script, transaction
from ...store.tables import pte_runs
from ...store.tables.checksums import INDEX
from ...store.tables.schema import columns_of
from ...text.progress import ProgressBar, no_progress_bar
from . import unions
from .location import belongs_in_file, is_ready, is_sound, reach, reaches_end
from .origins import Birth, Search
from .partial import PartialResults
from .staging import STAGES, load
from .survey import Survey, idle_at_start, survey_all

# Questions about a live recording wait for each transaction. This many rows take about 0.1 s.
_MOST_ROWS_BESIDE_RECORDER = 5000
_MOST_FRESH_STARTS = 5
# An interval can have millions, and each takes 400 bytes as a tuple.
_CHANGES_AT_ONCE = 1 << 16
# This bounds the temporary file. The engines run dry each time, so it must not be small.
_MOST_INTERVALS_UNUNITED = 256


def _begin_index(db: sqlite3.Connection) -> None:
    run_script(db, (SCHEMA / "index.sql").read_text())


def _create_in_cache(path: Path, store: Store) -> None:
    create_database(path, store.key)
    with writing(path) as db, transaction(db):
        _begin_index(db)
        INDEX.recount(db)


def _move_into_file(store: Store, cached: Path) -> None:
    """With its checksums as they are. Another indexer may have been faster."""
    with writing(store.path) as db, closing(connect(cached, "rw")) as source:
        with transaction(db):
            source.execute("BEGIN")
            _begin_index(db)
            for table in (*INDEX.tables, INDEX.name):
                columns = [name for name, _kind in columns_of(table)]
                db.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
                    source.execute(f"SELECT {', '.join(columns)} FROM {table}"),
                )
            db.execute("REPLACE INTO facts SELECT 'indexed_until', time FROM index_reach")
        cached.unlink(missing_ok=True)


def _advance(store: Store, extend: Callable[[Path], None]) -> None:
    """Take the next step towards a whole index in its proper place."""
    cached = store.cached_index
    if belongs_in_file(store) and not cached.exists():
        store.read_index_from(None)
        extend(store.path)
        return
    cache.entry_on_disk(cached, lambda draft: _create_in_cache(draft, store))
    try:
        if store.read_index_from(cached) and is_sound(store):
            extend(cached)
            if belongs_in_file(store) and reaches_end(store):
                _move_into_file(store, cached)
                store.read_index_from(None)
    except Error:
        if cached.exists():  # or another indexer has moved it into the recording
            raise
        store.read_index_from(None)


def build(store: Store, pool: Pool, progress_bar: ProgressBar) -> None:
    """Index all that the store knows of. Another process may be doing the same."""
    partial, fresh_starts = PartialResults(store), count(1)

    def extend(path: Path) -> None:
        if reach(store) is None and next(fresh_starts) > _MOST_FRESH_STARTS:
            raise Error(f"each new index in {path.parent} fails its checksum: is that disk sound?")
        with writing(path) as db:
            _Builder(store, pool, partial, db).run(progress_bar)

    while not is_ready(store):
        _advance(store, extend)
    partial.discard()


class _Builder:
    """It goes on from where the index that the store reads ends."""

    def __init__(
        self, store: Store, pool: Pool, partial: PartialResults, db: sqlite3.Connection
    ) -> None:
        self._store, self._pool, self._partial, self._db = store, pool, partial, db
        self._staged_rows = 0
        for name, columns in STAGES.items():
            db.execute(f"CREATE TEMP TABLE {name} {columns}")
        if store.live:
            db.execute("PRAGMA synchronous = NORMAL")
        # If another indexer commits from here on, this one's next commit is called off.
        self._claimed = self._stated_reach()
        self._reach = reach(store)
        self._united = self._reach or store.start
        self._idle: IdleRoots = (
            idle_at_start(store)
            if self._reach is None
            else frozenset(store.rows("SELECT * FROM idle_roots"))
        )

    def _stated_reach(self) -> list[tuple[object]]:
        in_file = "SELECT value FROM facts WHERE name = 'indexed_until'"
        query = "SELECT time FROM index_reach" if self._store.index_path else in_file
        return self._db.execute(query).fetchall()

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
                self._stage(
                    "writes", ((0, interval, *row) for row in survey.tables.written_bytes())
                )
                if survey.is_last:
                    break
                advance(1)
                if (interval + 1) % _MOST_INTERVALS_UNUNITED == 0:
                    self._stage_unions(until)
                is_due = store.live and self._staged_rows >= _MOST_ROWS_BESIDE_RECORDER
                if is_due and not self._commit(until, no_progress_bar):
                    return
        if until != self._reach:
            self._commit(until, progress_bar)

    def _stage(self, table: str, rows: Iterable[tuple[object, ...]]) -> None:
        if first := next(rest := iter(rows), None):
            insert = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(first))})"
            self._db.execute("BEGIN")
            self._staged_rows += self._db.executemany(insert, chain([first], rest)).rowcount
            self._db.commit()

    def _stage_survey(self, span: range, survey: Survey) -> None:
        if failure := survey.failure:
            gap = span.start, span.stop, failure.time, failure.detail
            damaged = isinstance(failure, DamageError)
            self._db.execute("INSERT INTO gaps VALUES (?, ?, ?, ?, ?)", (*gap, damaged))
        born = [birth[3] for birth in survey.tables.births()]
        changes = survey.tables.changes()
        while some := list(islice(changes, _CHANGES_AT_ONCE)):
            self._stage("runs", pte_runs.packed(some, born))
        self._stage("roots", survey.tables.root_changes())
        self._stage("links", survey.tables.link_changes())
        self._stage("births", survey.tables.births())
        self._stage("origins", survey.tables.origins())
        self._idle = survey.tables.idle_at_end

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
        known = self._db.execute("SELECT born, entry FROM origins")
        search = Search(self._store, map(Birth._make, births), known, skipped)
        with progress_bar("Indexing, pass 2 of 2", len(search.intervals)) as advance:
            for origins in search.run(self._pool, self._partial, advance):
                self._stage("origins", origins)

    def _stage_unions(self, until: int) -> None:
        new, self._united = range(self._united, until), until
        tables = ["writes"] + ["written_bytes"] * (self._reach is not None)
        for rows in unions.completed_in(new, self._store, self._pool, self._db, tables):
            self._stage("writes", rows)
        unions.drop_united_code(self._db, "writes", self._store, new)

    def _commit(self, until: int, progress_bar: ProgressBar) -> bool:
        """Add what is staged, unless the index no longer ends where it did."""
        self._stage_origins(progress_bar)
        self._stage_unions(until)
        self._db.executemany("INSERT INTO idle VALUES (?, ?, ?)", self._idle)
        db = self._db
        with transaction(db):
            if self._stated_reach() != self._claimed:
                return False
            # One pass over a new index costs less than a trigger for each row.
            if self._reach is None:
                _begin_index(db)
            else:
                INDEX.track_changes(db)
                unions.drop_united_code(db, "written_bytes", self._store, range(self._reach, until))
            load(db)
            run_script(db, f"DELETE FROM index_reach; INSERT INTO index_reach VALUES ({until});")
            if self._reach is None:
                INDEX.recount(db)
            if not self._store.index_path:
                db.execute("REPLACE INTO facts VALUES ('indexed_until', ?)", (until,))
        for name in STAGES:
            self._db.execute(f"DELETE FROM {name}")
        self._reach, self._claimed, self._staged_rows = until, [(until,)], 0
        return True
