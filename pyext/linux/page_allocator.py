"""How to see Linux free a frame: its page allocator writes to the frame's `struct page`."""

import warnings
from contextlib import suppress

from ..errors import AddressError, Error, SymbolWarning
from ..symbols import kernel_memory
from ..x86.entries import PAGE_SIZE
from .program import import_drgn
from .views import KernelReplay

# free_pages_prepare() stores to the flags of each page, and these are the functions that hold it
# from Linux 4.15 on. The reference count would not do: reclaim sets it to 0 before its flush.
_FREEING_FUNCTIONS = frozenset(
    """free_pages_prepare __free_pages_prepare free_pcp_prepare __free_pages_ok free_unref_page
    free_unref_page_prepare free_unref_page_list free_unref_folios free_frozen_pages
    __free_frozen_pages""".split()
)


class PageAllocator:
    """The machine must stand where the kernel has its memory map. With None, nothing is known."""

    def __init__(self, machine: KernelReplay | None) -> None:
        self.freeing_code: list[tuple[int, int]] = []
        self._machine = machine
        self._frames: dict[int, int | None] = {}
        if not machine:
            return
        try:
            first = machine.program["vmemmap"]
            self._vmemmap, self._size = first.value_(), import_drgn().sizeof(first.type_.type)
        except (Error, LookupError) as error:
            warnings.warn(f"frames that were freed are not seen: {error}", SymbolWarning, 6)
            return
        self.freeing_code = [
            (symbol.address, symbol.address + symbol.size)
            for symbol in machine.symbols
            if symbol.name.partition(".")[0] in _FREEING_FUNCTIONS
        ]

    def descriptor(self, frame: int) -> tuple[int, int]:
        if not (self._machine and self.freeing_code):
            return 0, 0
        page, offset = divmod(self._vmemmap + frame // PAGE_SIZE * self._size, PAGE_SIZE)
        if page not in self._frames:
            self._frames[page] = None
            with suppress(AddressError):  # a device's memory has none
                self._frames[page] = kernel_memory.physical_address(self._machine, page * PAGE_SIZE)
        paddr = self._frames[page]
        return (0, 0) if paddr is None else (paddr + offset, min(self._size, PAGE_SIZE - offset))
