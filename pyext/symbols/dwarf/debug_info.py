"""Finds a function in a file's DWARF, and the places where it was inlined."""

import mmap
import re
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path

from ...errors import ArgumentError
from ..elf_files import opened_elf
from .entries import Abbreviation, Bytes, Entry, Unit, leb128, number_at
from .lists import code_of

_PREFIX = ".debug_"
# In a larger file, the search for inlined copies looks into only some units.
_SMALL_FILE = 1 << 22
_MOST_UNITS_SEARCHED = 4
_MOST_MENTIONS = 300


def _sections_of(path: Path) -> dict[str, Bytes]:
    found: dict[str, Bytes] = {}
    with opened_elf(path) as elf:
        whole = memoryview(mmap.mmap(elf.stream.fileno(), 0, access=mmap.ACCESS_READ))
        for section in elf.iter_sections("SHT_PROGBITS"):
            if section.name.startswith(_PREFIX):
                data = whole[section["sh_offset"] : section["sh_offset"] + section["sh_size"]]
                found[section.name.removeprefix(_PREFIX)] = (
                    section.data() if section.compressed else data
                )
    return found


def _functions_in(scope: Entry) -> Iterator[Entry]:
    for entry in scope.children("subprogram", "namespace"):
        yield from _functions_in(entry) if entry.tag == "namespace" else [entry]


def _parts(section: Bytes) -> Iterator[tuple[int, int, int]]:
    """The start, the size of the length, and the end of each part of a section."""
    at = 0
    while at < len(section):
        is_long = number_at(section, at, 4) == 0xFFFF_FFFF
        head, length = (
            (12, number_at(section, at + 4, 8)) if is_long else (4, number_at(section, at, 4))
        )
        yield at, head, at + head + length
        at += head + length


def _abbreviations_before(unit: Unit, offset: int) -> Iterator[Abbreviation]:
    """Those of the entries whose first attribute may be at an offset."""
    codes = (leb128(unit.data, offset - size)[0] for size in (1, 2))
    return filter(None, map(unit.abbreviations.get, codes))


class DebugInfo:
    """Addresses are those in the file. A file without DWARF knows no function."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.reading():
            self._sections = _sections_of(path)
        self._units: dict[int, Unit] = {}
        self._functions: dict[int, list[Entry]] = {}
        self._starts: dict[int, dict[int, Entry]] = {}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Entries are read when they are used, so use them in this."""
        try:
            yield
        except ArgumentError:
            raise
        except (
            *(LookupError, ValueError, TypeError, AttributeError, RecursionError, OverflowError),
            *(struct.error, zlib.error),
        ) as error:
            raise ArgumentError(f"the debug information in {self.path} is damaged") from error

    @cached_property
    def _unit_starts(self) -> list[int]:
        return [start for start, _head, _end in _parts(self._sections.get("info", b""))]

    def _unit(self, start: int) -> Unit:
        if start not in self._units:
            self._units[start] = Unit(self._sections, start, self._unit_holding)
        return self._units[start]

    def _unit_holding(self, offset: int) -> Unit:
        return self._unit(self._unit_starts[bisect_right(self._unit_starts, offset) - 1])

    @cached_property
    def _ranges(self) -> list[tuple[int, int, int]]:
        """The start and the end of each stretch of code, and its unit."""
        table, found = self._sections.get("aranges", b""), []
        for start, head, end in _parts(table):
            size = 4 if head == 4 else 8
            unit, word = number_at(table, start + head + 2, size), table[start + head + 2 + size]
            first = start - (head + size + 4) // (-2 * word) * 2 * word
            pairs = struct.iter_unpack("<QQ" if word == 8 else "<II", table[first:end])
            found += [(address, address + length, unit) for address, length in pairs if length]
        return sorted(found)

    def _units_for(self, address: int) -> list[int]:
        index = bisect_right(self._ranges, (address, 2**65, 0)) - 1
        if index >= 0 and address < self._ranges[index][1]:
            return [self._ranges[index][2]]
        # Clang writes no table of ranges unless it is asked to.
        return [unit for start, end, unit in self._unlisted_ranges if start <= address < end]

    @cached_property
    def _unlisted_ranges(self) -> list[tuple[int, int, int]]:
        listed = {unit for _start, _end, unit in self._ranges}
        return [
            (*stretch, start)
            for start in self._unit_starts
            if start not in listed
            for stretch in code_of(Unit(self._sections, start, self._unit_holding).top)
        ]

    def _functions_of(self, start: int) -> list[Entry]:
        if start not in self._functions:
            self._functions[start] = list(_functions_in(self._unit(start).top))
        return self._functions[start]

    def function_at(self, address: int) -> Entry | None:
        """The function whose first instruction is there."""
        for start in self._units_for(address):
            if start not in self._starts:
                functions = self._functions_of(start)
                self._starts[start] = {at: one for one in functions for at, _ in code_of(one)}
            if found := self._starts[start].get(address):
                return found
        return None

    def _mentions(self, name: str) -> Iterator[int]:
        """The offsets in .debug_info that may refer to a name, which can be another one's tail."""
        for text in re.finditer(re.escape(name.encode() + b"\0"), self._sections.get("str", b"")):
            reference = re.escape(text.start().to_bytes(4, "little"))
            yield from (found.start() for found in re.finditer(reference, self._sections["info"]))

    def _units_inlining(self, name: str) -> Iterator[int]:
        for offset in islice(self._mentions(name), _MOST_MENTIONS):
            unit = self._unit_holding(offset)
            for one in _abbreviations_before(unit, offset - unit.start):
                if any(attribute[0] == "inline" for attribute in one.attributes):
                    yield unit.start

    def _hosts_in(self, start: int, name: str) -> Iterator[str]:
        unit, functions = self._unit(start), self._functions_of(start)
        for origin in functions:
            if "inline" not in origin or origin.inherited("name") != name:
                continue
            for found in re.finditer(re.escape(origin.offset.to_bytes(4, "little")), unit.data):
                before = _abbreviations_before(unit, found.start())
                if any(one.tag == "inlined_subroutine" for one in before):
                    index = bisect_right(functions, found.start(), key=lambda one: one.offset) - 1
                    yield functions[index].inherited("name") or "?"

    def inlining_functions(self, name: str, copies: Sequence[Entry]) -> list[str]:
        """Those that have a function inlined. In a large file, these may be only some of them."""
        if len(self._sections.get("info", b"")) <= _SMALL_FILE:
            units = self._unit_starts
        else:
            units = [copy.unit.start for copy in copies]
            # A static function may come from a header.
            if not any(copy.inherited("external") for copy in copies):
                units += islice(self._units_inlining(name), _MOST_UNITS_SEARCHED)
        return sorted({host for start in set(units) for host in self._hosts_in(start, name)})
