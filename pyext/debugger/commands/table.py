"""What a command is, and how a line becomes a call of one."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ...errors import ArgumentError, CutOffWarning
from ...listings import stale as stale_listings
from ...machine import Cpu, Machine
from ...process import ProcessReplay
from ...recorder.run_control import RunControl
from ...recording import Recording
from ...symbols.table import Symbols
from ...text.notation import printable
from ...text.tables import table
from ..live_threads import LiveThreads
from ..loaded_files import UserFiles
from ..segmented.frames import OpenCalls
from ..segmented.modes import CodeModes
from ..segmented.stack import is_segmented
from ..threads import CpuThreads, ProcessThreads, Threads

_BITS = "present writable user accessed dirty global frame P RW US PWT PCD A D PS PAT G NX".split()
# Parameters that take the rest of the line.
_PHRASES = ("TEXT", "NAME", "TIME", "FILE")


class Position(NamedTuple):
    time: int
    thread: int
    pid: int | None


@dataclass
class Session:
    """What a debugger is attached to."""

    recording: Recording
    machine: Machine
    enter_handlers: bool = False
    keeps_copy: bool = False
    # Only if whoever types the commands has started this program too.
    may_write_files: bool = False
    # The id of the thread that commands work on. None is the running one.
    selected: int | None = None
    # The position before each command that moved the machine.
    departures: list[Position] = field(default_factory=list)
    commands: list["Command"] = field(default_factory=lambda: COMMANDS)
    # KASLR's offset as the front end has it, which its breakpoints rest on. None if it has none.
    known_offset: int | None = None
    # The one that is being debugged, unless the whole machine is.
    process: ProcessReplay | None = None
    # Only where the debugger stands in front of QEMU's -s, and decides when the guest runs.
    guest: RunControl | None = None

    def __post_init__(self) -> None:
        self.machine.outlive_engines()
        self.follow(self.process)

    def follow(self, process: ProcessReplay | None) -> None:
        self.process, self.selected = process, None
        self.threads = self.threads_in(self.machine)

    def threads_in(self, machine: Machine) -> Threads:
        if self.guest and not self.process and machine is self.machine:
            return LiveThreads(self.recording, machine, self.guest)
        if not self.process:
            return CpuThreads(self.recording, machine)
        process = self.process if machine is self.machine else self.process.on(machine)
        return ProcessThreads(self.recording, machine, process)

    @property
    def user_files(self) -> UserFiles | None:
        return self.process.life if self.process else None

    @property
    def may_have_threads(self) -> bool:
        """Whether the machine has several CPUs, or may have processes."""
        return self.has_several_cpus or not self.symbols or bool(self.symbols.linux_text)

    @property
    def symbols(self) -> Symbols | None:
        """In a live recording they move once the kernel has started."""
        return self.recording.symbols

    @property
    def has_several_cpus(self) -> bool:
        return self.recording.cpus > 1

    @property
    def present_cpus(self) -> list[int]:
        return (
            [cpu.number for cpu in self.machine.cpus if cpu.present]
            if self.has_several_cpus
            else [0]
        )

    @property
    def thread(self) -> int:
        """The id of the selected thread, or of the running one while that is not present."""
        return self.threads.or_running(self.selected)

    @property
    def cpu(self) -> Cpu:
        """That thread's registers and memory. In a process, it is a `Thread`."""
        return self.threads.view(self.thread)

    @property
    def position(self) -> Position:
        return Position(self.machine.time, self.thread, self.process.pid if self.process else None)

    def on_cpu(self, number: int) -> str:
        """Words to add to a sentence, which a recording of one CPU does without."""
        return f" on CPU {number}" if self.has_several_cpus else ""

    def naming_cpu(self, listing: str) -> str:
        return f"CPU {self.cpu.number}:\n{listing}" if self.has_several_cpus else listing

    @cached_property
    def stale_report(self) -> str:
        return stale_listings.missing_flushes(self.recording)

    @property
    def is_segmented(self) -> bool:
        """Whether the selected CPU's calls cannot be followed by the symbol file's tables."""
        bits = self.symbols.bits if self.symbols else 64
        return not self.process and is_segmented(self.cpu.regs, bits)

    @cached_property
    def open_calls(self) -> OpenCalls:
        return OpenCalls(self.scout)

    @cached_property
    def code_modes(self) -> CodeModes:
        return CodeModes(self.scout)

    @cached_property
    def scout(self) -> Machine:
        """A second machine, to look at other times without moving the debugger's."""
        scout = self.recording.replay()
        scout.outlive_engines()
        return scout

    def travel(self, time: int) -> None:
        """Move the machine so that `seek undo` brings it back, and select the running CPU."""
        departures = [*self.departures, self.position]
        try:
            self.machine.seek(time)
            self.departures, self.selected = departures, None
        except KeyboardInterrupt:
            if self.machine.time != departures[-1].time:
                self.departures, self.selected = departures, None
            raise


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


def since_start(session: Session) -> str:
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
    return table(("command", "what it does"), rows)
