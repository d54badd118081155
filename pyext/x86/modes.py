"""The formats of x86 page tables."""

from enum import IntEnum

from ..text.ranges import is_canonical
from .entries import FRAME_BITS, PAGE_SIZE_BIT


class Paging(IntEnum):
    """The values are those in the file."""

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

    def can_map(self, vaddr: int) -> bool:
        if self < Paging.FOUR_LEVEL:
            return vaddr < 2**32
        return is_canonical(vaddr, 12 + 9 * self.levels)

    def root_in(self, cr3: int) -> int:
        return cr3 & (2**52 - (32 if self is Paging.PAE else 4096))

    def slot(self, vaddr: int, level: int) -> int:
        """Which entry of a table at this level the address goes through."""
        bits = 10 if self < Paging.PAE else 9
        return (vaddr >> (12 + bits * (level - 1))) % (1 << bits)

    def entry_count(self, level: int) -> int:
        return 4 if (self, level) == (Paging.PAE, 3) else 4096 // self.entry_size

    def page_size(self, level: int) -> int:
        """How many bytes one entry at this level spans."""
        return 4096 << (10 if self < Paging.PAE else 9) * (level - 1)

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
