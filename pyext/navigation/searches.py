"""Searches through time for an access: the next one, or the last write before now."""

from collections.abc import Iterable, Sequence

from ..engine.protocol import StopReason
from ..errors import ArgumentError
from ..text.ranges import checked_vaddr, whole_number
from ..triggers import Stop, Trigger, Write
from ..x86.entries import split_at_pages
from ..x86.modes import Paging
from .cursor import Cursor

# An address and a size.
Piece = tuple[int, int]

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


def _joined(pieces: Iterable[Piece]) -> list[Piece]:
    runs: list[Piece] = []
    for address, size in pieces:
        if runs and sum(runs[-1]) == address:
            runs[-1] = runs[-1][0], runs[-1][1] + size
        else:
            runs.append((address, size))
    return runs


def lasting_names(cursor: Cursor, piece: Piece) -> tuple[list[Piece], list[Piece]]:
    """What to read and what to watch. An address leads to other video memory at other times."""
    places = cursor.engine.video_places(cursor.time, *piece)
    if len(places) < piece[1]:
        return [piece], [piece]
    read = _joined((address, 1) for address, _first, _size in places)
    return read, _joined(dict.fromkeys((first, size) for _read, first, size in places))


def last_write_phys(cursor: Cursor, pieces: Sequence[Piece]) -> Write | None:
    def value_at(time: int) -> int:
        parts = [cursor.engine.read(time, *piece, True) for piece in read]
        return int.from_bytes(b"".join(parts), "little")

    read, watched = [], []
    for piece in pieces:
        cursor.read_phys(*piece)  # which refuses a device's memory
        Trigger(StopReason.WRITE, *piece)  # which checks the size
        to_read, to_watch = lasting_names(cursor, piece)
        read += to_read
        watched += to_watch
    found = cursor.find(0, [Trigger(StopReason.WRITE, *one, physical=True) for one in watched])
    if found.reason is not StopReason.WRITE:
        return None
    rip, cpu = cursor.engine.state(found.time).rip, found.cpu
    return Write(found.time, rip, value_at(found.time), value_at(found.time + 1), found.writer, cpu)
