"""Names for code addresses, from an ELF file."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS

from ..errors import ArgumentError
from ..text.notation import printable
from .elf_files import debug_file_of, opened_elf

_LABEL, _OBJECT, _FUNCTION = 0, 1, 2


class Symbol(NamedTuple):
    address: int
    size: int
    name: str


class Symbols:
    """The symbol table of a file. It is read when it is first needed.

    `offset` is how far KASLR moved the kernel. `Recording.symbols` has the recording's.
    """

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path = path
        self.offset = offset
        with opened_elf(path) as elf:
            self.bits: int = elf.elfclass
            is_linked = elf["e_type"] != "ET_REL"
            loaded = [one for one in elf.iter_sections() if one["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        self._sections: dict[str, int] = {section.name: section["sh_addr"] for section in loaded}
        self._code = [
            range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
            for section in loaded
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
        ]
        if ".modinfo" in self._sections and not is_linked:
            raise ArgumentError(
                f"{path} is a Linux module; give the kernel's vmlinux, "
                "and the symbols of its modules are read from the guest's memory"
            )
        if not is_linked:
            raise ArgumentError(f"{path} is an object file; give the linked kernel")

    @cached_property
    def debug_path(self) -> Path:
        """The file with the symbol table and the DWARF, which a stripped `path` links to."""
        return debug_file_of(self.path)

    @property
    def linux_text(self) -> int:
        """Where a vmlinux was linked, and 0 for any other file."""
        is_linux = {".init.text", "__ex_table"} <= self._sections.keys()
        return self._sections.get(".text", 0) if is_linux else 0

    @property
    def unmoved_sections(self) -> dict[str, int]:
        """Those that KASLR leaves alone: a per-CPU variable's address is an offset from GS."""
        return {name: at for name, at in self._sections.items() if at < self.linux_text}

    def is_per_cpu(self, symbol: Symbol) -> bool:
        return self.bits == 64 and symbol.address < self.linux_text

    def is_code(self, address: int) -> bool:
        return any(address - self.offset in section for section in self._code)

    def _read(self) -> Iterator[Symbol]:
        text = self.linux_text
        with opened_elf(self.debug_path) as elf:
            ends = [section["sh_addr"] + section["sh_size"] for section in elf.iter_sections()]
            for table in elf.iter_sections("SHT_SYMTAB"):
                names = elf.get_section(table["sh_link"]).data()
                # pyelftools takes many seconds to parse a kernel's symbols one by one.
                for row in struct.iter_unpack(
                    "<IBxHQQ" if self.bits == 64 else "<IIIBxH", table.data()
                ):
                    at, kind, section, address, size = (
                        row if self.bits == 64 else (row[0], *row[3:], *row[1:3])
                    )
                    if at and kind & 15 in (_LABEL, _OBJECT, _FUNCTION) and 0 < section < len(ends):
                        name = names[at : names.index(0, at)].decode(errors="replace")
                        # A label in assembly has no size, and reaches to the next symbol.
                        size = size or ends[section] - address
                        moved = address + self.offset if address >= text else address
                        yield Symbol(moved, size, printable(name))

    @cached_property
    def _sorted(self) -> list[Symbol]:
        try:
            return sorted(self._read(), key=lambda symbol: (symbol.address, -symbol.size))
        except ArgumentError:
            raise
        except (ValueError, struct.error) as error:
            raise ArgumentError(f"the symbol table of {self.path} is damaged") from error

    def __iter__(self) -> Iterator[Symbol]:
        return iter(self._sorted)

    def names(self) -> Iterator[str]:
        return (symbol.name for symbol in self._sorted)

    def find(self, name: str) -> Symbol | None:
        return next((symbol for symbol in self._sorted if symbol.name == name), None)

    def named(self, name: str) -> Symbol:
        if symbol := self.find(name):
            return symbol
        raise ArgumentError(f"{self.path} has no symbol {name!r}")

    def address_of(self, name: str) -> int:
        return self.named(name).address

    def entry_stubs(self) -> list[tuple[int, int]]:
        """Where Linux's stubs for exceptions and interrupts start and end."""
        prefixes = ("asm_exc_", "asm_sysvec_", "asm_common_interrupt", "asm_spurious_interrupt")
        found = self._sorted if self.linux_text and self.bits == 64 else []
        return [(at, at + size) for at, size, name in found if name.startswith(prefixes)]

    def name_at(self, address: int) -> str | None:
        """Such as "write_back+0x2c"."""
        index = bisect_right(self._sorted, address, key=lambda symbol: symbol.address) - 1
        if index < 0 or address - self._sorted[index].address >= self._sorted[index].size:
            return None
        symbol = self._sorted[index]
        offset = address - symbol.address
        return f"{symbol.name}+{offset:#x}" if offset else symbol.name
