"""Reads the machine as one of its CPUs sees it."""

from typing import Protocol

from ..engine.client import Engine
from ..engine.messages import Roster
from ..errors import AddressError, ArgumentError
from ..registers import Registers
from ..store import Store
from ..text.ranges import checked_address, checked_vaddr, whole_number
from ..x86.control import CR4_LA57
from ..x86.entries import PageTableEntry
from ..x86.modes import Paging
from ..x86.tlb import TlbEntry, selected

LARGEST_READ = 1 << 30


class Position(Protocol):
    store: Store
    engine: Engine
    time: int

    @property
    def roster(self) -> Roster: ...


class CpuReader:
    """Follows a position through time. With no number, it takes the CPU that is running then."""

    def __init__(self, at: Position, number: int | None) -> None:
        self._at = at
        self._number = number
        self._registers: tuple[int, Registers] | None = None

    @property
    def _cpu(self) -> int | None:
        if self._number is not None and self._number not in self._at.roster.present:
            raise ArgumentError(f"CPU {self._number} is not plugged in at time {self._at.time}")
        return self._number

    @property
    def regs(self) -> Registers:
        if not self._registers or self._registers[0] != self._at.time:
            self._registers = self._at.time, self._at.engine.state(self._at.time, self._cpu)
        return self._registers[1]

    def peek(self, address: int, size: int, physical: bool = False) -> bytes:
        address = checked_address(address)
        if not 0 <= whole_number(size, "a size") <= LARGEST_READ:
            raise ArgumentError(f"a read has 0 to {LARGEST_READ} bytes, not {size}")
        return self._at.engine.read(
            self._at.time, address, min(size, 2**64 - address), physical, self._cpu
        )

    def read(self, vaddr: int, size: int) -> bytes:
        found = self.peek(vaddr, size)
        if len(found) < size:
            missing = self._canonical(vaddr + len(found))
            raise AddressError(f"{missing:#x} is not mapped to RAM at time {self._at.time}")
        return found

    def read_phys(self, address: int, size: int) -> bytes:
        found = self.peek(address, size, physical=True)
        if len(found) < size:
            raise AddressError(f"physical address {address + len(found):#x} is not RAM or ROM")
        return found

    def walk(self, vaddr: int) -> list[PageTableEntry]:
        return self._at.engine.walk(self._at.time, self._canonical(vaddr), self._cpu)

    def translate(self, vaddr: int, root: int | None = None) -> int | None:
        vaddr, root = checked_address(vaddr), None if root is None else checked_address(root)
        return self._at.engine.translate(self._at.time, vaddr, root, self._cpu)

    def physical_address(self, vaddr: int) -> int:
        self.read(vaddr, 1)
        paddr = self.translate(vaddr)
        assert paddr is not None
        return paddr

    def tlb(self, vaddr: int | None, everything: bool = False) -> list[TlbEntry]:
        self._at.store.check_tlb_is_recorded()
        vaddr = None if vaddr is None else self._canonical(vaddr)
        entries = self._at.engine.tlb(self._at.time, vaddr, self._cpu)
        return selected(entries, vaddr is not None, everything)

    def _canonical(self, vaddr: int) -> int:
        paging = Paging.FIVE_LEVEL if self.regs.cr4 & CR4_LA57 else Paging.FOUR_LEVEL
        return checked_vaddr(vaddr, paging.vaddr_bits)
