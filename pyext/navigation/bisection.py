"""Finds the time at which something becomes true."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from ..text.ranges import checked_span, checked_time
from .cursor import Cursor


def first_true(
    holds: Callable[[int], bool], start: int, end: int, checkpoints: Sequence[int]
) -> int | None:
    """A time at which it holds, and at the step before does not. Checkpoints cost no replay."""
    if holds(start):
        return start
    if not holds(end):
        return None
    cheap = [start, *(time for time in checkpoints if start < time < end), end]
    after = bisect_left(cheap, True, 1, len(cheap) - 1, key=holds)
    times = range(cheap[after - 1] + 1, cheap[after])
    return times.start + bisect_left(times, True, key=holds)


def bisect(
    cursor: Cursor, is_true: Callable[[], object], start: int, end: int | None
) -> int | None:
    """Move to the time that is found. If there is none, or on an error, the time stays."""
    store = cursor.store
    store.refresh()
    span = checked_span(start, end and checked_time(end, store), store)

    def holds(time: int) -> bool:
        cursor.seek(time)
        return bool(is_true())

    was = cursor.time
    try:
        found = first_true(holds, span.start, span.stop, store.checkpoints)
        cursor.seek(was if found is None else found)
    except BaseException:
        cursor.time = was
        raise
    return found
