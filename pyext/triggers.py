"""Breakpoints and watchpoints, and what a run or a search finds with them."""

from dataclasses import dataclass, field
from typing import Protocol

from .engine.conditions import Condition
from .engine.protocol import StopReason
from .errors import ArgumentError
from .text.ranges import checked_address, whole_number
from .x86.entries import Writer

LARGEST_WATCH = 1 << 20


def checked_cpu(number: int, count: int) -> int:
    if not 0 <= whole_number(number, "the number of a CPU") < count:
        those = f"CPUs 0 to {count - 1}" if count > 1 else "only CPU 0"
        raise ArgumentError(f"there is no CPU {number}: the recording has {those}")
    return number


def shared_times(one: range, other: range) -> range:
    return range(max(one.start, other.start), max(min(one.stop, other.stop), 0))


class Anchor(Protocol):
    """The symbol of a Linux module that a trigger moves with."""

    @property
    def name(self) -> str: ...

    @property
    def address(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Trigger:
    """A breakpoint or a watchpoint, to give to `Machine.run`.

    With the reason `BREAKPOINT`, `address` is the linear address of an instruction. With `WRITE`,
    `READ` or `ACCESS`, the trigger watches `size` bytes from the virtual address `address`. If
    `physical` is true, the address is physical, and an access through any mapping hits it.

    Only a breakpoint can have a `condition`, which is how gdb's conditions reach the engine.
    `anchor` is set by `Machine.anchored`. Any CPU can hit the trigger, unless `cpu` is the number
    of one. Then only the steps in that CPU's turns can. Likewise, `root` limits it to the address
    space whose top table is at that physical address, and `times` to the steps in a range. In a
    run of a `ProcessReplay`, `thread` limits it to the thread with that id.

    `MODE_CHANGE` ignores the address. It stops a run as a watchpoint does, at each step that enters
    user mode or leaves it.

    >>> machine.run(rec.end, Trigger(StopReason.WRITE, 0x40000000, 8))
    """

    reason: StopReason
    address: int
    size: int = 1
    physical: bool = False
    condition: Condition | None = None
    anchor: Anchor | None = None
    cpu: int | None = None
    root: int | None = None
    times: range | None = None
    thread: int | None = None

    def __post_init__(self) -> None:
        checked_address(self.address)
        checked_address(self.root or 0)
        if self.reason in (StopReason.LIMIT, StopReason.INTERRUPTED):
            raise ArgumentError(f"{self.reason} is neither a breakpoint nor a watchpoint")
        if not 1 <= self.size <= min(LARGEST_WATCH, 2**64 - self.address):
            raise ArgumentError(f"a watchpoint covers 1 to {LARGEST_WATCH} bytes of memory")
        if self.physical if self.reason is StopReason.BREAKPOINT else self.condition:
            raise ArgumentError("a breakpoint cannot be physical, nor a watchpoint conditional")


@dataclass(frozen=True, slots=True)
class Stop:
    """Where a run ended, and why.

    `address` is the address of the breakpoint, or of the first watched byte that was accessed. It
    is None if no trigger was hit. `cpu` is the number of the CPU that hit it, or that is running.
    After a move of a `ProcessReplay`, `thread` is the id of the thread that stopped.
    """

    reason: StopReason
    time: int
    address: int | None
    cpu: int = 0
    thread: int | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Write:
    """A write that `Machine.last_write` found.

    At `time` the write has not happened yet, and `rip` is the instruction that is about to run.
    `old` and `new` hold all the bytes that you asked about, as a little-endian number. `by` says
    whether the CPU, the MMU or a device wrote, and `cpu` is the number of the CPU that was running.
    """

    time: int
    rip: int
    old: int
    new: int
    by: Writer
    cpu: int = 0
