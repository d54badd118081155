"""What the TLB holds at one time."""

import struct
from dataclasses import dataclass
from enum import StrEnum

from ..errors import ArgumentError
from ..store import Store
from .entries import bits_in

_RIGHTS = 1 << 1 | 1 << 2 | 1 << 8 | 1 << 63  # RW, US, G and NX


class Loss(StrEnum):
    """What the tables took from a cached translation, in the order of the engine's numbers."""

    PRESENCE = "presence"
    FRAME = "frame"
    PERMISSION = "permission"
    DIRTY = "dirty"


def loss_numbered(number: int) -> Loss:
    return list(Loss)[number - 1]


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


def check_tlb_is_recorded(store: Store) -> None:
    if store.fact("accel") == "kvm":
        raise ArgumentError(
            f"{store.name} was recorded under KVM, where the real TLB cannot be logged and is kept "
            "in step with the page tables, so no entry is ever stale; record with --accel tcg"
        )


def parse_entries(reply: bytes) -> list[TlbEntry]:
    entries = []
    for page, leaf, entry, rights, frame, current, lost in struct.iter_unpack("<7Q", reply):
        vaddr, size = page & ~0xFFF, 1 << (page & 0xFFF)
        bits = bits_in(leaf & ~_RIGHTS | rights, 1 if size == 4096 else 2)
        loss = loss_numbered(lost) if lost else None
        entries.append(TlbEntry(vaddr, size, frame, bits, entry, leaf, current, loss))
    return entries
