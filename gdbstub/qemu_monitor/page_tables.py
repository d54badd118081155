"""`info tlb` and `info mem`. Despite its name, the first too lists the page tables in memory."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from backwalk.errors import ArgumentError
from backwalk.machine import Cpu
from backwalk.x86.entries import PAGE_SIZE_BIT, USER_BIT, WRITABLE_BIT
from backwalk.x86.modes import Paging
from backwalk.x86.tables import Leaf, leaves, paging_with

_LETTERS = {63: "X", 8: "G", 7: "P", 6: "D", 5: "A", 4: "C", 3: "T", 2: "U", 1: "W"}
_MOST_LINES = 1 << 20


def _listing(cpu: Cpu, lines: Callable[[Paging, Iterator[Leaf]], Iterator[str]]) -> str:
    regs = cpu.regs
    if not (paging := paging_with(regs.cr0, regs.cr4, regs.efer)):
        return "PG disabled"
    mapped = leaves(partial(cpu.peek, physical=True), paging, paging.root_in(regs.cr3))
    found = list(islice(lines(paging, mapped), _MOST_LINES + 1))
    if len(found) > _MOST_LINES:
        raise ArgumentError(f"the list has over {_MOST_LINES} lines; try `backwalk space`")
    return "\n".join(found)


def _page_lines(paging: Paging, mapped: Iterator[Leaf]) -> Iterator[str]:
    for leaf in mapped:
        bits = leaf.value & ~PAGE_SIZE_BIT if leaf.level == 1 else leaf.value
        letters = "".join(letter if bits >> bit & 1 else "-" for bit, letter in _LETTERS.items())
        # With PAE, QEMU leaves NX in the frame's address.
        frame = leaf.value & -leaf.size if paging is Paging.PAE else leaf.paddr
        yield f"{leaf.vaddr:016x}: {frame:016x} {letters}"


def _runs(mapped: Iterator[Leaf]) -> Iterator[tuple[int, int, int]]:
    """The start, the end and the withheld rights of neighbouring pages that have the same."""
    start = end = withheld = 0
    for leaf in mapped:
        if (leaf.vaddr, leaf.withheld) != (end, withheld):
            if start != end:
                yield start, end, withheld
            start, withheld = leaf.vaddr, leaf.withheld
        end = leaf.vaddr + leaf.size
    if start != end:
        yield start, end, withheld


def _range_lines(paging: Paging, mapped: Iterator[Leaf]) -> Iterator[str]:
    for start, end, withheld in _runs(mapped):
        rights = f"{'-' if withheld & USER_BIT else 'u'}r{'-' if withheld & WRITABLE_BIT else 'w'}"
        shown_end = 1 << paging.vaddr_bits if end >> 64 else end
        yield f"{start:016x}-{shown_end:016x} {end - start:016x} {rights}"


pages = partial(_listing, lines=_page_lines)
ranges = partial(_listing, lines=_range_lines)
