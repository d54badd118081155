"""Memory for a call's strings, and for the code that LLDB compiles. The guest never had it."""

from ...errors import ArgumentError
from ...symbols.views import CpuState
from ...x86.control import CR0_PG, EFER_LMA
from ...x86.entries import PAGE_SIZE

_SIZE = 4 << 20
# In the lower half, so that system calls accept it, and far from where Linux puts anything.
_ADDRESS_IN_LONG_MODE = 0x3B00_0000_0000
# With paging off, this is where the engine puts it. Otherwise the search goes down from here.
_HIGHEST_ADDRESS = 0xFF00_0000
_ALIGNMENT = 16


def _unused_address(cpu: CpuState, bits: int) -> int:
    if bits == 64 and not cpu.regs.efer & EFER_LMA:
        return _ADDRESS_IN_LONG_MODE
    if not cpu.regs.cr0 & CR0_PG:
        return _HIGHEST_ADDRESS
    first = _ADDRESS_IN_LONG_MODE if bits == 64 else _HIGHEST_ADDRESS
    for start in range(first, 0, -_SIZE)[:1024]:
        walks = (cpu.walk(start + half) for half in (0, _SIZE // 2))
        if all(not walk or (walk[-1].level > 1 and not walk[-1].bits) for walk in walks):
            return start
    raise ArgumentError("the guest's address space has no room for a call's arguments")


class Scratch:
    """The engine gets it whenever a call runs. The first page is for `Diversion` itself."""

    def __init__(self, cpu: CpuState, bits: int) -> None:
        start = _unused_address(cpu, bits)
        self.addresses = range(start, start + _SIZE)
        self.data = bytearray(PAGE_SIZE)

    def allocate(self, size: int, alignment: int = _ALIGNMENT) -> int:
        """The address of that many zeros."""
        start = len(self.data) + -len(self.data) % alignment
        if not 0 <= size <= _SIZE - start:
            raise ArgumentError(f"the arguments of calls can take {_SIZE >> 20} MiB in all")
        self.data += bytes(start + max(size, 1) - len(self.data))
        return self.addresses[start]

    def holds(self, address: int, size: int = 1) -> bool:
        return 0 <= address - self.addresses.start <= len(self.data) - size

    def peek(self, address: int, size: int) -> bytes:
        """A debugger reads in large pieces, so zeros follow what is allocated."""
        start = address - self.addresses.start
        return bytes(self.data[start : start + size]).ljust(min(size, _SIZE - start), b"\0")

    def write(self, address: int, data: bytes) -> None:
        start = address - self.addresses.start
        self.data[start : start + len(data)] = data
