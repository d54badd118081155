"""Builds the PTE index by replaying, in two passes, or goes on from where it ends.

It goes into a file of its own in the cache if the recording is live or read-only, or has a damaged
index. Once a recorder has ended, the index moves from there into the recording.
"""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import chain, count
from pathlib import Path
from weakref import WeakSet

from ...engine.messages import IdleRoots
from ...errors import DamageError, DivergenceError, Error, FileDamageError
from ...host import cache
from ...host.installed import SCHEMA
from ...jobs.scheduling import Pool
from ...store import Store, writing
from ...store.checksums import INDEX
from ...store.connection import connect, run_script, transaction
from ...store.files import is_writable
from ...store.schema import columns_of
from ...store.waiting import notify
from ...text.progress import ProgressBar, no_progress_bar
from . import soundness
from .origins import Birth, Search
from .partial import PartialResults
from .survey import Survey, idle_at_start, survey_all

# Questions about a live recording wait for each transaction. This many rows take about 0.1 s.
_MOST_ROWS_BESIDE_RECORDER = 5000
_MOST_FRESH_STARTS = 5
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


# Those whose own index has been found damaged.
_damaged: WeakSet[Store] = WeakSet()


def reach(store: Store) -> int | None:
    """The time up to which the index that the store reads says that it reaches."""
    if not store.index_path:
        until: int | None = store.fact("indexed_until")
    else:
        [(until,)] = store.rows("SELECT max(time) FROM index_reach")
    return until if isinstance(until, int) and until >= store.start else None


def _covers(store: Store) -> bool:
    until = reach(store)
    return until is not None and until >= store.end


def _belongs_in_file(store: Store) -> bool:
    return not store.live and is_writable(store.path) and store not in _damaged


def _is_sound(store: Store) -> bool:
    """A damaged index in the cache goes. One in the recording is never written to again."""
    try:
        soundness.check(store)
    except FileDamageError:
        if store.index_path:
            store.index_path.unlink(missing_ok=True)
            store.read_index_from(None)
        elif store not in _damaged:
            _damaged.add(store)
            notify(f"the index in {store.name} is damaged, so questions use one in the cache")
        return False
    return True


def is_current(store: Store) -> bool:
    """Whether there is an index of all that the store knows of. This does not check it."""
    until = store.fact("indexed_until")
    if until is not None and until >= store.end and store not in _damaged:
        return True
    if store.live or _belongs_in_file(store):
        return False
    return store.read_index_from(store.cached_index) and _is_sound(store) and _covers(store)


def is_ready(store: Store, until: int | None = None) -> bool:
    """Whether a sound index reaches a time, or the end. If so, the store now reads that one."""

    def will_do() -> bool:
        wanted = store.end if until is None else until
        return _is_sound(store) and (reached := reach(store)) is not None and reached >= wanted

    if store.index_path and not _belongs_in_file(store) and will_do():
        return True
    if store.fact("indexed_until") is not None and store not in _damaged:
        store.read_index_from(None)
        if will_do():
            return True
    return (
        not _belongs_in_file(store)
        and not store.index_path
        and store.read_index_from(store.cached_index)
        and will_do()
    )


def forget_if_damaged(store: Store) -> None:
    """So that the next build replaces it. That is safe only if SQLite finds its own pages sound."""
    if store.live or not is_writable(store.path):
        return
    store.read_index_from(None)
    try:
        soundness.check(store)
    except FileDamageError:
        try:
            store.check_structure()
        except FileDamageError as damage:
            raise FileDamageError(f"{damage.detail}; `backwalk salvage` mends that") from None
        with writing(store.path) as db, transaction(db):
            db.execute("DELETE FROM facts WHERE name = 'indexed_until'")
        _damaged.discard(store)


def check_covers(store: Store, span: range) -> None:
    """Refuse a question whose answer could lie in an interval that does not replay."""
    for since, until, time, detail, damaged in store.rows(
        "SELECT * FROM index_gaps WHERE since < ? AND until > ? ORDER BY since DESC LIMIT 1",
        span.stop,
        span.start,
    ):
        failure = DamageError if damaged else DivergenceError
        raise failure(time, f"{detail}; so the index lacks times {since} to {until}")


def _begin_index(db: sqlite3.Connection) -> None:
    run_script(db, (SCHEMA / "index.sql").read_text())


def _create_in_cache(path: Path) -> None:
    path.touch(mode=0o600)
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
    if _belongs_in_file(store) and not cached.exists():
        store.read_index_from(None)
        extend(store.path)
        return
    cache.entry(cached, _create_in_cache)
    try:
        if store.read_index_from(cached) and _is_sound(store):
            extend(cached)
            if _belongs_in_file(store) and _covers(store):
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
        for name, columns in _STAGES.items():
            db.execute(f"CREATE TEMP TABLE {name} {columns}")
        if store.live:
            db.execute("PRAGMA synchronous = NORMAL")
        # If another indexer commits from here on, this one's next commit is called off.
        self._claimed = self._stated_reach()
        self._reach = reach(store)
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
                if survey.is_last:
                    break
                advance(1)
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
        self._stage("changes", survey.tables.changes())
        self._stage("roots", survey.tables.root_changes())
        self._stage("links", survey.tables.link_changes())
        self._stage("births", survey.tables.births())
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
        search = Search(self._store, map(Birth._make, births), skipped)
        with progress_bar("Indexing, pass 2 of 2", len(search.intervals)) as advance:
            for origins in search.run(self._pool, self._partial, advance):
                self._stage("origins", origins)

    def _commit(self, until: int, progress_bar: ProgressBar) -> bool:
        """Add what is staged, unless the index no longer ends where it did."""
        self._stage_origins(progress_bar)
        self._db.executemany("INSERT INTO idle VALUES (?, ?, ?)", self._idle)
        db = self._db
        with transaction(db):
            if self._stated_reach() != self._claimed:
                return False
            # One pass over a new index costs less than a trigger for each row.
            if self._reach is None:
                _begin_index(db)
            else:
                INDEX.follow_changes(db)
            run_script(db, _LOADING)
            run_script(db, f"DELETE FROM index_reach; INSERT INTO index_reach VALUES ({until});")
            if self._reach is None:
                INDEX.recount(db)
            if not self._store.index_path:
                db.execute("REPLACE INTO facts VALUES ('indexed_until', ?)", (until,))
        for name in _STAGES:
            self._db.execute(f"DELETE FROM {name}")
        self._reach, self._claimed, self._staged_rows = until, [(until,)], 0
        return True
