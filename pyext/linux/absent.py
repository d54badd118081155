"""What Linux on x86-64 keeps in an entry that is not present.

The layout is that of arch/x86/include/asm/pgtable_64.h since Linux 4.18, which stores frames and
offsets inverted, so that a speculative load through them finds no memory.
"""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from ..symbols.elf_files import opened_elf
from ..symbols.table import Symbols
from ..symbols.views import NamedSymbols
from ..x86.entries import FRAME_BITS, GLOBAL_BIT, PAGE_SHIFT, PAGE_SIZE_BIT, PRESENT_BIT
from ..x86.modes import Paging

_PROT_NONE_BIT = GLOBAL_BIT
_CLEAR_IN_SWAP_ENTRIES = 0b1_1111_0001
_TYPE_SHIFT, _OFFSET_SHIFT = 59, 9
_OFFSETS = 1 << _TYPE_SHIFT - _OFFSET_SHIFT
# Linux has at most 46 bits of RAM under 4-level paging. A migration entry has flags above them.
_FRAME_NUMBERS = 1 << 34
_MIGRATION_FLAGS_END = 1 << 42


class AbsentKind(StrEnum):
    """What Linux means by an entry that is not present.

    `SWAP` is a page in swap, `MIGRATION` one that is being moved, and `POISONED` one with a memory
    error. `SPECIAL` is a marker, or a page in a device's memory. `PROT_NONE` is a page that
    mprotect or NUMA balancing has hidden. `INVALIDATED` is a huge page that is being split or
    protected, or one of the kernel's own pages.
    """

    SWAP = "swap"
    MIGRATION = "migration"
    POISONED = "poisoned"
    SPECIAL = "special"
    PROT_NONE = "prot-none"
    INVALIDATED = "invalidated"


_WORDS = {
    AbsentKind.SWAP: "swap entry",
    AbsentKind.MIGRATION: "migration entry",
    AbsentKind.POISONED: "hardware-poison entry",
    AbsentKind.SPECIAL: "marker or device entry",
    AbsentKind.PROT_NONE: "PROT_NONE or NUMA entry",
    AbsentKind.INVALIDATED: "invalidated entry",
}


@dataclass(frozen=True, slots=True)
class AbsentEntry:
    """What Linux keeps in an entry that is not present. See `Recording.absent_entry`.

    A swap entry or a special one has a `type` and an `offset`, which counts pages. The other kinds
    have the physical address of a `frame`.
    """

    kind: AbsentKind
    type: int | None = None
    offset: int | None = None
    frame: int | None = None

    def __str__(self) -> str:
        if self.frame is not None:
            return f"{_WORDS[self.kind]}, frame {self.frame:#x}"
        return f"{_WORDS[self.kind]}, type {self.type}, offset {self.offset:#x}"


def _release(symbols: NamedSymbols) -> tuple[int, ...] | None:
    """None without a file, or if that has only debug information, and so no banner."""
    if not isinstance(symbols, Symbols):
        return None
    banner = symbols.find("linux_banner")
    with opened_elf(symbols.path) as elf:
        for at in elf.address_offsets(banner.address - symbols.offset) if banner else ():
            elf.stream.seek(at)
            if found := re.match(rb"Linux version (\d+)\.(\d+)", elf.stream.read(32)):
                return tuple(map(int, found.groups()))
    return None


class AbsentEntries:
    """Reads the entries of one kernel. With no symbols, or another kernel's, it knows none."""

    def __init__(self, symbols: NamedSymbols | None) -> None:
        is_other = isinstance(symbols, Symbols) and not (symbols.linux_text and symbols.bits == 64)
        self._symbols = None if is_other else symbols

    @cached_property
    def _kinds(self) -> list[AbsentKind]:
        """By type. include/linux/swap.h numbers them according to the kernel's configuration."""
        symbols = self._symbols
        areas = symbols and symbols.find("swap_info")
        if not symbols or not areas:
            return []
        kinds = [AbsentKind.SWAP] * min(areas.size // 8, 32)
        if symbols.find("memory_failure_queue"):
            kinds.append(AbsentKind.POISONED)
        if symbols.find("migration_entry_wait"):
            is_old = (release := _release(symbols)) and release < (5, 19)
            kinds += [AbsentKind.MIGRATION] * (2 if is_old else 3)
        return kinds + [AbsentKind.SPECIAL] * (32 - len(kinds))

    def decode(self, value: int, level: int) -> AbsentEntry | None:
        """None for an entry that is present or empty, and for one that Linux would not write."""
        if not self._symbols or not value or value & PRESENT_BIT:
            return None
        if not value & _CLEAR_IN_SWAP_ENTRIES:
            return self._swap_entry(value)
        frame = ~value & FRAME_BITS & -Paging.FIVE_LEVEL.page_size(level)
        if frame >> PAGE_SHIFT >= _FRAME_NUMBERS or (level > 1 and not value & PAGE_SIZE_BIT):
            return None
        kind = AbsentKind.PROT_NONE if value & _PROT_NONE_BIT else AbsentKind.INVALIDATED
        return AbsentEntry(kind, frame=frame)

    def _swap_entry(self, value: int) -> AbsentEntry | None:
        number, offset = value >> _TYPE_SHIFT, (~value >> _OFFSET_SHIFT) % _OFFSETS
        if not self._kinds or offset >= _MIGRATION_FLAGS_END:
            return None
        kind = self._kinds[number]
        if kind in (AbsentKind.MIGRATION, AbsentKind.POISONED):
            return AbsentEntry(kind, frame=offset % _FRAME_NUMBERS << PAGE_SHIFT)
        return AbsentEntry(kind, number, offset)
