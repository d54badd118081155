"""The formats of x86 page tables."""

from enum import IntEnum

from ..text.ranges import is_canonical
from .entries import (
    ACCESSED_BIT,
    CACHE_DISABLE_BIT,
    DIRTY_BIT,
    FRAME_BITS,
    GLOBAL_BIT,
    LARGE_PAGE_PAT_BIT,
    NO_EXECUTE_BIT,
    PAGE_SHIFT,
    PAGE_SIZE,
    PAGE_SIZE_BIT,
    PHYSICAL_ADDRESS_BITS,
    PRESENT_BIT,
    USER_BIT,
    WRITABLE_BIT,
    WRITE_THROUGH_BIT,
    page_of,
)

_PAE_ROOT_SIZE = 32
# A page has these only if the entry at every level has them.
_GRANTS = WRITABLE_BIT | USER_BIT
# A page takes these from its leaf entry alone.
_OF_THE_LEAF = (
    PRESENT_BIT | WRITE_THROUGH_BIT | CACHE_DISABLE_BIT | ACCESSED_BIT | DIRTY_BIT | GLOBAL_BIT
)


class Paging(IntEnum):
    """A format of page tables. The values are those that a recording stores."""

    LEGACY = 1
    LEGACY_PSE = 2
    PAE = 3
    FOUR_LEVEL = 4
    FIVE_LEVEL = 5

    @property
    def levels(self) -> int:
        return max(self.value, 2)

    @property
    def entry_size(self) -> int:
        return 4 if self < Paging.PAE else 8

    @property
    def vaddr_bits(self) -> int:
        return 32 if self < Paging.FOUR_LEVEL else PAGE_SHIFT + 9 * self.levels

    @property
    def _slot_bits(self) -> int:
        return 10 if self < Paging.PAE else 9

    def can_map(self, vaddr: int) -> bool:
        if self < Paging.FOUR_LEVEL:
            return vaddr < 2**32
        return is_canonical(vaddr, self.vaddr_bits)

    def root_in(self, cr3: int) -> int:
        return cr3 & (
            (1 << PHYSICAL_ADDRESS_BITS) - (_PAE_ROOT_SIZE if self is Paging.PAE else PAGE_SIZE)
        )

    def slot(self, vaddr: int, level: int) -> int:
        """Which entry of a table at this level the address goes through."""
        bits = self._slot_bits
        return (vaddr >> (PAGE_SHIFT + bits * (level - 1))) % (1 << bits)

    def entry_count(self, level: int) -> int:
        return 4 if (self, level) == (Paging.PAE, 3) else PAGE_SIZE // self.entry_size

    def page_size(self, level: int) -> int:
        """How many bytes one entry at this level spans."""
        return PAGE_SIZE << self._slot_bits * (level - 1)

    def extended(self, vaddr: int) -> int:
        """The canonical form of an address that is put together from slots."""
        size = self.page_size(self.levels + 1)
        return vaddr + 2**64 - size if self > Paging.PAE and vaddr >= size // 2 else vaddr

    def is_leaf(self, value: int, level: int) -> bool:
        return level == 1 or bool(value & PAGE_SIZE_BIT and self.has_large_pages_at(level))

    def frame(self, value: int, level: int) -> int:
        """Where the page of a leaf entry starts."""
        high = (value >> 13 & 0xFF) << 32 if (self, level) == (Paging.LEGACY_PSE, 2) else 0
        return high | value & FRAME_BITS & -self.page_size(level)

    def has_large_pages_at(self, level: int) -> bool:
        return self is not Paging.LEGACY if level == 2 else level == 3 and self > Paging.PAE

    def withheld(self, value: int, level: int) -> int:
        """Which of RW and US an entry denies to the pages below it. PAE's top level has neither."""
        return 0 if (self, level) == (Paging.PAE, 3) else ~value & _GRANTS


def leaf_flags(value: int) -> int:
    """The bits of a leaf entry that describe its page."""
    return value & (_GRANTS | NO_EXECUTE_BIT | _OF_THE_LEAF)


def tables_holding(entry: int) -> set[int]:
    """Where the table with this entry can start, in any format."""
    return {page_of(entry), entry & -_PAE_ROOT_SIZE}


def leaf_targets(paddr: int) -> set[int]:
    """What the address bits of a leaf entry can be, for each size of page that holds `paddr`."""
    large = {paddr & -Paging.FOUR_LEVEL.page_size(level) for level in (2, 3)}
    large.add(paddr & 0xFFC00000 | paddr >> 32 << 13)  # the inverse of `frame` for PSE-36
    return {page_of(paddr), *large, *(target | LARGE_PAGE_PAT_BIT for target in large)}
