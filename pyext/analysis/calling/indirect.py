"""Indirect functions (STT_GNU_IFUNC), whose symbol is a resolver that picks an implementation."""

import struct
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...errors import ArgumentError
from ...symbols.call_frames import FrameTable
from ...symbols.elf_files import section_of
from ...symbols.elf_sections import RELOCATION, SHF_WRITE, SHT_RELA, sections_of
from ...symbols.loaded import Definition, LoadedFile, Location
from ...symbols.table import Symbol
from ...symbols.views import CpuState

_IRELATIVE = 37


class _Slot(NamedTuple):
    """Where the loader stores a resolver's pick, and what the file has there until then."""

    address: int
    resolver: int
    blank: bytes


@lru_cache(64)
def _slots(path: Path) -> list[_Slot]:
    try:
        file = path.read_bytes()
        sections = sections_of(file)
        return [
            _Slot(address, resolver, holder.data_in(file)[address - holder.address :][:8])
            for table in sections
            if table.kind == SHT_RELA
            for address, kind, _symbol, resolver in RELOCATION.iter_unpack(table.data_in(file))
            if kind == _IRELATIVE
            for holder in sections
            if holder.flags & SHF_WRITE and holder.name != ".tbss" and address in holder.extent
        ]
    except (OSError, ValueError, IndexError, struct.error) as error:
        raise ArgumentError(f"cannot read the relocations of {path}: {error}") from error


def is_indirect(definition: Definition) -> bool:
    return definition.file.symbols.is_indirect(definition.symbol)


def unknown_pick(resolver: Definition, why: object) -> ArgumentError:
    return ArgumentError(
        f"{resolver.symbol.name} is an indirect function of {resolver.file.name}, "
        f"and its implementation is not known: {why}"
    )


def stored_pick(cpu: CpuState, resolver: Definition) -> int | None:
    """None if the file keeps no pick of this resolver, which is then ready to be asked."""
    file, slots = resolver.file, _slots(resolver.file.path)
    own = [slot for slot in slots if slot.resolver + file.offset == resolver.symbol.address]
    # The loader fills these slots last, so any one of them shows that the file is relocated.
    for slot in own or slots:
        stored = cpu.peek(slot.address + file.offset, 8)
        if len(stored) == 8 and stored != slot.blank:
            return int.from_bytes(stored, "little") if own else None
    if slots:
        raise unknown_pick(resolver, "that file's relocations are not yet applied, or not in RAM")
    return None


def _size_at(file: LoadedFile, address: int) -> int:
    """A stripped library has no symbol for an implementation, but still describes its frame."""
    if (symbol := file.symbol_at(address)) and symbol.address == address:
        return symbol.size
    start, frames = section_of(file.path, ".eh_frame")
    entry = FrameTable(frames, eh_address=start).entry_at(address - file.offset)
    return entry.stop + file.offset - address if entry else 1


def implementation_at(
    address: int, resolver: Definition, files: Iterable[LoadedFile]
) -> Definition:
    """It has the resolver's name and times. Its file may be another, as the vDSO is for `time`."""
    if not (file := Location.among(files, address).file):
        raise unknown_pick(resolver, f"its resolver picks {address:#x}, which is in no known file")
    symbol = Symbol(address, _size_at(file, address), resolver.symbol.name)
    return Definition(file, symbol, resolver.times)
