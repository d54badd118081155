"""What the code that reads a kernel needs of a machine. `Machine` has all of it."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from ..engine.messages import CodePage
from ..registers import Registers
from ..triggers import Stop, Trigger
from ..x86.entries import PageTableEntry
from .table import Symbol


class NamedSymbols(Protocol):
    """A kernel's symbols by their names, from its file or from its memory."""

    def find(self, name: str) -> Symbol | None: ...

    def named(self, name: str) -> Symbol: ...

    def address_of(self, name: str) -> int: ...


class CpuState(Protocol):
    """The registers of one CPU, and the memory as it sees it."""

    @property
    def regs(self) -> Registers: ...

    def peek(self, address: int, size: int, physical: bool = False) -> bytes: ...

    def read(self, vaddr: int, size: int) -> bytes: ...

    def walk(self, vaddr: int) -> list[PageTableEntry]: ...

    def translate(self, vaddr: int, root: int | None = None) -> int | None: ...

    def physical_address(self, vaddr: int) -> int: ...


class NumberedCpu(CpuState, Protocol):
    @property
    def number(self) -> int: ...

    @property
    def present(self) -> bool: ...


class MachineState(CpuState, Protocol):
    """The machine at one time. As a `CpuState`, it is the CPU that is running."""

    @property
    def time(self) -> int: ...

    @property
    def cpu(self) -> int: ...

    @property
    def cpus(self) -> Sequence[NumberedCpu]: ...


class Replay(MachineState, Protocol):
    """A machine that can also go to other times."""

    def seek(self, time: int) -> None: ...

    def run(self, limit: int, triggers: Trigger | Iterable[Trigger] = ()) -> Stop: ...

    def _code_pages(self, interval: int) -> list[CodePage]: ...

    def close(self) -> None: ...
