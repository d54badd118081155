"""The checks that every time and address from a caller goes through."""

import operator
from typing import Protocol

from ..errors import AddressError, ArgumentError, TimeError


class Bounded(Protocol):
    """A recording, or its store."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


def whole_number(value: int, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{what} must be an integer, not {value!r}") from None


def checked_time(time: int, within: Bounded) -> int:
    time, start, end = whole_number(time, "a time"), within.start, within.end
    if not start <= time <= end:
        where = "before the start" if time < start else "past the end"
        raise TimeError(f"time {time} is {where} of the recording, which spans {start} to {end}")
    return time


def checked_span(start: int, end: int | None, within: Bounded) -> range:
    """A bound is no time to go to, so `start` may lie before the recording, and `end` after it."""
    first, last = within.start, within.end
    if 0 <= whole_number(start, "a time") < first:
        start = first
    else:
        checked_time(start, within)
    if end is not None and whole_number(end, "a time") < last:
        last = checked_time(end, within)
    if start > last:
        raise ArgumentError(f"the span starts at time {start}, after its end at {last}")
    return range(start, last)


def checked_address(address: int) -> int:
    address = whole_number(address, "an address")
    if not 0 <= address < 2**64:
        raise AddressError(f"{address:#x} is not an unsigned 64-bit address")
    return address


def is_canonical(address: int, bits: int) -> bool:
    return address >> (bits - 1) in (0, 2 ** (65 - bits) - 1)


def checked_vaddr(address: int, bits: int) -> int:
    if not is_canonical(checked_address(address), bits):
        raise AddressError(
            f"{address:#x} is not a canonical address: bits {bits - 1} to 63 must all be equal"
        )
    return address
