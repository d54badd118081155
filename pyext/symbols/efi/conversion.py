"""Turns a PE file into an ELF file in the cache, which gdb, lldb and drgn all read alike."""

from collections.abc import Iterator
from pathlib import Path

from ...errors import ArgumentError
from ...host import cache
from ..call_frames import FrameTable
from ..elf_sections import (
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHF_WRITE,
    SHT_NOBITS,
    SHT_PROGBITS,
    Section,
    write_elf,
)
from ..frame_writing import debug_frame
from ..table import Symbol
from . import prologues
from .pe import PeFile, PeSection

# Raise it when the result changes, so that no older file in the cache is used.
_REVISION = 2


def _is_debug(section: PeSection) -> bool:
    return section.name.startswith(".debug_")


def _loaded(pe: PeFile, section: PeSection) -> tuple[Section, bytes]:
    flags = SHF_ALLOC | SHF_EXECINSTR * section.is_code | SHF_WRITE * section.is_writable
    # A debugger reads a variable from the guest, so only the file's size would grow.
    data = b"" if section.is_writable and not section.is_code else section.data
    kind, size = (SHT_PROGBITS, len(data)) if data else (SHT_NOBITS, section.size)
    return Section(section.name, kind, flags, pe.base + section.start, size=size), data


def _symbols(pe: PeFile) -> Iterator[Symbol]:
    """COFF has no sizes, so each reaches to the next. The linker's own aliases come first."""
    for section in pe.sections:
        end = section.start + section.size
        own = [one for one in pe.symbols if section.start <= one[0] < end]
        starts = sorted({start for start, _name in own})
        ends = dict(zip(starts, [*starts[1:], end], strict=False))
        for start, name in sorted(own, key=lambda one: not one[1].startswith("_")):
            yield Symbol(pe.base + start, ends[start] - start, name)


def _frames(pe: PeFile, own: bytes, symbols: list[Symbol]) -> bytes:
    table = FrameTable(own)
    code = [range(one.start, one.start + one.size) for one in pe.sections if one.is_code]
    missing = [
        prologues.described(address, pe.read(address - pe.base, size))
        for address, size in sorted({symbol[:2] for symbol in symbols})
        if any(address - pe.base in one for one in code) and not table.entry_at(address)
    ]
    given = filter(None, (table.function_at(entry.start) for entry in table.entries))
    mended = [
        prologues.mended(one, pe.read(one.extent.start - pe.base, len(one.extent))) for one in given
    ]
    return debug_frame([*mended, *missing])


def _convert(pe: PeFile, path: Path) -> None:
    symbols = list(_symbols(pe))
    debug = {one.name: one.data for one in pe.sections if _is_debug(one)}
    debug[".debug_frame"] = _frames(pe, debug.get(".debug_frame", b""), symbols)
    sections = [
        *(_loaded(pe, one) for one in pe.sections if not _is_debug(one)),
        *((Section(name, SHT_PROGBITS), data) for name, data in debug.items()),
    ]
    write_elf(path, sections, symbols, with_segments=True)


def converted(pe: PeFile) -> Path:
    if not pe.symbols and not pe.has_dwarf:
        raise ArgumentError(
            f"{pe.path} has no symbols, and no ELF file of the same build lies beside it; "
            "a PDB file cannot be read, so with Clang build it with -gdwarf -Wl,-debug:dwarf"
        )
    if pe.bits != 64:
        raise ArgumentError(f"{pe.path} is a 32-bit PE file; it needs its ELF file beside it")
    path = cache.folder_for_symbols(pe.path) / f"{pe.path.name}.{_REVISION}.elf"
    return cache.entry_on_disk(path, lambda draft: _convert(pe, draft))
