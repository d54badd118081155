"""Lists what a CPU's page tables map, as they are in memory."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .control import CR0_PG, CR4_LA57, CR4_PAE, CR4_PSE, EFER_LMA
from .entries import FRAME_BITS, PRESENT_BIT
from .modes import Paging


class Leaf(NamedTuple):
    """A mapped page. `withheld` has those of RW and US that an entry on the way to it denies."""

    vaddr: int
    size: int
    paddr: int
    value: int
    level: int
    withheld: int


def paging_with(cr0: int, cr4: int, efer: int) -> Paging | None:
    if not cr0 & CR0_PG:
        return None
    if efer & EFER_LMA:
        return Paging.FIVE_LEVEL if cr4 & CR4_LA57 else Paging.FOUR_LEVEL
    return Paging.PAE if cr4 & CR4_PAE else Paging.LEGACY_PSE if cr4 & CR4_PSE else Paging.LEGACY


def leaves(
    peek: Callable[[int, int], bytes], paging: Paging, root: int, most_visits: int | None = None
) -> Iterator[Leaf]:
    """By address. `peek` reads physical memory. `most_visits` limits the aliases of each table."""
    visits: Counter[int] = Counter()
    entry = struct.Struct("<I" if paging.entry_size == 4 else "<Q")

    def below(table: int, level: int, base: int, withheld: int) -> Iterator[Leaf]:
        visits[table] += 1
        if most_visits and visits[table] > most_visits:
            return
        size, data = paging.page_size(level), peek(table, paging.entry_count(level) * entry.size)
        for slot, (value,) in enumerate(entry.iter_unpack(data)):
            if not value & PRESENT_BIT:
                continue
            vaddr, denied = base + slot * size, withheld | paging.withheld(value, level)
            if level == paging.levels:
                vaddr = paging.extended(vaddr)
            if paging.is_leaf(value, level):
                yield Leaf(vaddr, size, paging.frame(value, level), value, level, denied)
            else:
                yield from below(value & FRAME_BITS, level - 1, vaddr, denied)

    return below(root, paging.levels, 0, 0)
