"""The TLB's entries as text that a person can read."""

from collections.abc import Sequence

from ..text.notation import size_text
from ..text.tables import table
from ..x86.entries import in_bit_order
from ..x86.tlb import Loss, TlbEntry

LOST = {
    Loss.PRESENCE: "its presence",
    Loss.FRAME: "its frame",
    Loss.PERMISSION: "a permission",
    Loss.DIRTY: "its dirty bit",
}


def tlb_table(entries: Sequence[TlbEntry]) -> str:
    rows = [
        (
            f"{entry.vaddr:#x}",
            size_text(entry.size),
            f"{entry.frame:#x}",
            " ".join(in_bit_order(entry.bits)),
            f"{entry.entry:#x}",
            f"lost {LOST[entry.lost]}: now {entry.current:#x}" if entry.lost else "",
        )
        for entry in entries
    ]
    return table(("address", "size", "frame", "bits", "entry", "stale"), rows)


def tlb_count(entries: Sequence[TlbEntry]) -> str:
    stale = sum(entry.lost is not None for entry in entries)
    return f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}, {stale} stale"
