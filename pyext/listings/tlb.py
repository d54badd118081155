"""The TLB's entries as text that a person can read."""

from collections.abc import Sequence

from ..text.notation import size_text
from ..text.tables import table
from ..x86.entries import LEVEL_NAMES, in_bit_order
from ..x86.tlb import Loss, TlbEntry, TlbKind

LOST = {
    Loss.PRESENCE: "its presence",
    Loss.FRAME: "its frame",
    Loss.PERMISSION: "a permission",
    Loss.DIRTY: "its dirty bit",
}


def _staleness(entry: TlbEntry) -> str:
    if entry.lost is None:
        return ""
    if entry.kind is not TlbKind.PAGE and entry.lost is Loss.FRAME:
        return f"changed: now {entry.current:#x}"
    return f"lost {LOST[entry.lost]}: now {entry.current:#x}"


def _table_of(entries: Sequence[TlbEntry], with_pcids: bool) -> str:
    """The entries are all pages, or none is."""
    are_pages = entries[0].kind is TlbKind.PAGE
    rows = [
        (
            *["all" if "G" in entry.bits else f"{entry.pcid:#x}"] * with_pcids,
            f"{entry.vaddr:#x}",
            size_text(entry.size),
            *[_holder(entry)] * (not are_pages),
            f"{entry.frame:#x}",
            " ".join(in_bit_order(entry.bits)),
            f"{entry.entry:#x}",
            _staleness(entry),
        )
        for entry in entries
    ]
    target = ["frame"] if are_pages else ["cached", "table"]
    return table(
        (*["pcid"] * with_pcids, "address", "size", *target, "bits", "entry", "stale"), rows
    )


def _holder(entry: TlbEntry) -> str:
    return LEVEL_NAMES[entry.level] + " register" * (entry.kind is TlbKind.REGISTER)


def _count(entries: Sequence[TlbEntry]) -> str:
    stale = sum(entry.lost is not None for entry in entries)
    upper = "" if entries[0].kind is TlbKind.PAGE else "upper "
    return f"{len(entries)} {upper}{'entry' if len(entries) == 1 else 'entries'}, {stale} stale"


def tlb_listing(entries: Sequence[TlbEntry], with_counts: bool) -> str:
    """The pages, and in a second table the upper entries. Each is in the order of PCIDs."""
    with_pcids = any(entry.pcid or not entry.active for entry in entries)
    ordered = sorted(entries, key=lambda entry: entry.pcid)
    pages = [entry for entry in ordered if entry.kind is TlbKind.PAGE]
    upper = [entry for entry in ordered if entry.kind is not TlbKind.PAGE]
    return "\n\n".join(
        _table_of(part, with_pcids) + f"\n{_count(part)}" * with_counts
        for part in (pages, upper)
        if part
    )
