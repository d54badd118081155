"""Searches through time for an access: the next one, or the last write before now."""

from collections.abc import Sequence

from ..engine.protocol import StopReason
from ..errors import ArgumentError
from ..text.ranges import checked_vaddr, whole_number
from ..triggers import Stop, Trigger, Write
from ..x86.entries import split_at_pages
from ..x86.modes import Paging
from .cursor import Cursor

_WATCHES = {"r": StopReason.READ, "w": StopReason.WRITE, "rw": StopReason.ACCESS}


def watch_for(access: str) -> StopReason:
    if access not in _WATCHES:
        raise ArgumentError(f'an access is "r", "w" or "rw", not {access!r}')
    return _WATCHES[access]


def next_hit(cursor: Cursor, trigger: Trigger, backwards: bool) -> Stop | None:
    """Run until the trigger is hit. Return None at the start or the end of the recording."""
    checked_vaddr(trigger.address, Paging.FIVE_LEVEL.vaddr_bits)  # the guest may yet turn that on
    cursor.store.refresh()
    stop = cursor.run(0 if backwards else cursor.store.end, trigger)
    return None if stop.reason is StopReason.LIMIT else stop


def last_write(cursor: Cursor, vaddr: int, size: int, cpu: int | None = None) -> Write | None:
    """The address is as that CPU maps it, or the running one. Any CPU may have written."""
    Trigger(StopReason.WRITE, vaddr, whole_number(size, "a size"))  # which checks the range
    reader = cursor.on(cpu)
    pieces = [(reader.physical_address(at), length) for at, length in split_at_pages(vaddr, size)]
    return last_write_phys(cursor, pieces)


def last_write_phys(cursor: Cursor, pieces: Sequence[tuple[int, int]]) -> Write | None:
    def value_at(time: int) -> int:
        parts = [cursor.engine.read(time, *piece, True) for piece in pieces]
        return int.from_bytes(b"".join(parts), "little")

    for piece in pieces:
        cursor.read_phys(*piece)  # which refuses a device's memory
    found = cursor.find(0, [Trigger(StopReason.WRITE, *one, physical=True) for one in pieces])
    if found.reason is not StopReason.WRITE:
        return None
    rip, cpu = cursor.engine.state(found.time).rip, found.cpu
    return Write(found.time, rip, value_at(found.time), value_at(found.time + 1), found.writer, cpu)
