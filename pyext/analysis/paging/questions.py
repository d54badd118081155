"""Refuses a question whose answer could only be empty, since a person takes that for "never"."""

from ...errors import AddressError, ArgumentError
from ...x86.entries import check_physical
from ...x86.modes import Paging

_NAMES = {
    Paging.LEGACY: "32-bit",
    Paging.LEGACY_PSE: "32-bit",
    Paging.PAE: "PAE",
    Paging.FOUR_LEVEL: "4-level",
    Paging.FIVE_LEVEL: "5-level",
}


def _used(modes: set[Paging]) -> str:
    if not modes:
        raise ArgumentError("paging is off in all of this recording, so it has no page tables")
    return f"the guest uses only {' and '.join(sorted({_NAMES[mode] for mode in modes}))} paging"


def check_address(
    modes: set[Paging], vaddr: int, level: int | None = None, bit: str | None = None
) -> None:
    used = _used(modes)
    if max(modes) < Paging.FOUR_LEVEL and vaddr >= 2**32:
        raise AddressError(f"{vaddr:#x} has more than 32 bits, and {used}")
    if level and level > max(modes).levels:
        raise ArgumentError(f"there is no level {level}: {used}")
    if bit == "PS" and level == 1:
        raise ArgumentError("a level-1 entry has no PS bit; its bit 7 is PAT")
    in_upper_half = bit == "NX" or int((bit or "").partition("bit")[2] or 0) >= 32
    if in_upper_half and max(modes).entry_size == 4:
        raise ArgumentError(f"there is no {bit}: {used}")


def check_entry(modes: set[Paging], entry: int) -> None:
    used, size = _used(modes), min(modes).entry_size
    if entry % size:
        raise AddressError(f"{entry:#x} is no entry's address: {used}, with {size}-byte entries")
    check_physical(entry)
