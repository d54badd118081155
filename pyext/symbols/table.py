"""Names for code addresses, from an ELF file."""

import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS

from ..errors import ArgumentError
from ..text.notation import printable
from .elf_files import debug_file_of, opened_elf

_LABEL, _OBJECT, _FUNCTION, _INDIRECT_FUNCTION = 0, 1, 2, 10
_KINDS = (_LABEL, _OBJECT, _FUNCTION, _INDIRECT_FUNCTION)
# What GCC and Clang add to the name of a function when they make a special copy of it.
_CLONE_SUFFIXES = re.compile(r"(?:\.(?:isra|constprop|part|lto_priv|llvm)(?:\.\d+)?)+")


class Symbol(NamedTuple):
    """A function, a variable or a label, with its address and its size in bytes."""

    address: int
    size: int
    name: str

    def name_of(self, address: int) -> str:
        """Such as "write_back+0x2c", for an address within it."""
        return f"{self.name}+{address - self.address:#x}" if address != self.address else self.name


class SymbolTable:
    """Finds symbols by address and by name. Of two aliases, the later one names the address."""

    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self.by_address = sorted(symbols, key=lambda symbol: (symbol.address, -symbol.size))
        self._addresses = [symbol.address for symbol in self.by_address]

    @cached_property
    def _by_stem(self) -> dict[str, list[Symbol]]:
        found = defaultdict(list)
        for symbol in self.by_address:
            found[symbol.name.partition(".")[0]].append(symbol)
        return found

    def at(self, address: int) -> Symbol | None:
        index = bisect_right(self._addresses, address) - 1
        if index < 0 or address - self._addresses[index] >= self.by_address[index].size:
            return None
        return self.by_address[index]

    def named(self, name: str, clones: bool = False) -> list[Symbol]:
        return [
            symbol
            for symbol in self._by_stem.get(name.partition(".")[0], [])
            if symbol.name == name
            or (clones and _CLONE_SUFFIXES.fullmatch(symbol.name.removeprefix(name)))
        ]


