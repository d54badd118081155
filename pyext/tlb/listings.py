"""The TLB and its stale uses as text that a person can read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ..debugger.listings import changed_bits, table
from ..notation import size_text
from ..paging.entries import LEVEL_NAMES, PteChange, in_bit_order
from ..recording import Recording
from .entries import Loss, TlbEntry
from .stale import MOST_USES, Access, StaleUse

_LOST = {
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
            f"lost {_LOST[entry.lost]}: now {entry.current:#x}" if entry.lost else "",
        )
        for entry in entries
    ]
    return table(("address", "size", "frame", "bits", "entry", "stale"), rows)


def tlb_count(entries: Sequence[TlbEntry]) -> str:
    stale = sum(entry.lost is not None for entry in entries)
    return f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}, {stale} stale"


def _counted(access: Access, count: int) -> str:
    plural = "es" if access is Access.FETCH else "s"
    return f"{count} {access}{plural if count > 1 else ''}"


def _finding(store: PteChange, uses: list[StaleUse], place: Callable[[int, int], str]) -> str:
    accesses = " and ".join(_counted(*pair) for pair in Counter(u.access for u in uses).items())
    pages = sorted({use.vaddr & ~0xFFF for use in uses})
    where = f"page {pages[0]:#x}" if len(pages) == 1 else f"{len(pages)} pages from {pages[0]:#x}"
    lost = " and ".join(dict.fromkeys(_LOST[use.lost] for use in uses))
    lines = [
        f"{accesses} in {where} after the entry lost {lost}",
        f"  never flushed: time {store.time}, by {store.by} at {place(store.rip, store.time)}",
        f"                 {LEVEL_NAMES[store.level]} {store.entry:#x} went from {store.old:#x} "
        f"to {store.new:#x} ({changed_bits(store)})",
    ]
    for label, use in (("first use:", uses[0]), ("last use:", uses[-1]))[: len(uses)]:
        code = place(use.rip, use.time)
        lines.append(f"  {label:<15}time {use.time}, {use.access} of {use.vaddr:#x} at {code}")
    return "\n".join(lines)


def no_stale_use(recording: Recording) -> str:
    reach = f" up to time {recording.end}, where the recording breaks off"
    return "no access went through a stale TLB entry" + reach * (not recording.info()["complete"])


def stale_report(uses: Sequence[StaleUse], recording: Recording) -> str:
    """One finding for each store, so that a hot loop does not bury a single access."""
    by_store = defaultdict(list)
    for use in uses:
        by_store[use.change].append(use)
    findings = [_finding(store, its, recording.code_place) for store, its in by_store.items()]
    if len(uses) >= MOST_USES:
        findings.append(f"After the first {MOST_USES} uses, each stale translation counts once.")
    return "\n\n".join(findings) or no_stale_use(recording)
