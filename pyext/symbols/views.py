"""What the code that reads a kernel needs of a machine. `Machine` has all of it."""

from collections.abc import Iterable
from typing import Protocol

from ..registers import Registers
from ..triggers import Stop, Trigger
from ..x86.entries import PageTableEntry


class MachineState(Protocol):
    """The registers and the memory at one time."""

    @property
    def time(self) -> int: ...

    @property
    def regs(self) -> Registers: ...

    def peek(self, address: int, size: int, physical: bool = False) -> bytes: ...

    def read(self, vaddr: int, size: int) -> bytes: ...

    def walk(self, vaddr: int) -> list[PageTableEntry]: ...

    def translate(self, vaddr: int, root: int | None = None) -> int | None: ...

    def physical_address(self, vaddr: int) -> int: ...


class Replay(MachineState, Protocol):
    """A machine that can also go to other times."""

    def seek(self, time: int) -> None: ...

    def run(self, limit: int, triggers: Trigger | Iterable[Trigger] = ()) -> Stop: ...

    def close(self) -> None: ...
