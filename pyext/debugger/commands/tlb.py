"""The `tlb` commands."""

from ...listings.tlb import tlb_listing
from ...text.notation import parse_address
from .table import Session, command


@command("tlb", "[ADDR]", "$sp")
def _tlb(session: Session, address: str = "") -> str:
    """Show what the TLB holds now, or its entries for one address, and which entries are stale.

    The cached upper entries of the page tables follow the pages. `tlb stale` finds the accesses
    that went through stale entries.
    """
    vaddr = parse_address(address) if address else None
    entries = session.cpu.tlb(vaddr, everything=True)
    if not entries:
        lack = "is empty" if vaddr is None else f"has no entry for {vaddr:#x}"
        return f"the TLB{session.on_cpu(session.cpu.number)} {lack}"
    return session.naming_cpu(tlb_listing(entries, with_counts=vaddr is None))


@command("tlb stale")
def _tlb_stale(session: Session) -> str:
    """Find missing TLB flushes, by the accesses that went through stale entries.

    The first time, this replays the whole recording.
    """
    return session.stale_report
