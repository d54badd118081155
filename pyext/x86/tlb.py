"""What the TLB holds at one time."""

from dataclasses import dataclass
from enum import StrEnum

from .entries import GLOBAL_BIT, NO_EXECUTE_BIT, PAGE_SIZE, USER_BIT, WRITABLE_BIT, bits_in, page_of

_RIGHTS = WRITABLE_BIT | USER_BIT | GLOBAL_BIT | NO_EXECUTE_BIT


class Loss(StrEnum):
    """Why a TLB entry is stale: what the page tables have taken away since it was cached.

    The page is no longer present, has another frame, has lost a permission, or is no longer dirty.
    """

    PRESENCE = "presence"
    FRAME = "frame"
    PERMISSION = "permission"
    DIRTY = "dirty"


@dataclass(frozen=True, slots=True)
class TlbEntry:
    """A translation that the TLB holds, from `Machine.tlb`.

    It maps `size` bytes at `vaddr` to `frame`. `cached` is the value that the leaf entry had when
    it was cached, and `entry` is the physical address of that entry. `current` is the last value
    that a walk finds now. `lost` says why the translation is stale, or is None if it is not.
    """

    vaddr: int
    size: int
    frame: int
    bits: frozenset[str]
    entry: int
    cached: int
    current: int
    lost: Loss | None


def cached_entry(*fields: int, lost: Loss | None) -> TlbEntry:
    """From the fields of the engine's TLB model. `page` has the logarithm of its size added."""
    page, leaf, entry, rights, frame, current = fields
    vaddr, size = page_of(page), 1 << page % PAGE_SIZE
    bits = bits_in(leaf & ~_RIGHTS | rights, 1 if size == PAGE_SIZE else 2)
    return TlbEntry(vaddr, size, frame, bits, entry, leaf, current, lost)
