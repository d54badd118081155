"""Copies a span of a recording into a file that stands alone. Times keep their numbers.

Whole intervals are copied in one transaction, so a flight recorder cannot drop them meanwhile.
A replay of the copy then makes new checkpoints where the span starts and ends.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from ...encryption import keyring
from ...encryption.keys import Key
from ...engine.client import Engine
from ...engine.messages import CutCheckpoint
from ...errors import ArgumentError, DroppedError, Error, FileDamageError
from ...host.installed import SCHEMA
from .. import disk_table
from ..reading import Store
from ..repair import timing_counts, waypoint_pruning
from ..sqlite.connection import create, note_end, writing
from ..sqlite.files import SIDE_FILES, check_overwrite
from ..tables import versions
from ..tables.checksums import RECORDED
from . import earlier_writes, intervals
from .layout import copy_in_order

# These facts are about derived tables, or about the recorder's own file.
_LEFT_OUT_FACTS = "'indexed_until', 'processes_key', 'keep_ns', 'keep_bytes'"
_EDGES = """
    SELECT first.id, last.id, first.time, last.time FROM
        (SELECT id, time FROM whole.checkpoints
            WHERE time <= coalesce(?1, (SELECT min(time) FROM whole.checkpoints))
            ORDER BY time DESC LIMIT 1) AS first,
        (SELECT id, time FROM whole.checkpoints WHERE time >= ?2 ORDER BY time LIMIT 1) AS last
"""
# It says why the recorder ended, which is not why a copy of an earlier span does.
_FORGET_ENDING = """
    DELETE FROM facts
    WHERE name = 'ended_by' AND ? IS NOT (SELECT value FROM facts WHERE name = 'end')
