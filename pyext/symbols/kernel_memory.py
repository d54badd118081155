"""Reads a kernel's memory through whichever CPU maps it.

All CPUs share the kernel's part of the address space. But the one that is running may not see it
yet, for example while it is being started and is in real mode.
"""

from collections.abc import Iterator
from contextlib import suppress

from ..errors import AddressError
from ..x86.control import CR0_PG, EFER_LMA
from . import isolation
from .views import CpuState, MachineState


def _running_first(machine: MachineState) -> Iterator[CpuState]:
    yield machine
    yield from (cpu for cpu in machine.cpus if cpu.present and cpu.number != machine.cpu)


def cpus_reaching(machine: MachineState, vaddr: int) -> Iterator[CpuState]:
    """Those whose paging mode can map an address."""
    for cpu in _running_first(machine):
        if cpu.regs.efer & EFER_LMA or (cpu.regs.cr0 & CR0_PG and vaddr < 2**32):
            yield cpu


def peek(machine: MachineState, vaddr: int, size: int) -> bytes:
    """As many of the bytes as any one CPU can read."""
    most = b""
    for cpu in cpus_reaching(machine, vaddr):
        most = max(most, isolation.peek(cpu, vaddr, size), key=len)
        if len(most) == size:
            break
    return most


def word(machine: MachineState, vaddr: int) -> int:
    """The 64-bit number at an address, or 0 if that is not mapped."""
    return int.from_bytes(peek(machine, vaddr, 8), "little")


def physical_address(machine: MachineState, vaddr: int) -> int:
    for cpu in cpus_reaching(machine, vaddr):
        with suppress(AddressError):
            return isolation.physical_address(cpu, vaddr)
    raise AddressError(f"{vaddr:#x} is not mapped to RAM at time {machine.time}")