class Symbols:
    """The symbol table of a kernel's ELF file. Get it from `Recording.symbols`.

    `path` is the file, `bits` is 32 or 64, and `offset` is how far KASLR moved the kernel. The
    addresses of the symbols include that offset. Iterating gives each `Symbol`, by address.
    `linked_code` has the range of each executable section, without the offset.

    For an EFI program, `image` is its own file, and `offset` leads to where it was loaded. If the
    symbols come from a PE file, `path` is an ELF file that is made from that in the cache.
    """

    def __init__(self, path: Path, offset: int = 0, debug_path: Path | None = None) -> None:
        self.path = path
        self.offset = offset
        self.image: Path | None = None
        self._debug_path = debug_path
        self._indirect: set[Symbol] = set()
        with opened_elf(path) as elf:
            self.bits: int = elf.elfclass
            is_linked = elf["e_type"] != "ET_REL"
            loaded = [one for one in elf.iter_sections() if one["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        self._in_order: list[tuple[str, int]] = [(one.name, one["sh_addr"]) for one in loaded]
        self._sections = dict(self._in_order)
        self._extents = [
            range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
            for section in loaded
            if not section["sh_flags"] & SH_FLAGS.SHF_TLS
        ]
        self.linked_code = [
            range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
            for section in loaded
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
        ]
        if ".modinfo" in self._sections and not is_linked:
            raise ArgumentError(
                f"{path} is a Linux module; give the kernel's vmlinux, "
                "and name the module's folder with --modules if it is not beside that"
            )
        if not is_linked:
            raise ArgumentError(f"{path} is an object file; give the linked kernel")

    @cached_property
    def debug_path(self) -> Path:
        """The file with the debug information: `path`, or the one that a stripped `path` names."""
        return self._debug_path or debug_file_of(self.path)

    @property
    def linux_text(self) -> int:
        """The address at which a vmlinux's code was linked, or 0 if the file is not Linux."""
        is_linux = {".init.text", "__ex_table"} <= self._sections.keys()
        return self._sections.get(".text", 0) if is_linux else 0

    @property
    def is_linux_64(self) -> bool:
        """Whether the file is the vmlinux of an x86-64 Linux."""
        return bool(self.linux_text) and self.bits == 64

    @property
    def unmoved_sections(self) -> dict[str, int]:
        """The sections that KASLR does not move, such as the per-CPU data, with their addresses."""
        return {name: at for name, at in self._sections.items() if at < self.linux_text}

    def section_addresses(self, name: str | None = None) -> list[int]:
        """List the addresses of all loaded sections, or of those with a name, at the offset."""
        return [at + self.offset for its_name, at in self._in_order if name in (None, its_name)]

    def is_per_cpu(self, symbol: Symbol) -> bool:
        """Whether a symbol is a per-CPU variable, whose address is only an offset from GS."""
        return self.bits == 64 and symbol.address < self.linux_text

    def is_indirect(self, symbol: Symbol) -> bool:
        """Whether one of its symbols is an IFUNC, whose code only picks the real function."""
        return symbol in self._indirect

    def is_code(self, address: int) -> bool:
        """Whether an address lies in one of the executable sections."""
        return any(address - self.offset in section for section in self.linked_code)

    def holds(self, address: int) -> bool:
        """Whether an address lies in one of the sections that are loaded at the offset."""
        linked = address - self.offset
        return linked >= self.linux_text and any(linked in extent for extent in self._extents)

    def _read(self) -> Iterator[Symbol]:
        text = self.linux_text
        with opened_elf(self.debug_path) as elf:
            ends = [section["sh_addr"] + section["sh_size"] for section in elf.iter_sections()]
            # A stripped library still names what it exports.
            tables = list(elf.iter_sections("SHT_SYMTAB")) or elf.iter_sections("SHT_DYNSYM")
            for table in tables:
                names = elf.get_section(table["sh_link"]).data()
                # pyelftools takes many seconds to parse a kernel's symbols one by one.
                for row in struct.iter_unpack(
                    "<IBxHQQ" if self.bits == 64 else "<IIIBxH", table.data()
                ):
                    at, kind, section, address, size = (
                        row if self.bits == 64 else (row[0], *row[3:], *row[1:3])
                    )
                    if at and kind & 15 in _KINDS and 0 < section < len(ends):
                        name = (
                            names[at : names.index(0, at)]
                            .decode(errors="replace")
                            .partition("@@")[0]
                        )
                        # A label in assembly has no size, and reaches to the next symbol.
                        size = size or ends[section] - address
                        moved = address + self.offset if address >= text else address
                        symbol = Symbol(moved, size, printable(name))
                        if kind & 15 == _INDIRECT_FUNCTION:
                            self._indirect.add(symbol)
                        yield symbol

    @cached_property
    def _table(self) -> SymbolTable:
        try:
            return SymbolTable(self._read())
        except ArgumentError:
            raise
        except (ValueError, struct.error) as error:
            raise ArgumentError(f"the symbol table of {self.path} is damaged") from error

    def __iter__(self) -> Iterator[Symbol]:
        return iter(self._table.by_address)

    def names(self) -> Iterator[str]:
        """Yield the name of each symbol."""
        return (symbol.name for symbol in self._table.by_address)

    def find(self, name: str) -> Symbol | None:
        """Return the symbol with this name, or None."""
        return next(iter(self._table.named(name)), None)

    def find_all(self, name: str, clones: bool = False) -> list[Symbol]:
        """List the symbols with this name. `clones` adds copies such as `name.isra.0`."""
        return self._table.named(name, clones)

    def named(self, name: str) -> Symbol:
        """Return the symbol with this name, or raise `ArgumentError`."""
        if symbol := self.find(name):
            return symbol
        raise ArgumentError(f"{self.path} has no symbol {name!r}")

    def address_of(self, name: str) -> int:
        """Return the address of the symbol with this name, or raise `ArgumentError`."""
        return self.named(name).address

    def symbol_at(self, address: int) -> Symbol | None:
        """Return the symbol that covers an address, or None."""
        return self._table.at(address)

    def name_at(self, address: int) -> str | None:
        """Return the symbol and the offset of an address, such as "write_back+0x2c", or None."""
        symbol = self._table.at(address)
        return symbol.name_of(address) if symbol else None
