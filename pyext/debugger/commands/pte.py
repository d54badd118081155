"""The `pte` commands."""

from collections.abc import Iterator

from ...analysis.paging import questions
from ...analysis.paging.causes import Causes
from ...analysis.paging.wording import writer
from ...errors import ArgumentError, ReplayError, TimeError
from ...linux.callers import Callers
from ...listings.changes import history_table, walk_table
from ...text.notation import parse_address
from ...x86.entries import FRAME, PteChange, bit_or_frame, flips_in_leaf, frame_moves
from .table import Session, command, since_start

_WRITE, _FETCH = 1 << 1, 1 << 4  # in a page fault's error code


@command("pte walk", "ADDR", "$sp")
def _walk(session: Session, address: str) -> str:
    """Show the page-table walk for an address now, with decoded bits."""
    vaddr = parse_address(address)
    entries = session.cpu.walk(vaddr)
    if not entries:
        return f"no page table covers {vaddr:#x} now{session.on_cpu(session.cpu.number)}"
    return session.naming_cpu(walk_table(entries, session.recording.symbols))


@command("pte history", "ADDR", "&jiffies_64")
def _history(session: Session, address: str) -> str:
    """Show every change to the address's leaf entry, in all address spaces."""
    vaddr = parse_address(address)
    questions.check_address(session.recording.paging_modes, vaddr)
    changes = session.recording.pte_history(vaddr)
    if not changes:
        return f"no page-table entry of {vaddr:#x} ever changes"
    return history_table(changes, session.scout, session.recording.symbols)


def _past(session: Session, vaddr: int, bit: str) -> list[PteChange]:
    """The history up to now, oldest first: of this address space, if it maps the address."""
    questions.check_address(session.recording.paging_modes, vaddr, bit=bit)
    cpu = session.cpu
    changes = session.recording.pte_history(vaddr, end=cpu.time)
    walk = cpu.walk(vaddr)
    if walk and walk[-1].value:
        own = session.recording.pte_history(vaddr, cr3=cpu.regs.cr3, end=cpu.time)
        # A shared table is older than the address space, so go by the entries.
        entries = {change.entry for change in own}
        changes = [change for change in changes if change.entry in entries] or changes
    return changes


def _when_and_who(session: Session, change: PteChange) -> str:
    where = session.recording.code_place(change.rip, change.time)
    author = Callers(session.scout).words_for(change)
    return f"at time {change.time} by {writer(change, session.recording.cpus)}, RIP {where}{author}"


def _summary(session: Session, name: str, what: str, change: PteChange | None) -> str:
    if not change:
        return f"{name} never {what} before now"
    return f"{name} last {what} {_when_and_who(session, change)}"


def _last_set(past: list[PteChange], name: str) -> PteChange | None:
    if name == FRAME:
        return next(reversed(frame_moves(past)), None)
    return next((change for change in reversed(past) if flips_in_leaf(change, name, True)), None)


def _causes(
    session: Session, vaddr: int, past: list[PteChange], change: PteChange, name: str
) -> Iterator[str]:
    """The lines that lead from a store which set a bit to the access behind it."""
    causes, first = Causes(session.recording, session.scout, vaddr), change
    if restoration := causes.restoration(past, change, name):
        cleared = restoration.cleared.time
        yield f"  that store only restored it: the entry was cleared at time {cleared}"
        if not restoration.first:
            yield f"  {name} was first set before the recording's start"
            return
        first = restoration.first
        yield f"  {name} first set {_when_and_who(session, first)}"
    if fault := causes.fault_served_by(first):
        code = fault.error_code or 0
        access = "write" if code & _WRITE else "fetch" if code & _FETCH else "read"
        where = session.recording.code_place(fault.rip, fault.time)
        when = f"at time {fault.time}{session.on_cpu(fault.cpu)}"
        yield f"  for the page fault of a {access} {when}, RIP {where}"


def _set_report(session: Session, vaddr: int, past: list[PteChange], name: str) -> str:
    change = _last_set(past, name)
    if name == FRAME:
        return _summary(session, name, "changed", change)
    lines = [_summary(session, name, "set", change)]
    try:
        lines.extend(_causes(session, vaddr, past, change, name) if change else ())
    except (ReplayError, TimeError) as error:
        lines.append(f"  what led to that store is not known: {error}")
    return "\n".join(lines)


@command("pte when", "ADDR BIT", "0x401000 dirty")
def _when_bit(session: Session, address: str, bit: str) -> str:
    """Show when a bit of an address's leaf entry was last set and last cleared, and by whom.

    If the store only restored an entry that was cleared, it also shows what first set the bit.
    In place of a bit, `frame` asks when the entry was last made to point somewhere else.
    """
    name, vaddr = bit_or_frame(bit), parse_address(address)
    past = _past(session, vaddr, name)
    report = _set_report(session, vaddr, past, name)
    if name == FRAME:
        return report
    last_cleared = next((one for one in reversed(past) if flips_in_leaf(one, name, False)), None)
    return f"{report}\n{_summary(session, name, 'cleared', last_cleared)}"


@command("pte goto", "ADDR BIT", "0x401000 dirty")
def _goto(session: Session, address: str, bit: str) -> str:
    """Go to the instruction that last set a bit of an address's leaf entry, or its frame."""
    name, vaddr = bit_or_frame(bit), parse_address(address)
    past = _past(session, vaddr, name)
    change = _last_set(past, name)
    if not change:
        what = "changed" if name == FRAME else "set"
        raise ArgumentError(
            f"{name} of {vaddr:#x} was never {what} before now{since_start(session)}"
        )
    report = _set_report(session, vaddr, past, name)
    session.travel(change.time)
    return report
