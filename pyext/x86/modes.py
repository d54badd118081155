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


# The values are those that a recording stores.
class Paging(IntEnum):
    """A format of page tables, from `Recording.paging_modes`.

    In its methods, level 1 is the PTE, and `value` is what an entry holds.
    """

    LEGACY = 1
    LEGACY_PSE = 2
    PAE = 3
    FOUR_LEVEL = 4
    FIVE_LEVEL = 5

    @property
    def levels(self) -> int:
        """The number of levels of tables."""
        return max(self.value, 2)

    @property
    def entry_size(self) -> int:
        """The size of an entry in bytes."""
        return 4 if self < Paging.PAE else 8

    @property
    def vaddr_bits(self) -> int:
        """The number of bits of a virtual address that the tables translate."""
        return 32 if self < Paging.FOUR_LEVEL else PAGE_SHIFT + 9 * self.levels

    @property
    def _slot_bits(self) -> int:
        return 10 if self < Paging.PAE else 9

    def can_map(self, vaddr: int) -> bool:
        """Whether this format can map a virtual address at all."""
        if self < Paging.FOUR_LEVEL:
            return vaddr < 2**32
        return is_canonical(vaddr, self.vaddr_bits)

    def root_in(self, cr3: int) -> int:
        """Return the address of the top table, from a value of CR3."""
        return cr3 & (
            (1 << PHYSICAL_ADDRESS_BITS) - (_PAE_ROOT_SIZE if self is Paging.PAE else PAGE_SIZE)
        )

    def slot(self, vaddr: int, level: int) -> int:
        """Return the index of the entry that an address uses in a table of this level."""
        bits = self._slot_bits
        return (vaddr >> (PAGE_SHIFT + bits * (level - 1))) % (1 << bits)

    def entry_count(self, level: int) -> int:
        """Return the number of entries in a table of this level."""
        return 4 if (self, level) == (Paging.PAE, 3) else PAGE_SIZE // self.entry_size

    def page_size(self, level: int) -> int:
        """Return the number of bytes that one entry of this level covers."""
        return PAGE_SIZE << self._slot_bits * (level - 1)

    def extended(self, vaddr: int) -> int:
        """Sign-extend an address to its canonical form."""
        size = self.page_size(self.levels + 1)
        return vaddr + 2**64 - size if self > Paging.PAE and vaddr >= size // 2 else vaddr

    def is_leaf(self, value: int, level: int) -> bool:
        """Whether an entry maps a page, rather than pointing to another table."""
        return level == 1 or bool(value & PAGE_SIZE_BIT and self.has_large_pages_at(level))

    def frame(self, value: int, level: int) -> int:
        """Return the physical address of the page that a leaf entry maps."""
        high = (value >> 13 & 0xFF) << 32 if (self, level) == (Paging.LEGACY_PSE, 2) else 0
        return high | value & FRAME_BITS & -self.page_size(level)

    def has_large_pages_at(self, level: int) -> bool:
        """Whether an entry of this level can map a large page."""
        return self is not Paging.LEGACY if level == 2 else level == 3 and self > Paging.PAE

    def withheld(self, value: int, level: int) -> int:
        """Return which of RW and US an entry denies to its pages. PAE's top level denies none."""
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
