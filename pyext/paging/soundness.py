"""Tells whether the index holds values that no indexer writes.

That takes a pass over all of it, so it is done by `verify`, and when a question trips over one.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ..errors import Error, FileDamageError
from ..store import Store

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")

_TABLES = (
    "pte_changes root_changes link_changes table_births table_links index_gaps "
    "idle_roots last_births process_events"
).split()
_RANGES = {"level": (1, 5), "paging": (1, 5), "writer": (0, 3)}


def damage_in(store: Store) -> FileDamageError | None:
    for table in _TABLES:
        faults = []
        for _number, name, kind, *_rest in store.rows(f"PRAGMA table_info({table})"):
            faults.append(f"typeof({name}) != '{kind.lower()}'")
            if name in _RANGES:
                faults.append("{} NOT BETWEEN {} AND {}".format(name, *_RANGES[name]))
        if faults and store.rows(f"SELECT 1 FROM {table} WHERE {' OR '.join(faults)} LIMIT 1"):
            return FileDamageError(
                f"the index has a malformed row in {table}; `backwalk salvage` leaves the index out"
            )
    return None


def trusts_index(question: Callable[_Arguments, _Answer]) -> Callable[_Arguments, _Answer]:
    """For the methods of a recording."""

    @wraps(question)
    def guarded(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Answer:
        try:
            return question(*arguments, **named)
        except Error:
            raise
        except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            recording: Any = arguments[0]
            if damage := damage_in(recording._store):
                raise damage from error
            raise

    return guarded
