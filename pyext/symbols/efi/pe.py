"""Reads a PE/COFF image: its sections, its COFF symbols and its base relocations."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import ArgumentError
from ..elf_sections import string_at

_MAGIC, _SIGNATURE = b"MZ", b"PE\0\0"
_SIGNATURE_POINTER = 0x3C
_FILE_HEADER = struct.Struct("<4s2H3I2H")
_SECTION = struct.Struct("<8s4I12xI")
_SYMBOL = struct.Struct("<8sIhH2B")
_BITS = {0x14C: 32, 0x8664: 64}
_EFI_SUBSYSTEMS = range(10, 14)
_EXECUTABLE, _WRITABLE = 1 << 29, 1 << 31
_EXTERNAL, _STATIC, _LABEL = 2, 3, 6
_RELOCATION_DIRECTORY = 5
# The width of each type of base relocation that x86 has.
_RELOCATED = {3: 4, 10: 8}
# EDK2 names the ELF file that it has converted in a CodeView record.
_ELF_PATH = re.compile(rb"NB10\0{12}(/[^\0]{1,4096}\.dll)\0")


class PeSection(NamedTuple):
    """`start` counts from the image's base. Past its data, it holds zeros."""

    name: str
    start: int
    size: int
    data: bytes
    is_code: bool
    is_writable: bool


def is_pe(path: Path) -> bool:
    """A bzImage is one too, but has no symbols."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(0x206)
            return head.startswith(_MAGIC) and not head.endswith(b"HdrS")
    return False


class PeFile:
    """`base` is the address that it was linked for, and `entry` counts from there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._data = path.read_bytes()
            self._read_headers()
            self.symbols = list(self._read_symbols())
            self.relocations = list(self._read_relocations())
        except OSError as error:
            raise ArgumentError(f"cannot read symbols from {path}: {error.strerror}") from error
        except ArgumentError:
            raise
        except (ValueError, struct.error) as error:
            raise ArgumentError(f"{path} is a truncated or damaged PE file") from error

    def _number(self, at: int, kind: str = "I") -> int:
        return int(struct.unpack_from(f"<{kind}", self._data, at)[0])

    def _piece(self, at: int, size: int) -> bytes:
        if size and at + size > len(self._data):
            raise ValueError("it lies past the end")
        return self._data[at : at + size]

    def _read_headers(self) -> None:
        at = self._number(_SIGNATURE_POINTER)
        signature, machine, count, _time, table, symbols, size, _flags = _FILE_HEADER.unpack_from(
            self._data, at
        )
        optional = at + _FILE_HEADER.size
        if signature != _SIGNATURE or machine not in _BITS:
            raise ArgumentError(f"{self.path} is neither an ELF file nor a PE file for x86")
        if self._number(optional + 68, "H") not in _EFI_SUBSYSTEMS:
            raise ArgumentError(f"{self.path} is a PE file for Windows, and not for UEFI")
        self.bits = _BITS[machine]
        is_wide = self.bits == 64
        self.entry = self._number(optional + 16)
        self.base = self._number(optional + 24, "Q") if is_wide else self._number(optional + 28)
        self.size = self._number(optional + 56)
        self._directories = optional + (112 if is_wide else 96)
        self._symbol_table = self._piece(table, symbols * _SYMBOL.size) if table else b""
        self._strings = self._data[table + len(self._symbol_table) :] if table else b""
        rows = _SECTION.iter_unpack(self._piece(optional + size, count * _SECTION.size))
        self.sections = [self._section(*row) for row in rows]
        ends = (one.start + one.size for one in self.sections)
        if self.base + max([self.size, *ends]) >> self.bits:
            raise ValueError("it ends past the last address")

    def _section(
        self, name: bytes, size: int, start: int, stored: int, at: int, flags: int
    ) -> PeSection:
        text = string_at(name + b"\0", 0)
        if text.startswith("/"):
            text = string_at(self._strings, int(text[1:]))
        size = size or stored
        data = self._piece(at, min(size, stored))
        return PeSection(
            text, start, size, data, bool(flags & _EXECUTABLE), bool(flags & _WRITABLE)
        )

    def _read_symbols(self) -> Iterator[tuple[int, str]]:
        """Each has its distance from the base."""
        extra_rows = 0
        for short, value, section, _type, kind, extra in _SYMBOL.iter_unpack(self._symbol_table):
            if extra_rows:
                extra_rows -= 1
                continue
            extra_rows = extra
            if kind in (_EXTERNAL, _STATIC, _LABEL) and 0 < section <= len(self.sections):
                is_long, at = not any(short[:4]), int.from_bytes(short[4:], "little")
                name = string_at(self._strings, at) if is_long else string_at(short + b"\0", 0)
                # Each object's part of a section has a symbol too, such as ".text".
                if name and not name.startswith("."):
                    yield self.sections[section - 1].start + value, name

    def _read_relocations(self) -> Iterator[tuple[int, int]]:
        """The place and the width of each address that the loader moves."""
        if self._number(self._directories - 4) <= _RELOCATION_DIRECTORY:
            return
        directory = self._directories + 8 * _RELOCATION_DIRECTORY
        table, at = self.read(self._number(directory), self._number(directory + 4)), 0
        while at + 8 <= len(table):
            page, size = struct.unpack_from("<2I", table, at)
            for (row,) in struct.iter_unpack("<H", table[at + 8 : at + (size & ~1)]):
                if row >> 12 in _RELOCATED:
                    yield page + (row & 0xFFF), _RELOCATED[row >> 12]
            at += max(size, 8)

    def read(self, start: int, size: int) -> bytes:
        """As far as one section has the bytes."""
        for section in self.sections:
            if start - section.start in range(len(section.data)):
                return section.data[start - section.start :][:size]
        return b""

    @property
    def made_from(self) -> Path | None:
        found = _ELF_PATH.search(self._data)
        return Path(found[1].decode(errors="surrogateescape")) if found else None

    @property
    def has_dwarf(self) -> bool:
        return any(section.name == ".debug_info" for section in self.sections)