"""


def _copy_rows(
    target: sqlite3.Connection, source: Path, start: int | None, end: int, with_disks: bool
) -> None:
    intervals.begin(target, source)
    edges = target.execute(_EDGES, (start, end)).fetchone()
    if not edges or edges[0] > edges[1] or (start is None and edges[2] > end):
        raise DroppedError(
            f"time {start or end} has been dropped: the recorder keeps only the recent past"
        )
    first, last, _since, until = edges
    intervals.add(target, range(first, last), intervals.ROOTS_SEEN)
    if with_disks:
        disk_table.copy(target, "whole")
    target.execute(f"DELETE FROM facts WHERE name IN ({_LEFT_OUT_FACTS})")
    target.execute("DELETE FROM facts WHERE name = 'end' AND value > ?", [until])
    facts = {"complete": 1, "first_checkpoint": first}
    target.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", facts.items())
    RECORDED.recount(target)
    target.commit()


def copy_intervals(
    store: Store,
    path: Path,
    start: int | None,
    end: int,
    key: Key | None = None,
    with_disks: bool = False,
) -> None:
    """Make a recording of the intervals that hold a span. None is the start as it is by then.

    With no other key, it has the store's.
    """
    for table in RECORDED.tables:
        store.check_table(table)
    versions.check_all(store.rows)
    create(path, {}, key or store.key)
    with writing(path) as target:
        try:
            _copy_rows(target, store.path, start, end, with_disks)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise FileDamageError(f"SQLite says: {error}") from error


def _copy_with_disks(
    store: Store, path: Path, start: int | None, end: int, key: Key | None
) -> None:
    if start is not None and store.is_dropping and disk_table.has_drives(store.rows):
        # The writes before the span are replayed, and must not be dropped meanwhile.
        copy_intervals(store, window := path.with_name("window"), None, end, with_disks=True)
        with closing(Store(window)) as still:
            return _copy_with_disks(still, path, start, end, key)
    copy_intervals(store, path, start, end, key, with_disks=True)
    if start is not None:
        earlier_writes.add(store, path, start)
    return None


def _elapsed_ns_at(copy: Store, time: int) -> int:
    """Only checkpoints know it, so this takes the steps between two of them to be evenly spread."""
    interval = min(copy.interval_at(time), copy.intervals[-1])
    span = copy.span_of(interval)
    query = "SELECT elapsed_ns FROM checkpoints WHERE id IN (?1, ?1 + 1) ORDER BY id"
    before, after = (ns if type(ns) is int else 0 for (ns,) in copy.rows(query, interval))
    return before + (after - before) * (time - span.start) // len(span)


def _replace_checkpoint(
    db: sqlite3.Connection, number: int, time: int, elapsed_ns: int, state: CutCheckpoint
) -> None:
    """The state has the pages that differ from the checkpoint before that time."""
    cpu, tlb, memory_map, pages = state
    db.execute(
        "UPDATE checkpoints SET time = ?, elapsed_ns = ?, cpu = ?, tlb = ?, memory_map = ? "
        "WHERE id = ?",
        (time, elapsed_ns, cpu, tlb, memory_map, number),
    )
    versions.add_unsealed(db, number, versions.add_contents(db, pages))


def _state_at(engine: Engine, time: int) -> CutCheckpoint:
    engine.seek(time)
    state = engine.cut_checkpoint()
    return state._replace(pages=list(state.pages))


def _cut_edges(path: Path, start: int | None, end: int) -> None:
    with closing(Store(path)) as copy, closing(Engine(path)) as engine:
        start = copy.start if start is None else start
        first, last = copy.intervals.start, copy.intervals.stop
        states = {
            number: (time, _elapsed_ns_at(copy, time), _state_at(engine, time))
            for number, time, has in ((first, start, copy.start), (last, end, copy.end))
            if time != has
        }
        spans = {
            interval: copy.span_of(interval)
            for interval in copy.intervals[:: last - first - 1 or 1]
        }
        logs = {
            interval: (engine.cut_log(range(max(span.start, start), min(span.stop, end))))
            for interval, span in spans.items()
        }
    with writing(path) as db:
        db.execute("BEGIN")
        if last in states:
            db.execute("DELETE FROM page_versions WHERE checkpoint = ?", (last,))
        for number, made in states.items():
            _replace_checkpoint(db, number, *made)
        for interval, (count, log) in logs.items():
            db.execute("DELETE FROM event_chunks WHERE interval = ?", (interval,))
            db.execute("INSERT INTO event_chunks VALUES (?, 0, ?, ?)", (interval, count, log))
        db.execute("DELETE FROM console WHERE time < ? OR time >= ?", (start, end))
        db.execute(_FORGET_ENDING, (end,))
        db.execute("DELETE FROM facts WHERE name = 'end'")
        note_end(db)
        db.commit()


def _check_output(store: Store, output: Path, force: bool) -> None:
    if output.exists() and output.samefile(store.original):
        raise ArgumentError(f"cannot write {output}: it is the recording itself")
    if output.exists() and not output.is_file():
        raise ArgumentError(f"cannot write {output}: it exists, and is not a regular file")
    check_overwrite((Path(f"{output}{suffix}") for suffix in ("", *SIDE_FILES)), force)


def _key_of_copy(
    store: Store, output: Path, encrypt: bool | None, phrase: str | bytes | None
) -> Key | None:
    if encrypt is None and phrase is None:
        return store.key
    if encrypt is None or encrypt:
        return keyring.new_key(str(output), phrase)
    if phrase is not None:
        raise ArgumentError("a copy that is not to be encrypted takes no key")
    return None


def trim(
    store: Store,
    output: Path,
    start: int | None,
    end: int,
    marks: dict[str, int],
    force: bool,
    encrypt: bool | None = None,
    phrase: str | bytes | None = None,
) -> None:
    """`output` appears whole or not at all, with the bookmarks that lie in the span."""
    if end <= (first := store.start if start is None else start):
        raise ArgumentError(f"the span from time {first} to {end} has no step: it must end later")
    _check_output(store, output, force)
    key = _key_of_copy(store, output, encrypt, phrase)
    try:
        with (
            keyring.holding(key),
            tempfile.TemporaryDirectory(dir=output.absolute().parent, prefix=".trim") as folder,
        ):
            draft, result = Path(folder, "draft"), Path(folder, "result")
            _copy_with_disks(store, draft, start, end, key)
            _cut_edges(draft, start, end)
            with writing(draft) as db:
                db.executescript((SCHEMA / "bookmarks.sql").read_text())
                db.executemany(
                    "INSERT INTO bookmarks SELECT ?1, ?2 "
                    f"WHERE ?2 BETWEEN (SELECT min(time) FROM checkpoints) AND {end}",
                    marks.items(),
                )
            timing_counts.recount(draft)
            waypoint_pruning.prune(draft)
            copy_in_order(draft, result, key)
            for suffix in SIDE_FILES:
                Path(f"{output}{suffix}").unlink(missing_ok=True)
            result.replace(output)
    except OSError as error:
        raise Error(f"cannot write {output}: {error.strerror}") from error
