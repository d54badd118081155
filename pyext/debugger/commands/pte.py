"""The `pte` commands."""

from ...errors import ArgumentError
from ...notation import parse_address
from ...paging import questions
from ...paging.entries import FRAME, PteChange, bit_or_frame
from .. import listings
from .table import Session, command, since_start


@command("pte walk", "ADDR", "$sp")
def _walk(session: Session, address: str) -> str:
    """Show the page-table walk for an address now, with decoded bits."""
    vaddr = parse_address(address)
    entries = session.machine.walk(vaddr)
    return listings.walk_table(entries) if entries else f"no page table covers {vaddr:#x} now"


@command("pte history", "ADDR", "&jiffies_64")
def _history(session: Session, address: str) -> str:
    """Show every change to the address's leaf entry, in all address spaces."""
    vaddr = parse_address(address)
    questions.check_address(session.recording.paging_modes, vaddr)
    changes = session.recording.pte_history(vaddr)
    if not changes:
        return f"no page-table entry of {vaddr:#x} ever changes"
    return listings.history_table(changes, session.scout)


def _past(session: Session, vaddr: int, bit: str) -> list[PteChange]:
    """The history up to now, newest first: of this address space, if it maps the address."""
    questions.check_address(session.recording.paging_modes, vaddr, bit=bit)
    machine = session.machine
    changes = session.recording.pte_history(vaddr, end=machine.time)
    walk = machine.walk(vaddr)
    if walk and walk[-1].value:
        own = session.recording.pte_history(vaddr, cr3=machine.regs.cr3, end=machine.time)
        # A shared table is older than the address space, so go by the entries.
        entries = {change.entry for change in own}
        changes = [change for change in changes if change.entry in entries] or changes
    return changes[::-1]


def _summary(session: Session, what: str, change: PteChange | None) -> str:
    if not change:
        return f"never {what} before now"
    where = session.recording.code_place(change.rip, change.time)
    return f"last {what} at time {change.time} by {change.by}, RIP {where}"


def _last_set(past: list[PteChange], name: str) -> PteChange | None:
    if name == FRAME:
        return next(filter(listings.moves_frame, past), None)
    return next((change for change in past if name in change.set), None)


@command("pte when", "ADDR BIT", "0x401000 dirty")
def _when_bit(session: Session, address: str, bit: str) -> str:
    """Show when a bit of an address's leaf entry was last set and last cleared, and by whom.

    In place of a bit, `frame` asks when the entry was last made to point somewhere else.
    """
    name = bit_or_frame(bit)
    past = _past(session, parse_address(address), name)
    if name == FRAME:
        return f"{name} {_summary(session, 'changed', _last_set(past, name))}"
    last_cleared = next((change for change in past if name in change.cleared), None)
    return (
        f"{name} {_summary(session, 'set', _last_set(past, name))}\n"
        f"{name} {_summary(session, 'cleared', last_cleared)}"
    )


@command("pte goto", "ADDR BIT", "0x401000 dirty")
def _goto(session: Session, address: str, bit: str) -> str:
    """Go to the instruction that last set a bit of an address's leaf entry, or its frame."""
    name, vaddr = bit_or_frame(bit), parse_address(address)
    change = _last_set(_past(session, vaddr, name), name)
    what = "changed" if name == FRAME else "set"
    if not change:
        raise ArgumentError(
            f"{name} of {vaddr:#x} was never {what} before now{since_start(session)}"
        )
    session.travel(change.time)
    return f"{name} {_summary(session, what, change)}"
