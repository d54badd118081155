"""The debugger's commands. Each is written once, here, and needs no debugger to run.

gdb and lldb make a command of their own from each row of `COMMANDS`. They evaluate a parameter
named ADDR or TIME as an expression, and pass the others on as typed.
"""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from ..errors import ArgumentError, CutOffWarning
from ..machine import LARGEST_WATCH, Machine
from ..notation import parse_address, parse_size, parse_steps, parse_time, printable
from ..paging import questions
from ..paging.entries import FRAME, PteChange, bit_or_frame
from ..recording import Recording
from ..tlb import listings as tlb_listings
from . import console, isolation, listings
from .symbols import Symbols

_BITS = "present writable user accessed dirty global frame P RW US PWT PCD A D PS PAT G NX".split()
# Parameters that take the rest of the line.
_PHRASES = ("TEXT", "NAME", "TIME")
_PAGE = 4096


@dataclass
class Session:
    """What a debugger is attached to."""

    recording: Recording
    machine: Machine
    symbols: Symbols | None = None
    enter_handlers: bool = False
    # Where the machine stood before each command that moved it.
    departures: list[int] = field(default_factory=list)
    commands: list["Command"] = field(default_factory=lambda: COMMANDS)

    def __post_init__(self) -> None:
        self.machine.outlive_engines()

    @cached_property
    def stale_report(self) -> str:
        return tlb_listings.stale_report(self.recording.stale_uses(), self.recording)

    @cached_property
    def scout(self) -> Machine:
        """A second machine, to look at other times without moving the debugger's."""
        scout = self.recording.replay()
        scout.outlive_engines()
        return scout

    def travel(self, time: int) -> None:
        """Move the machine so that `seek undo` brings it back."""
        departure = self.machine.time
        self.machine.seek(time)
        self.departures.append(departure)


@dataclass(frozen=True)
class Command:
    """`run` takes the session and a string for each parameter given, and returns what to print."""

    name: str
    # Such as "ADDR [SIZE]".
    parameters: str
    # Arguments as they are typed in a debugger.
    example: str
    run: Callable[..., str]

    @property
    def usage(self) -> str:
        return f"{self.name} {self.parameters}".strip()

    @property
    def description(self) -> str:
        return inspect.getdoc(self.run) or ""

    def arguments(self, text: str) -> list[str]:
        kinds = self.parameters.split()
        is_phrase = len(kinds) == 1 and kinds[0].strip("[]") in _PHRASES
        words = text.strip().split(maxsplit=0 if is_phrase else -1)
        if not sum(not kind.startswith("[") for kind in kinds) <= len(words) <= len(kinds):
            raise ArgumentError(f"usage: {self.usage}")
        return words


COMMANDS: list[Command] = []


def command(
    name: str, parameters: str = "", example: str = ""
) -> Callable[[Callable[..., str]], Callable[..., str]]:
    """Add a command. Its docstring is its help, and the first line of that is its summary."""

    def register(run: Callable[..., str]) -> Callable[..., str]:
        COMMANDS.append(Command(name, parameters, example, run))
        return run

    return register


