"""Backwalk: a time-travel debugger for whole x86 machines.

>>> with backwalk.open("run.db") as rec, rec.replay() as machine:
...     change = rec.when_set(0x40000000, "dirty")
...     machine.seek(change.time)
...     hex(machine.regs.rip)
'0x1011a4'
"""

import os

from .debugger.symbols import Symbols
from .disassembly import Instruction
from .errors import (
    AddressError,
    ArgumentError,
    ClusterError,
    CutOffWarning,
    DamageError,
    DamageWarning,
    DivergenceError,
    DroppedError,
    EngineError,
    Error,
    FormatError,
    ReplayError,
    SymbolWarning,
    TimeError,
)
from .events import Event, EventKind
from .linux.absent import AbsentEntry, AbsentKind
from .linux.processes import AddressSpace, Process
from .machine import Machine, Stop, StopReason, Trigger, Write
from .paging.entries import PageTableEntry, PteChange, Writer
from .paging.mappings import Mapping
from .paging.space import Difference, Region, Shift
from .paging.working_set import UsedPage
from .recording import Recording
from .registers import Registers
from .tlb.entries import Loss, TlbEntry
from .tlb.verdicts import Access, StaleUse, StaleVerdict
from .verify import Verdict

__all__ = [
    "AbsentEntry",
    "AbsentKind",
    "Access",
    "AddressError",
    "AddressSpace",
    "ArgumentError",
    "ClusterError",
    "CutOffWarning",
    "DamageError",
    "DamageWarning",
    "Difference",
    "DivergenceError",
    "DroppedError",
    "EngineError",
    "Error",
    "Event",
    "EventKind",
    "FormatError",
    "Instruction",
    "Loss",
    "Machine",
    "Mapping",
    "PageTableEntry",
    "Process",
    "PteChange",
    "Recording",
    "Region",
    "Registers",
    "ReplayError",
    "Shift",
    "StaleUse",
    "StaleVerdict",
    "Stop",
    "StopReason",
    "SymbolWarning",
    "Symbols",
    "TimeError",
    "TlbEntry",
    "Trigger",
    "UsedPage",
    "Verdict",
    "Write",
    "Writer",
    "open",
]


def open(path: str | os.PathLike[str], symbols: str | os.PathLike[str] | None = None) -> Recording:
    """Open a recording. Use it in a `with` block, or call its `close`.

    `symbols` is the kernel's ELF file, such as vmlinux.
    """
    return Recording(path, symbols)
