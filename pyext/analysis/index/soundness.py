"""Checks the index against its checksums, before the first question and in `verify`.

That reads every row. For a large index, the cache remembers a hash of the pages that have passed,
which is much quicker to take.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from ...errors import Error, FileDamageError
from ...host import cache
from ...store import Store
from ...store.repair.btree import Pages
from ...store.sqlite.files import RawFile
from ...store.tables.checksums import INDEX

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")

# Its text can overflow a page, and it is small.
_ALWAYS_READ = "index_gaps"
# An index of fewer rows is checked in a few milliseconds.
_FEWEST_REMEMBERED = 2000
_RANGES = {"level": (1, 5), "paging": (1, 5), "writer": (0, 3), "count": (1, 16)}


def _damage(part: str) -> FileDamageError:
    return FileDamageError(f"the index fails its checksum in {part}; `backwalk index` mends that")


def _receipt(store: Store) -> Path | None:
    """The file in the cache that says that the index's pages, as they are now, have passed."""
    is_large = store.rows("SELECT 1 FROM pte_runs LIMIT 1 OFFSET ?", _FEWEST_REMEMBERED)
    if store.live or not is_large:
        return None
    roots = store.rows(
        "SELECT rootpage FROM main.sqlite_master "
        f"WHERE tbl_name IN {(*INDEX.tables, INDEX.name)} ORDER BY name"
    )
    with closing(RawFile(store.index_path or store.path, store.name)) as file:
        file.unlock()
        digest = not file.is_in_wal_mode and Pages(file).digest(root for (root,) in roots)
    return cache.folder_for("sound index", digest) / "passed" if digest else None


def _check_table(store: Store, table: str) -> None:
    # SQLite's own check holds the table against its secondary indexes.
    if store.rows(f"PRAGMA main.integrity_check({table})") != [("ok",)]:
        raise _damage(table)
    if store.rows(INDEX.check(table)) != [(1,)]:
        raise _damage(table)


def _check_anew(store: Store) -> None:
    stated = None if store.index_path else store.fact("indexed_until")
    if stated is None and not store.index_path:
        return
    if not all(map(store.has_table, (*INDEX.tables, INDEX.name))):
        raise _damage("its list of tables")
    if stated is not None and store.rows("SELECT time FROM index_reach") != [(stated,)]:
        raise _damage("index_reach")
    receipt = _receipt(store)
    for table in [_ALWAYS_READ] if receipt and receipt.exists() else INDEX.tables:
        _check_table(store, table)
    if receipt:
        with suppress(Error):
            cache.entry_on_disk(receipt, lambda draft: draft.touch(0o600))


def check(store: Store) -> None:
    """Raise if the index that the store reads is damaged. It is no damage to have none."""
    store.check_once("index", lambda: _check_anew(store))


def _table_with_malformed_row(store: Store) -> str | None:
    for table in (*INDEX.tables, "process_events"):
        faults = []
        for _number, name, kind, *_rest in store.rows(f"PRAGMA table_info({table})"):
            faults.append(f"typeof({name}) != '{kind.lower()}'")
            if name in _RANGES and table != "written_bytes":
                faults.append("{} NOT BETWEEN {} AND {}".format(name, *_RANGES[name]))
        if faults and store.rows(f"SELECT 1 FROM {table} WHERE {' OR '.join(faults)} LIMIT 1"):
            return table
    return None


def trusts_index(question: Callable[_Arguments, _Answer]) -> Callable[_Arguments, _Answer]:
    """For the methods of a recording. A forged index can have the right checksums."""

    @wraps(question)
    def guarded(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Answer:
        try:
            return question(*arguments, **named)
        except Error:
            raise
        except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            recording: Any = arguments[0]
            if table := _table_with_malformed_row(recording._store):
                raise FileDamageError(
                    f"the index has a malformed row in {table}; `backwalk salvage` leaves it out"
                ) from error
            raise

    return guarded
