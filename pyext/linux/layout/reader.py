"""Reads the kernel's structs in a machine, wherever that stands."""

from ...errors import AddressError
from ...symbols import kernel_memory
from ...symbols.views import MachineState
from ...x86.entries import PAGE_SIZE, page_of, split_at_pages
from .structs import Layout

_LONGEST_NAME = 256


class StructReader:
    """It keeps the pages that it has read until the machine moves."""

    def __init__(self, machine: MachineState, layout: Layout) -> None:
        self.machine = machine
        self.layout = layout
        self._time = machine.time
        self._pages: dict[int, bytes] = {}

    def _page(self, address: int) -> bytes:
        if self._time != self.machine.time:
            self._time, self._pages = self.machine.time, {}
        if address not in self._pages:
            is_kernels = address >> 63 == 1
            found = kernel_memory.peek(self.machine, address, PAGE_SIZE) if is_kernels else b""
            if len(found) < PAGE_SIZE:
                raise AddressError(
                    f"the kernel's data at {address:#x} is not mapped at time {self._time}"
                )
            self._pages[address] = found
        return self._pages[address]

    def read(self, address: int, size: int) -> bytes:
        return b"".join(
            self._page(page_of(at))[at % PAGE_SIZE :][:length]
            for at, length in split_at_pages(address, size)
        )

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def address(self, base: int, path: str) -> int:
        return base + self.layout[path].offset

    def raw(self, base: int, path: str) -> bytes:
        return self.read(self.address(base, path), self.layout[path].size)

    def number(self, base: int, path: str) -> int:
        return int.from_bytes(self.raw(base, path)[:8], "little")

    def string(self, address: int) -> bytes:
        found = b""
        for piece in split_at_pages(address, _LONGEST_NAME):
            if 0 in (found := found + self.read(*piece)):
                break
        return found.partition(b"\0")[0]
