"""What Linux writes down about itself for the readers of its core. Finding it needs no symbols."""

import re
import struct
from contextlib import suppress
from typing import NamedTuple

from ...errors import AddressError, Error
from ...linux import program
from ...symbols import kernel_memory
from ...symbols.table import Symbols
from ...symbols.views import MachineState
from ...x86.entries import PAGE_SIZE

NAME = b"VMCOREINFO"
# Linux keeps it as an ELF note at the start of a page.
_NOTE = struct.Struct("<3I12s")
_START = NAME + b"\0\0OSRELEASE="
_START_KERNEL_MAP = 0xFFFF_FFFF_8000_0000


class Image(NamedTuple):
    """Where an x86-64 kernel lies: its first byte's two addresses, and its top page table."""

    vaddr: int
    paddr: int
    root: int


def note_at(machine: MachineState, paddr: int, page: memoryview) -> bytes | None:
    """The text of the note, if it begins in this page."""
    if page[12 : 12 + len(_START)] != _START:
        return None
    size = min(_NOTE.unpack_from(page)[1], PAGE_SIZE)
    return machine.peek(paddr + _NOTE.size, size, physical=True)


def _number(text: bytes, name: str, base: int = 16) -> int | None:
    digits = "-?[0-9]" if base == 10 else "[0-9a-f]"
    found = re.search(f"^{re.escape(name)}=({digits}{{1,20}})$".encode(), text, re.MULTILINE)
    return int(found[1], base) if found else None


def image_in(text: bytes) -> Image | None:
    base, root = _number(text, "NUMBER(phys_base)", 10), _number(text, "SYMBOL(swapper_pg_dir)")
    start = _number(text, "SYMBOL(_stext)")
    if base is None or root is None or start is None or min(root, start) < _START_KERNEL_MAP:
        return None
    shift = base - _START_KERNEL_MAP
    return Image(start, (start + shift) % 2**64, (root + shift) % 2**64)


def is_current(machine: MachineState, text: bytes) -> bool:
    """RAM can still hold the note of a kernel that ran before a reboot or a kexec."""
    names, release = _number(text, "SYMBOL(init_uts_ns)"), text.split(b"\n")[0].partition(b"=")[2]
    if not names or release + b"\0" not in kernel_memory.peek(machine, names, 512):
        return False
    with suppress(AddressError):
        image = image_in(text)
        return not image or kernel_memory.physical_address(machine, image.vaddr) == image.paddr
    return False


def from_symbols(machine: MachineState, symbols: Symbols | None) -> bytes | None:
    """The part that drgn needs, for a kernel that is running but has not written its own."""
    with suppress(Error):
        if symbols and symbols.linux_text and symbols.bits == 64:
            banner = kernel_memory.peek(machine, symbols.address_of("linux_banner"), 14)
            return program.vmcoreinfo(machine, symbols) if banner == b"Linux version " else None
    return None
