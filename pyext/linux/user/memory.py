"""A process's memory, whether or not a CPU has its page tables in CR3."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from ...errors import AddressError
from ...symbols import kernel_memory
from ...x86.control import CR4_LA57
from ...x86.entries import FRAME_BITS, PRESENT_BIT, PageTableEntry, split_at_pages
from ...x86.modes import Paging
from ..absent import AbsentEntries, AbsentEntry, AbsentKind
from .areas import areas_of
from .headers import PT_LOAD, WRITABLE
from .programs import UserFile
from .tasks import Tasks

_REASONS = {
    AbsentKind.SWAP: "is swapped out",
    AbsentKind.MIGRATION: "is being moved to another frame",
}


def _in_file(file: UserFile, address: int, size: int) -> bytes:
    linked = (address - file.offset) % 2**64
    for one in file.header.segments:
        left = one.address + one.file_size - linked
        if one.kind == PT_LOAD and not one.flags & WRITABLE and 0 < left <= one.file_size:
            with suppress(OSError), file.path.open("rb") as stream:
                stream.seek(one.offset + linked - one.address)
                return stream.read(min(size, left))
    return b""


class UserMemory:
    """That of one mm_struct, at the time at which this was made. `files` gives those in it."""

    def __init__(
        self, tasks: Tasks, mm: int, absent: AbsentEntries, files: Callable[[], Iterable[UserFile]]
    ) -> None:
        self._tasks, self._mm, self._absent, self._files = tasks, mm, absent, files
        self._machine = machine = tasks.reader.machine
        self._root = tasks.root_of(mm)
        is_deep = any(cpu.regs.cr4 & CR4_LA57 for cpu in kernel_memory.cpus_reaching(machine, mm))
        self._paging = Paging.FIVE_LEVEL if is_deep else Paging.FOUR_LEVEL

    def walk(self, vaddr: int) -> list[PageTableEntry]:
        paging, table = self._paging, self._root
        entries: list[PageTableEntry] = []
        for level in range(paging.levels * paging.can_map(vaddr), 0, -1):
            entry = table + 8 * paging.slot(vaddr, level)
            value = int.from_bytes(self._machine.peek(entry, 8, physical=True), "little")
            entries.append(PageTableEntry(entry, value, level))
            if not value & PRESENT_BIT or paging.is_leaf(value, level):
                break
            table = value & FRAME_BITS
        return entries

    def _absent_entry(self, entries: list[PageTableEntry]) -> AbsentEntry | None:
        return self._absent.decode(entries[-1].value, entries[-1].level) if entries else None

    def translate(self, vaddr: int) -> int | None:
        """A page that mprotect or NUMA balancing has hidden still has its frame."""
        if not (entries := self.walk(vaddr)):
            return None
        last = entries[-1]
        within = vaddr % self._paging.page_size(last.level)
        if last.value & PRESENT_BIT:
            return self._paging.frame(last.value, last.level) + within
        absent = self._absent_entry(entries)
        is_hidden = absent and absent.kind is AbsentKind.PROT_NONE
        return (absent.frame or 0) + within if absent and is_hidden else None

    def _piece(self, vaddr: int, size: int) -> bytes:
        if (paddr := self.translate(vaddr)) is not None:
            return self._machine.peek(paddr, size, physical=True)
        if any(entry.value for entry in self.walk(vaddr)[-1:]):
            return b""
        # Code and constants that the process has not touched yet are what their file has.
        return next(filter(None, (_in_file(file, vaddr, size) for file in self._files())), b"")

    def peek(self, vaddr: int, size: int) -> bytes:
        found = bytearray()
        for address, length in split_at_pages(vaddr, size):
            found += (piece := self._piece(address, length))
            if len(piece) < length:
                break
        return bytes(found)

    def why_absent(self, vaddr: int) -> str | None:
        """Words such as "is swapped out", or None if the process has nothing at this address."""
        entries = self.walk(vaddr)
        if absent := self._absent_entry(entries):
            return f"{_REASONS.get(absent.kind, 'is not in RAM')} ({absent})"
        if entries and entries[-1].value & PRESENT_BIT:
            return "is a device's memory"
        with suppress(AddressError):  # a CPU may be changing the areas
            for area in areas_of(self._tasks.reader, self._mm):
                if area.start <= vaddr < area.end:
                    dropped = ", or Linux has dropped its page of the file" if area.file else ""
                    return f"is not yet faulted in{dropped}"
        return None
