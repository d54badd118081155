"""Searches backwards for the step that last wrote some bytes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from copy import copy

from ...engine.protocol import StopReason
from ...navigation.cursor import Cursor
from ...navigation.searches import lasting_names
from ...triggers import Trigger
from ...x86.entries import PAGE_SIZE
from .cells import GENERAL, MEMORY, VECTORS, X87, Cell, register_byte
from .step import Step

# See BwRegisterBit in the engine's passes/flow/probes.h.
_BITS = {name: bit for bit, name in enumerate(GENERAL + VECTORS)}
_BITS |= dict.fromkeys(X87, 32) | {"rip": 33, "rflags": 33}


def _pieces(cells: Iterable[Cell]) -> Iterator[tuple[int, int]]:
    """The address and the size of each run of bytes in one page."""
    start = size = 0
    for _, address in sorted(cells):
        if size and (address != start + size or address % PAGE_SIZE == 0):
            yield start, size
            size = 0
        start, size = address - size, size + 1
    yield start, size


class Writers:
    """It uses a cursor's engines and leaves its time alone. Cells of memory are physical here.

    The cells of one question are all in memory, or all in one register.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = copy(cursor)
        self._engine = cursor.engine
        # For some bytes of a register, instructions that the engine suspects but never write them.
        self._innocent: dict[frozenset[Cell], set[tuple[bytes, int]]] = defaultdict(set)

    def candidate(self, cells: Collection[Cell], cpu: int, end: int) -> int | None:
        """The last step before `end` that may have written one of them."""
        space, store = next(iter(cells))[0], self._cursor.store
        if space == MEMORY:
            self._cursor.time = end
            pieces = [one for run in _pieces(cells) for one in lasting_names(self._cursor, run)[0]]
            watches = [Trigger(StopReason.WRITE, *one, physical=True) for one in pieces]
            found = self._cursor.find(0, watches)
            return found.time if found.reason is StopReason.WRITE else None
        innocent = self._innocent[frozenset(cells)]
        while end > store.start:
            if (time := self._engine.register_writer(end, cpu, _BITS[space], innocent)) is not None:
                return time
            end = store.span_of(store.interval_at(end - 1)).start
        return None

    def clear(self, cells: Collection[Cell], step: Step) -> None:
        """The step's instruction never writes these bytes of a register."""
        self._innocent[frozenset(cells)].add((step.report.code or b"", step.bits))

    def step(self, time: int, count: int = 1) -> Step:
        return Step(time, count, self._engine.report_steps(time, count))

    def values(self, cells: Collection[Cell], cpu: int, time: int) -> dict[Cell, int]:
        """It leaves out what is not there at that time: a device's memory, or a CPU."""
        if next(iter(cells))[0] != MEMORY:
            if cpu not in self._engine.cpus(time).present:
                return {}
            regs = self._engine.state(time, cpu)
            return {cell: register_byte(regs, cell) for cell in cells}
        return {
            (MEMORY, start + n): byte
            for start, size in _pieces(cells)
            for n, byte in enumerate(self._engine.read(time, start, size, True))
        }

    def unseen_change(self, expected: dict[Cell, int], cpu: int, start: int, end: int) -> int:
        """A step that gave the cells the values which they have at `end`, but not at `start`."""
        while end - start > 1:
            middle = (start + end) // 2
            if self.values(expected, cpu, middle) == expected:
                end = middle
            else:
                start = middle
        return start
