"""All that `import backwalk` offers."""

import os

from .analysis.allocations.allocators import AllocationKind, Allocator
from .analysis.allocations.life import Allocation
from .analysis.calling.copy import MachineCopy
from .analysis.calls.call import Call, Entrance, PastCall
from .analysis.dataflow.hops import Hop, HopKind, Operand
from .analysis.disks.image import DiskImage
from .analysis.paging.mappings import Mapping
from .analysis.paging.space import Difference, Region, Shift
from .analysis.paging.working_set import UsedPage
from .analysis.races.race import Benign, Race, RacingAccess
from .analysis.screen.picture import Screen
from .analysis.screen.search import Appearance
from .analysis.tlb.verdicts import StaleUse
from .analysis.verify import Verdict
from .engine.protocol import Access, StaleVerdict, StopReason
from .errors import (
    AddressError,
    ArgumentError,
    CallError,
    ClusterError,
    CutOffWarning,
    DamageError,
    DamageWarning,
    DivergenceError,
    DroppedError,
    EngineError,
    Error,
    FormatError,
    PassPhraseError,
    ReplayError,
    SymbolWarning,
    TimeError,
)
from .events import Event, EventKind
from .linux.absent import AbsentEntry, AbsentKind
from .linux.modules import Folders as _Folders
from .linux.processes import AddressSpace, Process
from .linux.user.ending import Ending
from .linux.user.programs import UserFile
from .machine import Cpu, Machine
from .process import ProcessReplay, Thread
from .recording import Recording
from .registers import Registers
from .store.disks.rows import Drive
from .symbols.dwarf.values import Enumerator, Pointer, String
from .symbols.loaded import Definition, LoadedFile, Location, SourceLine
from .symbols.table import Symbols
from .triggers import Stop, Trigger, Write
from .x86.disassembly import Instruction
from .x86.entries import PageTableEntry, PteChange, Writer
from .x86.tlb import Loss, TlbEntry, TlbKind

__all__ = [
    "AbsentEntry",
    "AbsentKind",
    "Access",
    "AddressError",
    "AddressSpace",
    "Allocation",
    "AllocationKind",
    "Allocator",
    "Appearance",
    "ArgumentError",
    "Benign",
    "Call",
    "CallError",
    "ClusterError",
    "Cpu",
    "CutOffWarning",
    "DamageError",
    "DamageWarning",
    "Definition",
    "Difference",
    "DiskImage",
    "DivergenceError",
    "Drive",
    "DroppedError",
    "Ending",
    "EngineError",
    "Entrance",
    "Enumerator",
    "Error",
    "Event",
    "EventKind",
    "FormatError",
    "Hop",
    "HopKind",
    "Instruction",
    "LoadedFile",
    "Location",
    "Loss",
    "Machine",
    "MachineCopy",
    "Mapping",
    "Operand",
    "PageTableEntry",
    "PassPhraseError",
    "PastCall",
    "Pointer",
    "Process",
    "ProcessReplay",
    "PteChange",
    "Race",
    "RacingAccess",
    "Recording",
    "Region",
    "Registers",
    "ReplayError",
    "Screen",
    "Shift",
    "SourceLine",
    "StaleUse",
    "StaleVerdict",
    "Stop",
    "StopReason",
    "String",
    "SymbolWarning",
    "Symbols",
    "Thread",
    "TimeError",
    "TlbEntry",
    "TlbKind",
    "Trigger",
    "UsedPage",
    "UserFile",
    "Verdict",
    "Write",
    "Writer",
    "open",
]


def open(
    path: str | os.PathLike[str],
    symbols: str | os.PathLike[str] | None = None,
    modules: _Folders = (),
    sysroot: str | os.PathLike[str] | None = None,
    program: str | os.PathLike[str] | None = None,
    key: str | bytes | None = None,
) -> Recording:
    """Open a recording. Use the result in a `with` block, or call its `close`.

    `symbols` is the kernel's ELF file, such as vmlinux. Without it, you get addresses but no names.
    `modules` is a folder, or several, with the `.ko` files of Linux's modules. Those beside vmlinux
    are found without it.

    `sysroot` is a folder with the guest's programs and libraries, and `program` is one program with
    its symbols. Those of an initrd need neither. A program may also be given as `symbols`.

    `key` is the pass phrase of an encrypted recording. Without it, the pass phrase comes from the
    file that `BACKWALK_KEY_FILE` names. A recording that is not encrypted ignores both.

    >>> with backwalk.open("run.db", symbols="vmlinux") as rec, rec.replay() as machine:
    ...     machine.seek(rec.end)
    """
    return Recording(path, symbols, modules, sysroot, program, key)