def _run(session: Session, found: Command, arguments: list[str]) -> str:
    """Warnings go to the debugger with the output, and not to where the stub runs."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CutOffWarning)
        output = found.run(session, *arguments)
    notes = dict.fromkeys(f"warning: {warning.message}" for warning in caught)
    return "\n".join([*notes, output])


def _since_start(session: Session) -> str:
    start = session.recording.start
    return f" and since the recording's start at time {start}" if start else ""


def execute(session: Session, line: str) -> str:
    """Run a command line, and return what to print."""
    for found in sorted(session.commands, key=lambda one: -len(one.name)):
        name = found.name.split()
        words = line.split(maxsplit=len(name))
        if words[: len(name)] == name:
            return _run(session, found, found.arguments("".join(words[len(name) :])))
    if not line.strip():
        return _help(session)
    family = [one.usage for one in session.commands if one.name.split()[0] == line.split()[0]]
    if family:
        raise ArgumentError(f"usage: {' | '.join(family)}")
    raise ArgumentError(f"{line.strip()!r} is not a command; try `monitor help`")


def choices(session: Session, parameter: str) -> list[str]:
    """The words with which to complete a parameter."""
    kind = parameter.strip("[]")
    if kind in ("TIME", "NAME"):
        marks = [printable(name) for name in session.recording.bookmarks]
        return ["start", "end", "undo", *marks] if kind == "TIME" else marks
    return _BITS if kind == "BIT" else kind.split("|") if "|" in kind else []


@command("help", "[TEXT]", "pte when")
def _help(session: Session, name: str = "") -> str:
    """List the commands, or explain one."""
    listed = [
        one for one in session.commands if one.name.split()[: len(name.split())] == name.split()
    ]
    if not listed:
        raise ArgumentError(f"{name!r} is not a command")
    listed = [one for one in listed if one.name.split() == name.split()] or listed
    if len(listed) == 1:
        [one] = listed
        return f"{one.description}\nUsage: {one.usage}\nExample: {one.name} {one.example}".strip()
    rows = [(one.usage, one.description.partition("\n")[0]) for one in listed]
    return listings.table(("command", "what it does"), rows)


@command("when")
def _when(session: Session) -> str:
    """Show the current time: the number of steps since the recording began."""
    return f"time {session.machine.time}"


@command("where")
def _where(session: Session) -> str:
    """Show the next instruction at its linear address, in 16-, 32- or 64-bit code."""
    return listings.place(session.machine)


@command("seek", "TIME", "50%")
def _seek(session: Session, time: str) -> str:
    """Go to a time, to start, to end, to N% of the recording, or to a bookmark.

    +N and -N go that many steps from now.
    `seek undo` goes back to before the last seek, last, console or pte goto, and can be repeated.
    """
    if time.lower() in ("undo", "-"):
        if not session.departures:
            raise ArgumentError("there is no seek to undo")
        session.machine.seek(session.departures[-1])
        session.departures.pop()
    elif (steps := parse_steps(time)) is not None:
        session.travel(session.machine.time + steps)
    else:
        session.travel(parse_time(time, session.recording))
    return _when(session)


@command("mark", "NAME", "before the oops")
def _mark(session: Session, name: str) -> str:
    """Name the current time, and keep that bookmark in the recording."""
    bookmarks, now = session.recording.bookmarks, session.machine.time
    before = bookmarks.get(name, now)
    bookmarks[name] = now
    moved = f", and no longer time {before}" if before != now else ""
    unsaved = "" if bookmarks.saved else "; the recording is read-only, so this is not saved"
    return f"{name} is time {now}{moved}{unsaved}"


@command("marks")
def _marks(session: Session) -> str:
    """List the bookmarks."""
    rows = [(printable(name), str(time)) for name, time in session.recording.bookmarks.items()]
    return listings.table(("name", "time"), rows) if rows else "there are no bookmarks"


@command("unmark", "NAME", "before the oops")
def _unmark(session: Session, name: str) -> str:
    """Remove a bookmark."""
    time = session.recording.bookmarks.pop(name, None)
    if time is None:
        raise ArgumentError(f"there is no bookmark {name!r}")
    return f"{name} was time {time}"


def _frames(machine: Machine, vaddr: int, size: int) -> list[tuple[int, int]]:
    if not 1 <= size <= LARGEST_WATCH:
        raise ArgumentError(f"last looks at 1 to {LARGEST_WATCH} bytes, not {size}")
    pieces, end = [], vaddr + size
    while vaddr < end:
        hidden = isolation.physical_address(machine, vaddr)
        paddr = machine.physical_address(vaddr) if hidden is None else hidden
        pieces.append((paddr, min(end - vaddr, _PAGE - vaddr % _PAGE)))
        vaddr += pieces[-1][1]
    return pieces


@command("last", "ADDR [SIZE]", "init_task.tasks.next")
def _last(session: Session, address: str, size: str = "1") -> str:
    """Go to the last write of a variable, or of the byte at an address.

    A write through another mapping of the frame counts, and so does one by DMA or by the MMU.
    The machine stops before the write, so another `last` goes on to the one before that.
    """
    vaddr, count = parse_address(address), parse_size(size)
    what = f"the {count} bytes at {vaddr:#x}" if count > 1 else f"the byte at {vaddr:#x}"
    write = session.machine.last_write_phys(_frames(session.machine, vaddr, count))
    if not write:
        raise ArgumentError(f"nothing has written {what} before now{_since_start(session)}")
    session.travel(write.time)
    values = f": {write.old:#x} -> {write.new:#x}" if count <= 16 else ""
    where = listings.code_address(write.rip, session.machine.name_at(write.rip))
    return f"last write at time {write.time} by {write.by}, RIP {where}\n{what}{values}"


@command("console", "[TEXT]", "BUG:")
def _console(session: Session, text: str = "") -> str:
    """Show the guest's output so far, or go to where it printed some text.

    Of several lines with that text, it takes the last before now, or else the first.
    """
    now = session.machine.time
    if not text:
        return console.output_before(session.recording, now) or "the guest has printed nothing yet"
    matches = console.find(session.recording, text)
    if not matches:
        start = session.recording.start
        since = f" after time {start}, where the recording starts" if start else ""
        raise ArgumentError(f"the guest never prints {text!r}{since}")
    index = max(sum(match.time < now for match in matches) - 1, 0)
    session.travel(matches[index].time)
    which = f", line {index + 1} of {len(matches)} with this text" if len(matches) > 1 else ""
    return f"printed at time {matches[index].time}{which}:\n{matches[index].line}"


@command("enter-handlers", "[on|off]", "on")
def _enter_handlers(session: Session, setting: str = "") -> str:
    """Set whether single steps enter interrupt and fault handlers.

    While it is off, a step passes over any handler that returns. Breakpoints in it still hit.
    """
    if setting.lower() not in ("", "on", "off"):
        raise ArgumentError("usage: enter-handlers [on|off]")
    if setting:
        session.enter_handlers = setting.lower() == "on"
    return f"single steps {'enter' if session.enter_handlers else 'pass over'} handlers"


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
            f"{name} of {vaddr:#x} was never {what} before now{_since_start(session)}"
        )
    session.travel(change.time)
    return f"{name} {_summary(session, what, change)}"


@command("tlb", "[ADDR]", "$sp")
def _tlb(session: Session, address: str = "") -> str:
    """Show what the TLB holds now, or its entry for one address, and which entries are stale.

    `tlb stale` finds the accesses that went through such entries.
    """
    vaddr = parse_address(address) if address else None
    entries = session.machine.tlb(vaddr)
    if not entries:
        return "the TLB is empty" if vaddr is None else f"the TLB has no entry for {vaddr:#x}"
    listing = tlb_listings.tlb_table(entries)
    return f"{listing}\n{tlb_listings.tlb_count(entries)}" if vaddr is None else listing


@command("tlb stale")
def _tlb_stale(session: Session) -> str:
    """Find each access through a stale TLB entry, and the store that was never flushed.

    The first time, this replays the whole recording.
    """
    return session.stale_report
