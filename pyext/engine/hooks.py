"""The arguments and the results of the requests about calls. See replay/engine/passes/calls/."""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NewType

from . import protocol
from .protocol import CALL_NOTES, CALL_ROW, NEVER, HookTrait, Source, mask_of

MOST_READINGS = 128
RAX, RDX = 0, 2
# The values begin with a bit for each reading, which is set if that one has failed.
_FIRST_CELL = MOST_READINGS // 8


@dataclass(eq=False)
class Cell:
    """Where a reading leaves its bytes. Only a kept one can be looked at afterwards."""

    number: int
    source: Source
    base: int
    other: int
    offset: int
    size: int
    # In the values. It is 0 unless the cell is kept.
    start: int = 0

    @property
    def room(self) -> int:
        return -(-max(self.size, 1) // 8) * 8

    def bytes_in(self, values: bytes) -> bytes | None:
        has_failed = values[self.number // 8] >> self.number % 8 & 1
        return None if has_failed else values[self.start : self.start + self.size]

    def number_in(self, values: bytes) -> int | None:
        found = self.bytes_in(values)
        return None if found is None else int.from_bytes(found, "little")

    def text_in(self, values: bytes) -> str | None:
        found = self.bytes_in(values)
        return (
            None if found is None else found.partition(b"\0")[0].decode(errors="backslashreplace")
        )


class Readings:
    """What to note of each call. Add those for the entry, call `at_return`, and add the rest.

    Calls whose kept cells are alike share their notes, so keep as little as you need.
    """

    def __init__(self) -> None:
        self.cells: list[Cell] = []
        self.kept_size = _FIRST_CELL
        # Rows are sorted by it, and each has its own.
        self.key: Cell | None = None
        self._entry_count: int | None = None

    def _add(self, source: Source, base: int, other: int, offset: int, size: int) -> Cell:
        self.cells.append(Cell(len(self.cells), source, base, other, offset % 2**64, size))
        return self.cells[-1]

    def register(self, number: int, size: int = 8) -> Cell:
        return self._add(Source.REGISTER, number, 0, 0, size)

    def constant(self, number: int, size: int) -> Cell:
        return self._add(Source.CONSTANT, 0, 0, number % 256**size, size)

    def memory(self, base: Cell, offset: int, size: int = 8) -> Cell:
        return self._add(Source.MEMORY, base.number, 0, offset, size)

    def string(self, base: Cell, offset: int, size: int) -> Cell:
        return self._add(Source.STRING, base.number, 0, offset, size)

    def each_word(self, base: Cell, offset: int, count: Cell) -> Cell:
        return self._add(Source.ARRAY, base.number, count.number, offset, 8)

    def difference(self, base: Cell, other: Cell) -> Cell:
        return self._add(Source.DIFFERENCE, base.number, other.number, 0, 8)

    def head_page(self, vaddr: Cell, first_page: int, page_size: int) -> Cell:
        return self._add(Source.HEAD_PAGE, vaddr.number, page_size, first_page, 8)

    def keep(self, cell: Cell) -> Cell:
        if not cell.start:
            cell.start, self.kept_size = self.kept_size, self.kept_size + cell.room
        return cell

    def at_return(self) -> None:
        self._entry_count = len(self.cells)

    @property
    def entry_count(self) -> int:
        return len(self.cells) if self._entry_count is None else self._entry_count

    def laid_out(self) -> tuple[list[int], int]:
        """Where each cell starts, and the size of the values. The kept ones come first."""
        starts, size = [], self.kept_size
        for cell in self.cells:
            starts.append(cell.start or size)
            size += 0 if cell.start else cell.room
        return starts, size


class Hook(NamedTuple):
    """A function whose calls count during `times`, under one `root` unless that is 0."""

    address: int
    code_size: int
    readings: Readings
    times: range
    traits: frozenset[HookTrait] = frozenset()
    root: int = 0
    # When that root is given up. A later return is another process's.
    gone: int = NEVER


class OrcLayout(NamedTuple):
    """See passes/calls/orc.h. With no tables, the stack is unwound by frame pointers."""

    ips: int = 0
    entries: int = 0
    size: int = 0
    call_type: int = 0
    modules: int = 0
    module_ips: int = 0
    module_entries: int = 0
    module_count: int = 0


NO_ORC = OrcLayout()
HookList = NewType("HookList", bytes)
MOST_HOOKS = 2**16


def hook_list(numbered: Iterable[tuple[int, Hook]], orc: OrcLayout = NO_ORC) -> HookList:
    hooks: list[bytes] = []
    readings: list[bytes] = []
    for number, (address, code_size, its, times, traits, root, gone) in numbered:
        starts, size = its.laid_out()
        place = number, address, code_size, mask_of(traits), times.start, times.stop, gone, root
        counts = len(readings), its.entry_count, len(its.cells)
        key = starts[its.key.number] if its.key else 0
        hooks.append(protocol.HOOK.pack(*place, *counts, size, its.kept_size, key))
        readings += (
            protocol.READING.pack(cell.source, cell.base, cell.other, cell.offset, start, cell.size)
            for cell, start in zip(its.cells, starts, strict=True)
        )
    head = protocol.HOOK_LIST.pack(*(n % 2**64 for n in orc), len(hooks), len(readings))
    return HookList(b"".join([head, *hooks, *readings]))


class Notes(NamedTuple):
    return_address: int
    values: bytes
    stack: tuple[int, ...]


def _notes_at(packed: bytes, offset: int, values_size: int) -> Notes:
    return_address, depth = CALL_NOTES.unpack_from(packed, offset)
    start = offset + CALL_NOTES.size
    stack = struct.unpack_from(f"<{depth}Q", packed, start + values_size)
    return Notes(return_address, packed[start : start + values_size], stack)


class OpenCall(NamedTuple):
    """A call that had not ended with its span. `record` is all that the engine knows of it."""

    slot: int
    space: int
    time: int
    hook: int
    cpu: int
    record: bytes

    @property
    def return_address(self) -> int:
        return int(CALL_NOTES.unpack_from(self.record, protocol.OPEN_CALL.size)[0])

    def notes(self, readings: Readings) -> Notes:
        return _notes_at(self.record, protocol.OPEN_CALL.size, readings.laid_out()[1])


class SlotUse(NamedTuple):
    """A RET to `target`, or with 0 a CALL. `time` is that after it."""

    slot: int
    space: int
    time: int
    target: int
    rax: int
    rdx: int


# The key, the time, the end or NEVER, the offset of the notes, the hook and the CPU.
CallRow = tuple[int, int, int, int, int, int]


def _column(rows: bytes, layout: protocol.Row, field: str) -> Sequence[int]:
    """It copies nothing, and can be bisected without running any Python."""
    kind: Any = layout.fields[field]
    width = struct.calcsize(kind)
    return memoryview(rows).cast(kind)[layout.offset_of(field) // width :: layout.size // width]


class CallParts(NamedTuple):
    """What the engine found in one span. It stays packed, since most of it is never looked at."""

    packed_rows: bytes
    packed_notes: bytes = b""
    packed_open: bytes = b""
    first_uses: bytes = b""
    doubtful: bytes = b""

    @property
    def row_count(self) -> int:
        return len(self.packed_rows) // CALL_ROW.size

    def rows(self) -> Iterator[CallRow]:
        return CALL_ROW.iter_unpack(self.packed_rows)

    def rows_with(self, hook: int, keys: Iterable[range]) -> Iterator[CallRow]:
        hooks, all_keys = (_column(self.packed_rows, CALL_ROW, name) for name in ("hook", "key"))
        its = bisect_left(hooks, hook), bisect_left(hooks, hook + 1)
        for wanted in keys if its[0] < its[1] else ():
            first = bisect_left(all_keys, wanted.start, *its) * CALL_ROW.size
            end = bisect_left(all_keys, wanted.stop, *its) * CALL_ROW.size
            yield from CALL_ROW.iter_unpack(self.packed_rows[first:end])

    def notes(self, offset: int, readings: Readings) -> Notes:
        return _notes_at(self.packed_notes, offset, readings.kept_size)

    def open_calls(self) -> Iterator[OpenCall]:
        at = 0
        while at < len(self.packed_open):
            slot, space, time, hook, cpu, size = protocol.OPEN_CALL.unpack_from(
                self.packed_open, at
            )
            end = at + protocol.OPEN_CALL.size + size
            yield OpenCall(slot, space, time, hook, cpu, self.packed_open[at:end])
            at = end

    def first_use(self, slot: int, space: int) -> SlotUse | None:
        layout = protocol.FIRST_USE_OF_SLOT

        slots = _column(self.first_uses, layout, "slot")
        first, end = (bisect_left(slots, at) * layout.size for at in (slot, slot + 1))
        uses = map(SlotUse._make, layout.iter_unpack(self.first_uses[first:end]))
        return next((use for use in uses if use.space == space), None)

    def doubtful_entries(self) -> Iterator[tuple[int, int, int, int]]:
        return protocol.DOUBTFUL_ENTRY.iter_unpack(self.doubtful)

    @classmethod
    def of_one(cls, call: OpenCall, readings: Readings, use: SlotUse | None) -> "CallParts":
        """The row of an open call, which `use` returns from. Only RAX and RDX can be read so."""
        return_address, found, stack = call.notes(readings)
        values = bytearray(found[: readings.kept_size])
        for cell in readings.cells[readings.entry_count :]:
            if use and cell.start:
                register = use.rax if cell.base == RAX else use.rdx
                struct.pack_into("<Q", values, cell.start, register % 256**cell.size)
        row = CALL_ROW.pack(0, call.time, use.time if use else NEVER, 0, call.hook, call.cpu)
        head = CALL_NOTES.pack(return_address, len(stack))
        return cls(row, head + values + struct.pack(f"<{len(stack)}Q", *stack))


def needs_no_replay(readings: Readings) -> bool:
    """Whether `CallParts.of_one` can take those at the return."""
    return not readings.key and all(
        cell.source is Source.REGISTER and cell.base in (RAX, RDX)
        for cell in readings.cells[readings.entry_count :]
    )


class Transfer(NamedTuple):
    """See passes/calls/transfers.h. `kind` is a `TransferKind`."""

    time: int
    slot: int
    space: int
    after: int
    target: int
    kind: int
    cpu: int
