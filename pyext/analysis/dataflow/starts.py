"""Where following begins: the cells of an address, a register or an operand."""

from typing import NamedTuple, Protocol

from ...errors import ArgumentError
from ...symbols import isolation
from ...symbols.table import Symbol
from ...symbols.views import CpuState
from ...text.ranges import checked_address, whole_number
from ...x86.entries import split_at_pages
from .cells import MEMORY, Cell, cells_of, named_register
from .hops import Operand

LARGEST_VALUE = 4096
_ALIASES = {"pc": "rip", "sp": "rsp", "fp": "rbp"}


class Start(NamedTuple):
    """Cells of memory are physical."""

    cells: list[Cell]
    cpu: int
    time: int


class Viewer(CpuState, Protocol):
    @property
    def number(self) -> int: ...

    @property
    def time(self) -> int: ...

    def symbol(self, name: str) -> Symbol: ...


def _not_followed(name: str) -> ArgumentError:
    return ArgumentError(
        f"dataflow does not follow {name}, only memory, RIP, RFLAGS, and the general, "
        "x87, MMX, SSE and AVX registers"
    )


def _checked_size(size: int, most: int) -> int:
    if not 1 <= whole_number(size, "a size") <= most:
        raise ArgumentError(f"dataflow follows 1 to {most} bytes there, not {size}")
    return size


def _in_memory(cpu: Viewer, vaddr: int, size: int | None) -> list[Cell]:
    size = cpu.regs.code_bits // 8 if size is None else _checked_size(size, LARGEST_VALUE)
    checked_address(checked_address(vaddr) + size - 1)
    pieces = split_at_pages(vaddr, size)
    return [c for at, n in pieces for c in cells_of(MEMORY, isolation.physical_address(cpu, at), n)]


def start_at(cpu: Viewer, place: int | str | Operand, size: int | None) -> Start:
    if isinstance(place, Operand):
        if not place._cells:
            raise _not_followed(place.register or "a device's memory")
        found = Start(list(place._cells), place.cpu, place.time)
    elif not isinstance(place, str):
        return Start(_in_memory(cpu, place, size), cpu.number, cpu.time)
    else:
        name = place.removeprefix("$").lower()
        # As in a debugger, $sp is the whole stack pointer.
        cells = named_register(_ALIASES.get(name, name), cpu.regs)
        if not cells and (place.startswith("$") or name in dir(cpu.regs)):
            raise _not_followed(place)
        if not cells:
            symbol = cpu.symbol(place)
            return start_at(cpu, symbol.address, symbol.size or None if size is None else size)
        found = Start(cells, cpu.number, cpu.time)
    count = len(found.cells) if size is None else _checked_size(size, len(found.cells))
    return found._replace(cells=found.cells[:count])
