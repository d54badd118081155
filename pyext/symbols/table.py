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
    """A function, a variable or a label, with its address and its size in bytes."""

    address: int
    size: int
    name: str


class Symbols:
    """The symbol table of a kernel's ELF file. Get it from `Recording.symbols`.

    `path` is the file, `bits` is 32 or 64, and `offset` is how far KASLR moved the kernel. The
    addresses of the symbols include that offset. Iterating gives each `Symbol`, by address.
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
        """The file with the debug information: `path`, or the one that a stripped `path` names."""
        return debug_file_of(self.path)

    @property
    def linux_text(self) -> int:
        """The address at which a vmlinux's code was linked, or 0 if the file is not Linux."""
        is_linux = {".init.text", "__ex_table"} <= self._sections.keys()
        return self._sections.get(".text", 0) if is_linux else 0

    @property
    def unmoved_sections(self) -> dict[str, int]:
        """The sections that KASLR does not move, such as the per-CPU data, with their addresses."""
        return {name: at for name, at in self._sections.items() if at < self.linux_text}

    def is_per_cpu(self, symbol: Symbol) -> bool:
        """Whether a symbol is a per-CPU variable, whose address is only an offset from GS."""
        return self.bits == 64 and symbol.address < self.linux_text

    def is_code(self, address: int) -> bool:
        """Whether an address lies in one of the executable sections."""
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
        """Yield the name of each symbol."""
        return (symbol.name for symbol in self._sorted)

    def find(self, name: str) -> Symbol | None:
        """Return the symbol with this name, or None."""
        return next((symbol for symbol in self._sorted if symbol.name == name), None)

    def named(self, name: str) -> Symbol:
        """Return the symbol with this name, or raise `ArgumentError`."""
        if symbol := self.find(name):
            return symbol
        raise ArgumentError(f"{self.path} has no symbol {name!r}")

    def address_of(self, name: str) -> int:
        """Return the address of the symbol with this name, or raise `ArgumentError`."""
        return self.named(name).address

    def entry_stubs(self) -> list[tuple[int, int]]:
        """List the start and the end of each of Linux's stubs for exceptions and interrupts."""
        prefixes = ("asm_exc_", "asm_sysvec_", "asm_common_interrupt", "asm_spurious_interrupt")
        found = self._sorted if self.linux_text and self.bits == 64 else []
        return [(at, at + size) for at, size, name in found if name.startswith(prefixes)]

    def name_at(self, address: int) -> str | None:
        """Return the symbol and the offset of an address, such as "write_back+0x2c", or None."""
        index = bisect_right(self._sorted, address, key=lambda symbol: symbol.address) - 1
        if index < 0 or address - self._sorted[index].address >= self._sorted[index].size:
            return None
        symbol = self._sorted[index]
        offset = address - symbol.address
        return f"{symbol.name}+{offset:#x}" if offset else symbol.name
