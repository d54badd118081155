"""Finds a recording's index, and says whether it is sound and how far it reaches.

The index lies in a file of its own in the cache if the recording is live or read-only, or if its
own index is damaged.
"""

from weakref import WeakSet

from ...errors import DamageError, DivergenceError, FileDamageError
from ...store import Store, writing
from ...store.sqlite.connection import transaction
from ...store.sqlite.files import is_writable
from ...store.sqlite.waiting import notify
from . import soundness

# The stores whose own index has been found damaged.
_damaged: WeakSet[Store] = WeakSet()


def reach(store: Store) -> int | None:
    """The time up to which the index that the store reads says that it reaches."""
    if not store.index_path:
        until: int | None = store.fact("indexed_until")
    else:
        [(until,)] = store.rows("SELECT max(time) FROM index_reach")
    return until if isinstance(until, int) and until >= store.start else None


def reaches_end(store: Store) -> bool:
    until = reach(store)
    return until is not None and until >= store.end


def belongs_in_file(store: Store) -> bool:
    return not store.live and is_writable(store.path) and store not in _damaged


def is_sound(store: Store) -> bool:
    """A damaged index in the cache is deleted. One in the recording is never written to again."""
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
    if store.live or belongs_in_file(store):
        return False
    return store.read_index_from(store.cached_index) and is_sound(store) and reaches_end(store)


def is_ready(store: Store, until: int | None = None) -> bool:
    """Whether a sound index reaches a time, or the end. If so, the store now reads that one."""

    def will_do() -> bool:
        wanted = store.end if until is None else until
        return is_sound(store) and (reached := reach(store)) is not None and reached >= wanted

    if store.index_path and not belongs_in_file(store) and will_do():
        return True
    if store.fact("indexed_until") is not None and store not in _damaged:
        store.read_index_from(None)
        if will_do():
            return True
    return (
        not belongs_in_file(store)
        and not store.index_path
        and store.read_index_from(store.cached_index)
        and will_do()
    )


def forget_if_damaged(store: Store) -> None:
    """Have the next build replace a damaged index. That is safe only in a sound SQLite file."""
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
