"""One debugger's connection, and the table that maps its packets to handlers."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from backwalk.debugger.commands import Session
from backwalk.engine.protocol import StopReason
from backwalk.machine import Cpu, Machine
from backwalk.triggers import Trigger

from .course import Course
from .description import Architecture, Register, registers
from .libraries import Libraries
from .threads import Mentioned
from .wire import Wire

OK = "OK"
UNSUPPORTED = ""
FAILED = "E01"
HEX = "([0-9a-fA-F]{1,16})"
THREAD = "(-1|[0-9a-fA-F]{1,16})"


class Parting(Enum):
    """How a debugger has left. It matters only to a guest that the debugger was steering."""

    DISCONNECT = auto()
    DETACH = auto()
    KILL = auto()


@dataclass
class Connection:
    wire: Wire
    session: Session
    architecture: Architecture
    # Shows a message where the stub runs, for what the protocol cannot carry.
    notify: Callable[[str], None]
    threads: Mentioned
    features: set[str] = field(default_factory=set)
    # By the type of their Z packet, address and length.
    triggers: dict[tuple[int, int, int], list[Trigger]] = field(default_factory=dict)
    # Breakpoints that the debugger took out to step off them, by the time and their address.
    lifted: dict[int, dict[int, list[Trigger]]] = field(default_factory=dict)
    # Until the next prompt: the threads that the breakpoint at an address is for. Those under
    # None are for every address that is not listed. Without an entry, it is for all threads.
    breakpoint_threads: dict[int | None, list[int]] = field(default_factory=dict)
    # Whether a step backwards goes on through Linux's thunks.
    passes_thunks: bool = False
    # Whether a step in 16-bit code passes over a call. gdb's script asks for it in `next`.
    passes_calls: bool = False
    libraries: Libraries = field(default_factory=Libraries)
    course: Course | None = None
    last_stop: str = ""
    asked_which_thread: bool = False
    physical_memory: bool = False
    is_lldb: bool = False
    # LLDB has no packet to go backwards. While this is a time, its resumes go back towards it.
    aim: int | None = None
    aims_forwards: bool = False
    parting: Parting = Parting.DISCONNECT

    @property
    def machine(self) -> Machine:
        return self.session.machine

    @property
    def imitates_qemu(self) -> bool:
        """Then RIP is an offset in its segment, as scripts that were written for QEMU expect."""
        return self.session.guest is not None

    @property
    def registers(self) -> tuple[Register, ...]:
        return registers(self.architecture, "rip" if self.imitates_qemu else "pc")

    @property
    def is_gdb(self) -> bool:
        return "QThreadEvents+" in self.features

    @property
    def cpu(self) -> Cpu:
        """The one whose registers and memory the debugger is reading."""
        return self.session.threads[self.threads.general]

    @property
    def names_threads(self) -> bool:
        """The only CPU of a machine needs no name."""
        return self.session.has_several_cpus or self.session.process is not None

    def name_field(self, thread: int) -> str:
        """For a stop reply to LLDB."""
        return f"hexname:{self.session.threads.name(thread).encode().hex()};"

    def is_at_breakpoint(self, cpu: Cpu) -> bool:
        return any(
            (one.reason, one.address) == (StopReason.BREAKPOINT, cpu.regs.pc)
            for one in self.all_triggers
        )

    @property
    def all_triggers(self) -> list[Trigger]:
        found, elsewhere = [], self.breakpoint_threads.get(None)
        for (_kind, address, _length), listed in self.triggers.items():
            is_code = listed[0].reason is StopReason.BREAKPOINT
            some = self.breakpoint_threads.get(address, elsewhere) if is_code else None
            found += self.session.threads.limited(listed, some) if some else listed
        return found

    def print(self, text: str) -> None:
        """Show text on the debugger's console. Allowed only during a run or a monitor command."""
        data = f"{text}\n".encode()
        for start in range(0, len(data), 1024):
            self.wire.send(f"O{data[start : start + 1024].hex()}")
            self.wire.poll()  # unread acknowledgements would block the debugger


def part_of(document: str, offset: str, length: str) -> str:
    """The reply to a qXfer read."""
    rest = document[int(offset, 16) :]
    return ("m" if len(rest) > int(length, 16) else "l") + rest[: int(length, 16)]


Handler = Callable[..., str]
HANDLERS: list[tuple[re.Pattern[str], Handler]] = []


def handles(pattern: str) -> Callable[[Handler], Handler]:
    """Register a function from the connection and the pattern's groups to the reply."""

    def register(handler: Handler) -> Handler:
        HANDLERS.append((re.compile(pattern, re.DOTALL), handler))
        return handler

    return register
