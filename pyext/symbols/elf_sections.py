"""Reads and writes the sections of 64-bit ELF files as plain bytes, far faster than pyelftools."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from mmap import mmap
from pathlib import Path
from typing import NamedTuple

from .table import Symbol

FILE_HEADER = struct.Struct("<16s2HI3QI6H")
SECTION_HEADER = struct.Struct("<2I4Q2I2Q")
_SEGMENT = struct.Struct("<2I6Q")
SYMBOL = struct.Struct("<I2BH2Q")
RELOCATION = struct.Struct("<Q2Iq")
MAGIC = b"\x7fELF\2\1\1"
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS = 1, 2, 3, 4, 7, 8
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 1, 2, 4, 0x800
_ET_DYN, _EM_X86_64 = 3, 62
_PT_LOAD, _PF_X, _PF_W, _PF_R = 1, 1, 2, 4
_STT_OBJECT, _STT_FUNC = 1, 2
_COMPRESSION_HEADER = 24
_BUILD_ID_NOTE = struct.Struct("<3I4s")


class Section(NamedTuple):
    """A section's header, with its name."""

    name: str
    kind: int
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_size: int = 0

    @property
    def extent(self) -> range:
        return range(self.address, self.address + self.size)

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SHF_EXECINSTR)

    def data_in(self, file: bytes | mmap) -> bytes:
        data = file[self.offset : self.offset + self.size]
        return zlib.decompress(data[_COMPRESSION_HEADER:]) if self.flags & SHF_COMPRESSED else data


def string_at(strings: bytes, start: int) -> str:
    return strings[start : strings.index(0, start)].decode(errors="replace")


def named_sections(headers: bytes, names: bytes) -> list[Section]:
    rows = SECTION_HEADER.iter_unpack(headers)
    return [Section(string_at(names, name), *rest) for name, *rest in rows]


def sections_of(file: bytes | mmap) -> list[Section]:
    """It raises ValueError or struct.error for a damaged file."""
    magic, *_, start, _flags, _own, _segment, _segments, _each, count, names = (
        FILE_HEADER.unpack_from(file)
    )
    if not magic.startswith(MAGIC):
        raise ValueError("not a 64-bit ELF file")
    headers = file[start : start + count * SECTION_HEADER.size]
    strings = Section("", *SECTION_HEADER.unpack_from(headers, names * SECTION_HEADER.size)[1:])
    return named_sections(headers, strings.data_in(file))


def build_id_in(note: bytes) -> bytes:
    """From the content of the section .note.gnu.build-id."""
    size = int.from_bytes(note[4:8], "little")
    return note[_BUILD_ID_NOTE.size :][:size]


def symbols_in(table: bytes, strings: bytes) -> Iterator[tuple[int, Symbol]]:
    """Those that are defined and name a function, a variable or a label, with their sections."""
    for name, kind, _other, section, value, size in SYMBOL.iter_unpack(table):
        if name and section and kind & 15 <= _STT_FUNC:
            yield section, Symbol(value, size, string_at(strings, name))


def _symbol_sections(
    sections: Sequence[Section], symbols: Iterable[Symbol]
) -> list[tuple[Section, bytes]]:
    table, strings = bytearray(SYMBOL.size), bytearray(1)
    loaded = [(n, one, one.extent) for n, one in enumerate(sections, 1) if one.flags & SHF_ALLOC]
    for address, size, name in symbols:
        for index, section, extent in loaded:
            if address in extent:
                kind = _STT_FUNC if section.is_code else _STT_OBJECT
                table += SYMBOL.pack(len(strings), kind, 0, index, address, size)
                strings += name.encode() + b"\0"
                break
    count = len(table) // SYMBOL.size
    header = Section(".symtab", SHT_SYMTAB, 0, 0, 0, 0, len(sections) + 2, count, 8, SYMBOL.size)
    return [(header, bytes(table)), (Section(".strtab", SHT_STRTAB), bytes(strings))]


def _segment_of(section: Section) -> bytes:
    rights = _PF_R | _PF_X * section.is_code | _PF_W * bool(section.flags & SHF_WRITE)
    stored = section.size * (section.kind != SHT_NOBITS)
    place = section.offset, section.address, section.address
    return _SEGMENT.pack(_PT_LOAD, rights, *place, stored, section.size, 1)


def write_elf(
    path: Path,
    sections: Sequence[tuple[Section, bytes]],
    symbols: Iterable[Symbol] = (),
    with_segments: bool = False,
) -> None:
    """A linked file. A section without bytes keeps its size, and holds zeros."""
    sections = [*sections, *_symbol_sections([section for section, _data in sections], symbols)]
    names = b"\0%b\0.shstrtab\0" % b"\0".join(section.name.encode() for section, _data in sections)
    sections.append((Section(".shstrtab", SHT_STRTAB), names))
    headers, name_at, end = bytes(SECTION_HEADER.size), 1, FILE_HEADER.size
    segments = []
    with path.open("wb") as file:
        for section, data in sections:
            section = section._replace(offset=file.seek(end), size=len(data) or section.size)
            file.write(data)
            headers += SECTION_HEADER.pack(name_at, *section[1:])
            if with_segments and section.flags & SHF_ALLOC:
                segments.append(_segment_of(section))
            name_at += len(section.name.encode()) + 1
            end += (section.size + 7) // 8 * 8 * (section.kind != SHT_NOBITS)
        file.seek(end)
        file.write(b"".join([headers, *segments]))
        file.seek(0)
        tables = (end + len(headers)) * bool(segments), end
        sizes = FILE_HEADER.size, _SEGMENT.size * bool(segments), len(segments), SECTION_HEADER.size
        counts = 1 + len(sections), len(sections)
        file.write(FILE_HEADER.pack(MAGIC, _ET_DYN, _EM_X86_64, 1, 0, *tables, 0, *sizes, *counts))
