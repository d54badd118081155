"""Links a module's debug information at the addresses of one load.

A .ko file has no addresses until each of its sections is placed, and every debugger places them in
its own way, or cannot. The result is an ordinary file, which all of them read alike.
"""

import struct
from collections.abc import Iterable, Iterator
from mmap import mmap
from pathlib import Path

from ...symbols import elf_sections as elf
from ...symbols.call_frames import FrameTable
from ...symbols.elf_sections import Section
from ...symbols.frame_writing import debug_frame
from ...symbols.orc import Orc
from ...symbols.table import Symbol
from .layout import Layout, tidied

_RELOCATION = struct.Struct("<Q2Iq")
_WORD, _HALF = struct.Struct("<Q"), struct.Struct("<I")
# An address and a length. The header of each set of them is as long.
_ARANGE = struct.Struct("<2Q")
# R_X86_64_64, R_X86_64_32 and R_X86_64_32S, which are all that DWARF uses.
_FIELDS = {1: (_WORD, 2**64 - 1), 10: (_HALF, 2**32 - 1), 11: (_HALF, 2**32 - 1)}


def _addresses(module: Layout, sections: list[Section]) -> Iterator[int | None]:
    """Of each section of the file, or None if it is not in memory."""
    placed = list(module.sections)
    for section in sections:
        # A file that was stripped before it was loaded has other numbers, but the same order.
        twin = next((one for one in placed if one.name == section.name and section.size), None)
        if twin:
            placed.remove(twin)
        yield twin.address if twin else None if section.flags & elf.SHF_ALLOC else 0


def _relocated(data: bytes, relocations: bytes, values: list[int | None]) -> bytes:
    result = bytearray(data)
    for at, kind, symbol, addend in _RELOCATION.iter_unpack(relocations):
        if kind in _FIELDS:
            (field, mask), value = _FIELDS[kind], values[symbol]
            # As a linker does, it gives what was dropped the address 0, which debuggers pass over.
            field.pack_into(result, at, 0 if value is None else (value + addend) & mask)
    return bytes(result)


def _without_dropped(aranges: bytes) -> bytes:
    """LLDB joins the ranges of a source file, and loses them all if one begins at address 0."""
    result, start = b"", 0
    while start < len(aranges):
        end = start + _HALF.size + _HALF.unpack_from(aranges, start)[0]
        pairs = _ARANGE.iter_unpack(aranges[start + _ARANGE.size : end])
        kept = b"".join(_ARANGE.pack(*pair) for pair in pairs if pair[0]) + bytes(_ARANGE.size)
        header = aranges[start + _HALF.size : start + _ARANGE.size]
        result += _HALF.pack(len(header) + len(kept)) + header + kept
        start = end
    return result


def _from_file(module: Layout, content: bytes | mmap) -> tuple[dict[str, bytes], list[Symbol]]:
    """Its debug sections by their names, and its symbols."""
    sections = elf.sections_of(content)
    bases = dict(enumerate(_addresses(module, sections)))
    [table] = (section for section in sections if section.kind == elf.SHT_SYMTAB)
    rows = table.data_in(content)
    values = [
        None if (base := bases.get(section)) is None else base + value
        for _name, _kind, _other, section, value, _size in elf.SYMBOL.iter_unpack(rows)
    ]
    relocations = {one.info: one for one in sections if one.kind == elf.SHT_RELA}
    debug = {}
    for number, section in enumerate(sections):
        if section.name.startswith(".debug_"):
            listed = relocations[number].data_in(content) if number in relocations else b""
            debug[section.name] = _relocated(section.data_in(content), listed, values)
    if ".debug_aranges" in debug:
        debug[".debug_aranges"] = _without_dropped(debug[".debug_aranges"])
    symbols = [
        symbol._replace(address=base + symbol.address)
        for section, symbol in elf.symbols_in(rows, sections[table.link].data_in(content))
        if (base := bases.get(section))
    ]
    return debug, symbols


def _empty(section: Section) -> Section:
    """Linux patches a module's code. Debuggers read a writable section from the guest."""
    kind = elf.SHT_PROGBITS if section.is_code else elf.SHT_NOBITS
    flags = elf.SHF_ALLOC | elf.SHF_WRITE | section.flags & elf.SHF_EXECINSTR
    return Section(section.name, kind, flags, section.address, size=section.size)


def _all_frames(module: Layout, symbols: Iterable[Symbol], own: bytes) -> bytes:
    """The compiler's call frame information, and ORC's for the code that it does not describe."""
    code = [section.extent for section in module.sections if section.is_code]
    return own + debug_frame(Orc(module.orc).undescribed(symbols, code, FrameTable(own)), len(own))


def link(module: Layout, content: bytes | mmap | None, output: Path) -> None:
    """Without the `content` of a file, the result has only what the guest's memory told."""
    debug: dict[str, bytes] = {}
    symbols = module.symbols
    if content is not None:
        debug, listed = _from_file(module, content)
        symbols = tidied(listed, module.sections)
    debug[".debug_frame"] = _all_frames(module, symbols, debug.get(".debug_frame", b""))
    # With a build ID, a debugger would take what it has cached of another load.
    placed = [section for section in module.sections if not section.name.startswith(".note")]
    if all(section.name != ".text" for section in placed):  # gdb aborts without one
        start = max((section.address for section in placed), default=0)
        placed.append(Section(".text", elf.SHT_PROGBITS, elf.SHF_EXECINSTR, start))
    sections = [(_empty(section), b"") for section in placed]
    sections += [(Section(name, elf.SHT_PROGBITS), data) for name, data in debug.items()]
    elf.write_elf(output, sections, symbols)
