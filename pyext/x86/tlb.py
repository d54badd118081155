"""What the TLB holds at one time."""

from dataclasses import dataclass
from enum import StrEnum

from .entries import bits_in

_RIGHTS = 1 << 1 | 1 << 2 | 1 << 8 | 1 << 63  # RW, US, G and NX


class Loss(StrEnum):
    """What the tables took from a cached translation."""

    PRESENCE = "presence"
    FRAME = "frame"
    PERMISSION = "permission"
    DIRTY = "dirty"


@dataclass(frozen=True, slots=True)
class TlbEntry:
    """A cached translation. `cached` is the leaf as it was walked, and `entry` its address.

    `current` is the last entry of a walk now, and `lost` is None while that walk upholds it.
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
    vaddr, size = page & ~0xFFF, 1 << (page & 0xFFF)
    bits = bits_in(leaf & ~_RIGHTS | rights, 1 if size == 4096 else 2)
    return TlbEntry(vaddr, size, frame, bits, entry, leaf, current, lost)
