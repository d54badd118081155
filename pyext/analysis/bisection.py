"""Finds the time at which something becomes true."""

from bisect import bisect_left
from collections.abc import Callable, Sequence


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
