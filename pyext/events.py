"""The log: everything that entered the CPU or RAM from outside, and the MMU's own writes."""

import re
from dataclasses import dataclass
from enum import StrEnum

from .errors import ArgumentError


# The order is that of their numbers in the log.
class EventKind(StrEnum):
    """The kind of an `Event`. Each member equals its name as a string, such as "interrupt"."""

    PORT = "port"
    MMIO = "mmio"
    TSC = "tsc"
    RANDOM = "random"
    CPUID = "cpuid"
    RDMSR = "rdmsr"
    WRMSR = "wrmsr"
    CR8 = "cr8"
    INTERRUPT = "interrupt"
    NMI = "nmi"
    TRAP = "trap"
    MMU = "mmu"
    DMA = "dma"
    MAP = "map"
    RESET = "reset"
    CONSOLE = "console"
    FAULT = "fault"
    PATCH = "patch"
    DIVERGENCE = "divergence"
    EXCEPTION = "exception"
    TRIPLE_FAULT = "triple-fault"
    SWITCH = "switch"
    FILL = "fill"
    RESULT = "result"
    SCREEN = "screen"
    DISK_READ = "disk-read"
    DISK_WRITE = "disk-write"
    DISK_FLUSH = "disk-flush"


WITH_VECTOR = {EventKind.EXCEPTION, EventKind.INTERRUPT, EventKind.NMI, EventKind.TRAP}
OF_DISKS = {EventKind.DISK_READ, EventKind.DISK_WRITE, EventKind.DISK_FLUSH}

_MNEMONICS = "DE DB NMI BP OF BR UD NM DF - TS NP SS GP PF - MF AC MC XM VE CP".split()
_VECTORS = {name: vector for vector, name in enumerate(_MNEMONICS) if name != "-"}
_NAMES = {vector: f"#{name}" for name, vector in _VECTORS.items() if name != "NMI"}
_WITH_ERROR_CODE = {_VECTORS[name] for name in "DF TS NP SS GP PF AC CP".split()}


@dataclass(frozen=True, slots=True)
class Event:
    """Something that entered the machine from outside, a write by the MMU, or an exception.

    `time` is the step in which it happened, and `rip` is where the CPU was then. The meaning of
    `address`, `value` and `size` depends on `kind`: db-schema/README.md has the table.
    `cpu` is the number of the CPU that was running, or in a reset of the one that is reset.
    """

    time: int
    kind: EventKind
    rip: int
    address: int
    value: int
    size: int
    cpu: int = 0

    @property
    def vector(self) -> int | None:
        """The vector of an exception, an interrupt, an NMI or a trap, and otherwise None."""
        return self.value % 2**32 if self.kind in WITH_VECTOR else None

    @property
    def error_code(self) -> int | None:
        """The error code of an exception that has one, and otherwise None."""
        has_one = self.kind is EventKind.EXCEPTION and self.vector in _WITH_ERROR_CODE
        return self.value >> 32 if has_one else None

    @property
    def cr2(self) -> int | None:
        """The address that caused a page fault, or None for any other event."""
        is_page_fault = self.kind is EventKind.EXCEPTION and self.vector == _VECTORS["PF"]
        return self.address if is_page_fault else None

    @property
    def drive(self) -> int | None:
        """The number of the drive in a disk event, or None for any other event."""
        return self.value >> 48 & 0x7FFF if self.kind in OF_DISKS else None

    @property
    def length(self) -> int | None:
        """How many bytes from `address` on a drive read or wrote, or None for any other event."""
        return self.value % 2**48 if self.kind in OF_DISKS else None


def exception_name(vector: int) -> str:
    return _NAMES.get(vector, f"vector {vector:#x}")


def vector_number(given: object) -> int:
    """From such as 13, "13", "0xd", "GP" or "#gp"."""
    word = str(given).strip().upper()
    if re.fullmatch("[0-9]{1,3}|0X[0-9A-F]{1,2}", word):
        if (number := int(word, 16 if "X" in word else 10)) < 256:
            return number
    elif word.removeprefix("#") in _VECTORS:
        return _VECTORS[word.removeprefix("#")]
    raise ArgumentError(
        f"{given!r} is no vector; give a number up to 255, or one of {', '.join(_VECTORS)}"
    )


def event_kind(name: str) -> EventKind:
    try:
        return EventKind(name.strip().lower())
    except ValueError:
        raise ArgumentError(
            f"{name!r} is no kind of event; the kinds are {', '.join(EventKind)}"
        ) from None
