"""Turns what a step did to the bytes that are being followed into hops."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...engine.messages import StepAccess
from ...registers import Registers
from ...symbols.loaded import Location
from ...x86.entries import PAGE_SIZE, Writer
from .cells import MEMORY, Cell, cells_of, register_name
from .effects import Effect, effects_of
from .effects.table import Input, computed
from .hops import Hop, HopKind, Operand
from .step import Step

# For the writes that have no virtual address.
_WRITERS = {Writer.DMA: HopKind.DMA, Writer.MMU: HopKind.MMU, Writer.CPU: HopKind.UNKNOWN}


class Carried(NamedTuple):
    """What a cell holds: a byte, which later becomes the bytes at these offsets of the value."""

    byte: int
    offsets: frozenset[int]


# Cells in one register, or in physical memory.
Strand = dict[Cell, Carried]
# Names the next instruction of the CPU that runs at a time, and has these registers.
Locate = Callable[[Registers, int], Location]


class _Link(NamedTuple):
    """A followed cell, as the strand and as the step name it, and the cell that it came from."""

    cell: Cell
    target: Cell
    source: Cell | None


def offsets_in(strand: Strand, cells: Sequence[Cell]) -> tuple[int, ...]:
    return tuple(sorted({offset for cell in cells for offset in strand[cell].offsets}))


def operand_of(
    cells: Sequence[Cell], values: Sequence[int | None], time: int, cpu: int, regs: Registers
) -> Operand:
    """For consecutive cells of a register, or for cells of physical memory."""
    known = [byte for byte in values if byte is not None]
    value = int.from_bytes(bytes(known), "little") if len(known) == len(cells) else None
    plain = Operand(time, cpu, len(cells), value, _cells=tuple(cells) * (value is not None))
    if cells[0][0] == MEMORY:
        return replace(plain, paddr=cells[0][1])
    name, offset = register_name(list(cells), regs)
    return replace(plain, register=name, offset=offset)


def consecutive(cells: Sequence[Cell]) -> Iterator[list[Cell]]:
    run: list[Cell] = []
    for cell in cells:
        if run and cell != (run[-1][0], run[-1][1] + 1):
            yield run
            run = []
        run.append(cell)
    if run:
        yield run


class Explanation:
    """What one step did to a strand, whose cells have their values right after the step.

    `hops` are those of the cells that it wrote, and `sources` the strands that they came from.
    `untouched` is the rest.
    """

    def __init__(self, step: Step, strand: Strand, locate: Locate) -> None:
        self._step, self._strand, self._locate = step, strand, locate
        self.hops: list[Hop] = []
        self.sources: dict[str, Strand] = {}
        self.untouched = dict(strand)
        space = next(iter(strand))[0]
        in_memory = space == MEMORY
        if in_memory:
            self._explain_other_writers()
            written = (((MEMORY, at), (MEMORY, byte.paddr)) for at, byte in step.written.items())
            self._cells = {target: cell for target, cell in written if cell in strand}
        else:
            self._cells = {cell: cell for cell in strand}
        for effect in reversed(effects_of(step, space) if self._cells else []):
            self._explain(effect)
        if in_memory:
            self._explain_other_changes()

    def _explain_other_writers(self) -> None:
        """Of several writes to a byte in one step, the last counts."""
        pages = {paddr // PAGE_SIZE for _, paddr in self._strand}
        last: dict[Cell, StepAccess] = {}
        for access in self._step.report.accesses:
            if access.is_write and access.paddr // PAGE_SIZE in pages:
                # The MMU's bits are all in an entry's first byte.
                size = 1 if access.writer is Writer.MMU else access.size
                new = dict.fromkeys(cells_of(MEMORY, access.paddr, size), access)
                # A patch only corrects the instruction's own store.
                is_patch = access.vaddr is None and access.writer is Writer.CPU
                last = new | last if is_patch else last | new
        others = {cell: one for cell, one in last.items() if one.vaddr is None}
        for writer, kind in _WRITERS.items():
            cells = [cell for cell in self.untouched if cell in others]
            self._end([cell for cell in cells if others[cell].writer is writer], kind)

    def _explain_other_changes(self) -> None:
        """Such as the accessed bit of a descriptor."""
        written = ((target, self._step.written[target[1]]) for target in self._cells)
        changed = [at for at, (access, n) in written if access.old[n] != access.new[n]]
        self._explain(computed(changed))

    def _end(self, cells: list[Cell], kind: HopKind) -> None:
        """For cells that no instruction wrote."""
        step = self._step
        for run in consecutive(sorted(cells)):
            values = [self.untouched.pop(cell).byte for cell in run]
            target = operand_of(run, values, step.end, step.report.cpu, step.after)
            self.hops.append(self._hop(step.time, kind, run, target))

    def _explain(self, effect: Effect) -> None:
        run: list[_Link] = []
        for target, source in zip(effect.targets, effect.sources, strict=True):
            if (cell := self._cells.get(target)) in self.untouched and cell:
                link = _Link(cell, target, source)
                if run and not _continues(run, link, effect):
                    self._add(run, effect)
                    run = []
                run.append(link)
                del self.untouched[cell]
        if run:
            self._add(run, effect)

    def _add(self, run: list[_Link], effect: Effect) -> None:
        step, cells = self._step, [link.cell for link in run]
        time = step.time
        target = operand_of(
            cells,
            [self._strand[cell].byte for cell in cells],
            step.end,
            step.report.cpu,
            step.after,
        )
        if cells[0][0] == MEMORY:
            time = max(step.written[link.target[1]].access.time for link in run)
            target = replace(target, time=time + 1, vaddr=run[0].target[1])
        if run[0].source:
            self.hops.append(
                self._copy(run, effect, self._hop(time, HopKind.COPIED, cells, target))
            )
            return
        kind = effect.made if effect.made in (HopKind.PORT, HopKind.UNKNOWN) else HopKind.COMPUTED
        inputs = dict.fromkeys(one for given in effect.inputs for one in self._inputs(given))
        hop = self._hop(time, kind, cells, target)
        self.hops.append(replace(hop, inputs=tuple(inputs), device_address=effect.port))

    def _copy(self, run: list[_Link], effect: Effect, hop: Hop) -> Hop:
        step = self._step
        links = [(link.cell, link.source) for link in run if link.source]
        sources = [source for _, source in links]
        space, first = min(sources)
        if space == MEMORY and first in step.read and step.read[first].access.is_device:
            return replace(hop, kind=HopKind.MMIO, device_address=step.read[first].paddr)
        if any(step.old_byte(source) != self._strand[cell].byte for cell, source in links):
            return replace(hop, kind=HopKind.UNKNOWN)
        strand = self.sources.setdefault(space, {})
        for cell, source in links:
            add_to(strand, self._physical(source), self._strand[cell])
        spanned = [(space, index) for index in range(first, max(sources)[1] + 1)]
        kind = HopKind.COPIED if len(links) == len(run) else effect.made
        kind = kind if sources == spanned else HopKind.REARRANGED
        return replace(hop, kind=kind, source=self._source(spanned))

    def _physical(self, cell: Cell) -> Cell:
        return (MEMORY, self._step.read[cell[1]].paddr) if cell[0] == MEMORY else cell

    def _source(self, cells: list[Cell]) -> Operand:
        step = self._step
        values = [step.old_byte(cell) for cell in cells]
        physical = [self._physical(cell) for cell in cells]
        found = operand_of(physical, values, step.time, step.report.cpu, step.before)
        return replace(found, vaddr=cells[0][1]) if cells[0][0] == MEMORY else found

    def _inputs(self, given: Input) -> list[Operand]:
        step = self._step
        if isinstance(given, str):
            value = getattr(step.before, given, None)
            return [Operand(step.time, step.report.cpu, 8, value, given)]
        read = [cell for cell in given if cell[0] != MEMORY or cell[1] in step.read]
        return [self._source(run) for run in consecutive(read)]

    def _hop(self, time: int, kind: HopKind, cells: list[Cell], target: Operand) -> Hop:
        step, offsets = self._step, offsets_in(self._strand, cells)
        where = step.report.cpu, step.before.rip, self._locate(step.before, time)
        return Hop(time, *where, step.text, kind, offsets, target)


def add_to(strand: Strand, cell: Cell, carried: Carried) -> None:
    known = strand.get(cell)
    strand[cell] = Carried(carried.byte, carried.offsets | known.offsets) if known else carried


def _continues(run: list[_Link], link: _Link, effect: Effect) -> bool:
    """Whether a byte belongs to the same hop as those below it."""
    last, first = run[-1], run[0].source
    if link.target != (last.target[0], last.target[1] + 1):
        return False
    if link.source is None:
        return first is None or effect.made is not HopKind.COMPUTED
    if last.source is None or link.source[0] != last.source[0]:
        return False
    # The widest operand has 32 bytes. Anything further away is another piece of memory.
    return abs(link.source[1] - last.source[1]) < 32
