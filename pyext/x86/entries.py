"""Page-table entries, their bits, and changes to them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from ..errors import AddressError, ArgumentError

PAGE_SHIFT = 12
PAGE_SIZE = 1 << PAGE_SHIFT
PHYSICAL_ADDRESS_BITS = 52
PRESENT_BIT = 1 << 0
WRITABLE_BIT = 1 << 1
USER_BIT = 1 << 2
WRITE_THROUGH_BIT = 1 << 3
CACHE_DISABLE_BIT = 1 << 4
ACCESSED_BIT = 1 << 5
DIRTY_BIT = 1 << 6
PAGE_SIZE_BIT = 1 << 7
GLOBAL_BIT = 1 << 8
LARGE_PAGE_PAT_BIT = 1 << 12
NO_EXECUTE_BIT = 1 << 63
FRAME_BITS = (1 << PHYSICAL_ADDRESS_BITS) - PAGE_SIZE
LEVEL_NAMES = {1: "PTE", 2: "PDE", 3: "PDPTE", 4: "PML4E", 5: "PML5E"}
# Listed among the bits of a change that makes an entry point somewhere else.
FRAME = "frame"
_NAMED = {0: "P", 1: "RW", 2: "US", 3: "PWT", 4: "PCD", 5: "A", 6: "D", 7: "PS", 8: "G", 63: "NX"}
_FLAGS = {bit: _NAMED.get(bit, f"bit{bit}") for bit in (*range(12), *range(52, 64))}
_ORDER = [*_FLAGS.values(), "PAT"]
_WORDS = {
    "P": "present",
    "RW": "writable writeable write w",
    "US": "user u",
    "PWT": "writethrough",
    "PCD": "cachedisable",
    "A": "accessed young",
    "D": "dirty",
    "PS": "pagesize pse large huge",
    "G": "global",
    "NX": "noexecute noexec xd",
}
_MEANINGS = {
    "P": "present",
    "RW": "writable",
    "US": "user",
    "PWT": "write-through",
    "PCD": "uncached",
    "A": "accessed",
    "D": "dirty",
    "PS": "large page",
    "PAT": "cache type",
    "G": "global",
    "NX": "no-execute",
}
_SPELLINGS = (
    {name.lower(): name for name in _ORDER}
    | {word: name for name, words in _WORDS.items() for word in words.split()}
    | {f"bit{bit}": name for bit, name in _FLAGS.items() if bit != 7}
)


def page_of(address: int) -> int:
    """The start of the 4 KiB page that holds an address."""
    return address & -PAGE_SIZE


def split_at_pages(address: int, size: int) -> Iterator[tuple[int, int]]:
    """Cut some bytes at page boundaries, and give the address and the size of each piece."""
    end = address + size
    while address < end:
        stop = min(end, page_of(address) + PAGE_SIZE)
        yield address, stop - address
        address = stop


def check_physical(address: int) -> None:
    if address >> PHYSICAL_ADDRESS_BITS:
        raise AddressError(
            f"{address:#x} is not a physical address, which has at most "
            f"{PHYSICAL_ADDRESS_BITS} bits"
        )


def check_level(level: int) -> None:
    if level not in tuple(LEVEL_NAMES):
        raise ArgumentError(f"the level must be from 1, the PTE, up to 5, not {level!r}")


def bit_name(spelling: str) -> str:
    """The name of a bit, however it is spelled: "dirty" is "D", and "r/w" is "RW"."""
    try:
        return _SPELLINGS["".join(filter(str.isalnum, str(spelling))).lower()]
    except KeyError:
        raise ArgumentError(
            f"{spelling!r} is not a page-table bit; the bits are {' '.join(_NAMED.values())} PAT, "
            "bit9 to bit11 and bit52 to bit62"
        ) from None


def meaning_of(name: str) -> str:
    """Such as "dirty" for "D"."""
    return _MEANINGS.get(name, "protection key" if "bit59" <= name <= "bit62" else "software")


def bit_or_frame(spelling: str) -> str:
    return FRAME if spelling.lower() == FRAME else bit_name(spelling)


def bits_in(value: int, level: int) -> frozenset[str]:
    names = {name for bit, name in _FLAGS.items() if value >> bit & 1}
    if "PS" in names and level == 1:
        names ^= {"PS", "PAT"}
    elif "PS" in names and value & LARGE_PAGE_PAT_BIT:
        names.add("PAT")
    return frozenset(names)


def bits_of_entry(value: int, level: int) -> frozenset[str]:
    """An entry that is not present has none: the CPU ignores it, and a kernel keeps data there."""
    return bits_in(value, level) if value & PRESENT_BIT else frozenset()


def frame_in(value: int, level: int) -> int | None:
    """Where an entry points, or None if it is not present."""
    if not value & PRESENT_BIT:
        return None
    is_large = level > 1 and value & PAGE_SIZE_BIT
    return value & FRAME_BITS & ~(LARGE_PAGE_PAT_BIT if is_large else 0)


def mask_of(name: str) -> int:
    """The bits of an entry on which a named one depends."""
    if name == "PAT":
        return PRESENT_BIT | PAGE_SIZE_BIT | LARGE_PAGE_PAT_BIT
    return PRESENT_BIT | sum(1 << bit for bit, flag in _FLAGS.items() if flag == name)


def in_bit_order(names: frozenset[str]) -> list[str]:
    return sorted(names, key=_ORDER.index)


# The order is that of their numbers in a recording.
class Writer(StrEnum):
    """Who wrote to memory: an instruction, the MMU when it set an A or D bit, or a device."""

    CPU = "cpu"
    MMU = "mmu"
    DMA = "dma"


@dataclass(frozen=True, slots=True)
class PageTableEntry:
    """One entry of a page-table walk.

    `entry` is the guest-physical address of the entry, and `value` is what it holds. `level` is 1
    for a PTE, 2 for a PDE, and so on up to 5.
    """

    entry: int
    value: int
    level: int

    @property
    def bits(self) -> frozenset[str]:
        """The names of the bits that are set, such as "RW". It is empty if P is clear."""
        return bits_of_entry(self.value, self.level)


@dataclass(frozen=True, slots=True)
class PteChange:
    """One change to a page-table entry, from the value `old` to the value `new`.

    If you seek to `time`, the instruction at `rip` is about to run, and memory still holds `old`.
    `entry` is the guest-physical address of the entry, and `level` is 1 for a PTE. `cr3` is the
    address space that was active, which need not be the one that the entry belongs to. `cpu` is the
    number of the CPU that made the change. For DMA, it is the CPU that was running.

    `origin` is true if the entry was written before its frame became a page table. The bits of
    `old` then meant nothing. An entry that is not present counts as having no bits, so a change
    that clears P clears them all.
    """

    time: int
    rip: int
    cr3: int
    entry: int
    level: int
    old: int
    new: int
    by: Writer
    origin: bool = False
    cpu: int = 0

    def __repr__(self) -> str:
        in_hex = (f"{name}={getattr(self, name):#x}" for name in "rip cr3 entry old new".split())
        return (
            f"PteChange(time={self.time}, {', '.join(in_hex)}, level={self.level}, "
            f"by={str(self.by)!r}, origin={self.origin}, cpu={self.cpu})"
        )

    @property
    def _bits_before(self) -> frozenset[str]:
        return frozenset() if self.origin else bits_of_entry(self.old, self.level)

    @property
    def set(self) -> frozenset[str]:
        """The names of the bits that this change set, such as "A" and "D"."""
        return bits_of_entry(self.new, self.level) - self._bits_before

    @property
    def cleared(self) -> frozenset[str]:
        """The names of the bits that this change cleared."""
        return self._bits_before - bits_of_entry(self.new, self.level)


def flips_in_leaf(change: PteChange, bit: str, to_set: bool) -> bool:
    """Whether a change sets or clears a bit of a page.

    When a large page is split, its entry then points to a table. That counts only as clearing PS.
    """
    if change.level > 1 and change.new & (PRESENT_BIT | PAGE_SIZE_BIT) == PRESENT_BIT:
        return bit == "PS" and not to_set
    return bit in (change.set if to_set else change.cleared)


def frame_moves(changes: Iterable[PteChange]) -> list[PteChange]:
    """The changes that point an entry at a new frame, even if the entry was cleared in between."""
    last: dict[int, int | None] = {}
    moves = []
    for change in changes:
        old, new = frame_in(change.old, change.level), frame_in(change.new, change.level)
        if change.origin or old is not None:
            last[change.entry] = None if change.origin else old
        if new is not None:
            if last.get(change.entry) not in (None, new):
                moves.append(change)
            last[change.entry] = new
    return moves
