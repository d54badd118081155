"""A stand-in for malloc, which gdb calls to place a string argument, and which no kernel has.

The stub answers a call to it. It is a local variable's symbol, so it gets no breakpoint, and a
program's own malloc comes before it.
"""

from pathlib import Path

from ...host import cache
from ...symbols.elf_sections import SHF_ALLOC, SHT_NOBITS, Section, write_elf
from ...symbols.table import Symbol

NAME = "malloc"


def address(bits: int) -> int:
    """Odd, and below Linux's error numbers, so that hardly any pointer gets its name."""
    return (1 << bits) - 0x2001


def object_file(bits: int) -> Path:
    section = Section(".bss", SHT_NOBITS, SHF_ALLOC, address(bits), size=1)
    symbol = Symbol(address(bits), 1, NAME)
    path = cache.folder_for(f"{NAME} at {symbol.address}") / "backwalk-malloc"
    return cache.entry_on_disk(path, lambda draft: write_elf(draft, [(section, b"")], [symbol]))
