"""Reads single entries of DWARF 2 to 5, and skips the others quickly.

drgn does not say where a parameter is, and indexes all of a vmlinux first. pyelftools takes about a
second for each of its units. Here one function takes some milliseconds.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from elftools.dwarf.enums import ENUM_DW_AT, ENUM_DW_FORM, ENUM_DW_TAG

Bytes = bytes | memoryview


def _names(enum: Mapping[str, Any], prefix: str) -> dict[int, str]:
    return {number: name.removeprefix(prefix) for name, number in enum.items() if prefix in name}


_TAGS = _names(ENUM_DW_TAG, "DW_TAG_")
_ATTRIBUTES = _names(ENUM_DW_AT, "DW_AT_")
_FORMS = _names(ENUM_DW_FORM, "DW_FORM_") | {0x1B: "addrx", 0x1C: "ref_sup4", 0x24: "ref_sup8"}
_SIZES = {"flag_present": 0, "implicit_const": 0, "flag": 1, "ref_sig8": 8}
_OFFSET_FORMS = "strp line_strp sec_offset ref_addr strp_sup GNU_ref_alt GNU_strp_alt".split()
_BLOCK_LENGTHS = {"block1": 1, "block2": 2, "block4": 4, "block": 0, "exprloc": 0}
_LOCAL_REFERENCES = ("ref1", "ref2", "ref4", "ref8", "ref_udata")
# Entries that refer to each other in a circle are damaged.
_LONGEST_CHAIN = 8


def number_at(data: Bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "little")


def leb128(data: Bytes, at: int, signed: bool = False) -> tuple[int, int]:
    """A number, and the offset after it."""
    number = shift = 0
    while True:
        byte = data[at]
        number |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
        if byte < 128:
            return number - (1 << shift) * (signed and byte >= 64), at


def _text_at(strings: Bytes, at: int) -> str:
    found = re.compile(b"[^\0]*").match(strings, at)
    return bytes(found[0]).decode(errors="replace") if found else ""


class Abbreviation(NamedTuple):
    tag: str
    has_children: bool
    # The name, the form and any implicit value of each.
    attributes: list[tuple[str, str, int]]
    # Of all attributes, and of those before a sibling's 4-byte reference, where that is fixed.
    size: int | None
    size_before_sibling: int | None


class Unit:
    """A compilation unit. `unit_holding` finds the one that has an offset in .debug_info."""

    def __init__(
        self, sections: Mapping[str, Bytes], start: int, unit_holding: Callable[[int], "Unit"]
    ) -> None:
        self.sections, self.start, self.unit_holding = sections, start, unit_holding
        info = sections["info"]
        self.offset_size = size = 8 if number_at(info, start, 4) == 0xFFFF_FFFF else 4
        at = 12 if size == 8 else 4
        self.data = data = bytes(
            info[start : start + at + number_at(info, start + at - size, size)]
        )
        self.version = number_at(data, at, 2)
        if self.version >= 5:
            self.address_size, self._table = data[at + 3], number_at(data, at + 4, size)
            self._first = (
                at + 4 + size + {2: 8 + size, 4: 8, 5: 8, 6: 8 + size}.get(data[at + 2], 0)
            )
        else:
            self.address_size, self._table = data[at + 2 + size], number_at(data, at + 2, size)
            self._first = at + 3 + size
        self._sizes = _SIZES | dict.fromkeys(_OFFSET_FORMS, size) | {"addr": self.address_size}
        for form in _FORMS.values():
            if sized := re.fullmatch(r"(?:data|ref|ref_sup|strx|addrx)(\d+)", form):
                self._sizes[form] = int(sized[1])
        if self.version == 2:
            self._sizes["ref_addr"] = self.address_size

    @cached_property
    def abbreviations(self) -> dict[int, Abbreviation]:
        table, found = self.sections["abbrev"], {}
        code, at = leb128(table, self._table)
        while code:
            tag, at = leb128(table, at)
            has_children, at = bool(table[at]), at + 1
            attributes: list[tuple[str, str, int]] = []
            size: int | None = 0
            before_sibling = None
            while table[at] or table[at + 1]:
                name, at = leb128(table, at)
                number, at = leb128(table, at)
                form = _FORMS[number]
                implied, at = leb128(table, at, True) if form == "implicit_const" else (1, at)
                attributes.append((_ATTRIBUTES.get(name, ""), form, implied))
                if attributes[-1][:2] == ("sibling", "ref4"):
                    before_sibling = size
                size = (
                    size + self._sizes[form] if size is not None and form in self._sizes else None
                )
            found[code] = Abbreviation(
                _TAGS.get(tag, ""), has_children, attributes, size, before_sibling
            )
            code, at = leb128(table, at + 2)
        return found

    @cached_property
    def top(self) -> "Entry":
        return Entry(self, self._first)

    def value(self, form: str, at: int, implied: int) -> tuple[Any, int]:
        """An attribute as it is stored, and the offset after it."""
        data = self.data
        if (size := self._sizes.get(form)) is not None:
            return number_at(data, at, size) if size else implied, at + size
        if (size := _BLOCK_LENGTHS.get(form)) is not None:
            length, at = (number_at(data, at, size), at + size) if size else leb128(data, at)
            return data[at : at + length], at + length
        if form == "string":
            return _text_at(data, at), data.index(0, at) + 1
        if form == "indirect":
            number, at = leb128(data, at)
            return self.value(_FORMS[number], at, implied)
        return leb128(data, at, form == "sdata")

    def listed(self, section: str, base: str, index: int, size: int) -> int:
        """A number in one of the tables that DWARF 5 reaches by an index."""
        return number_at(self.sections[section], self.top[base] + index * size, size)

    def indexed_address(self, index: int) -> int:
        return self.listed("addr", "addr_base", index, self.address_size)

    def siblings(self, at: int, tags: Container[str] | None, found: list[int]) -> int:
        """Add those from an offset on that have one of the tags, and return where they end."""
        data, abbreviations, depth = self.data, self.abbreviations, 0
        while depth >= 0 and at < len(data):
            start, code, at = at, data[at], at + 1
            if code >= 128:
                code, at = leb128(data, start)
            if not code:
                depth -= 1
                continue
            tag, has_children, attributes, size, before_sibling = abbreviations[code]
            if not depth and (tags is None or tag in tags):
                found.append(start)
            if before_sibling is not None:
                at = max(at, number_at(data, at + before_sibling, 4))
                continue
            if size is None:
                for _name, form, _implied in attributes:
                    at = self.value(form, at, 0)[1]
            else:
                at += size
            depth += has_children
        return at


class Entry:
    """A debugging information entry. Tags and attributes go without their `DW_TAG_` or `DW_AT_`."""

    def __init__(self, unit: Unit, offset: int) -> None:
        self.unit, self.offset = unit, offset
        code, at = leb128(unit.data, offset)
        abbreviation = unit.abbreviations[code]
        self.tag, self._has_children = abbreviation.tag, abbreviation.has_children
        self.stored: dict[str, tuple[str, Any]] = {}
        for name, form, implied in abbreviation.attributes:
            value, at = unit.value(form, at, implied)
            self.stored[name] = form, value
        self._end = at

    def __contains__(self, name: str) -> bool:
        return name in self.stored

    def __getitem__(self, name: str) -> Any:
        """A number, a text, bytes or an `Entry`. It is None if it lies in another file."""
        (form, value), unit = self.stored[name], self.unit
        if form in _LOCAL_REFERENCES:
            return Entry(unit, value)
        if form == "ref_addr":
            other = unit.unit_holding(value)
            return Entry(other, value - other.start)
        if form in ("strp", "line_strp"):
            return _text_at(unit.sections[form[:-1]], value)
        if form.startswith("strx"):
            offset = unit.listed("str_offsets", "str_offsets_base", value, unit.offset_size)
            return _text_at(unit.sections["str"], offset)
        if form.startswith("addrx"):
            return unit.indexed_address(value)
        if form in ("loclistx", "rnglistx"):
            lists = f"{form[:-1]}s"
            base = f"{lists}_base"
            return unit.top[base] + unit.listed(lists, base, value, unit.offset_size)
        return None if re.search("sup|sig8|GNU", form) else value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.stored else default

    def inherited(self, name: str) -> Any:
        """Its own attribute, or that of the entry that it is a copy or the definition of."""
        entry: Entry | None = self
        for _ in range(_LONGEST_CHAIN):
            if entry is None or name in entry:
                return entry and entry[name]
            entry = entry.get("abstract_origin") or entry.get("specification")
        return None

    def offsets_of_children(self, tags: Container[str] | None = None) -> list[int]:
        found: list[int] = []
        if self._has_children:
            self.unit.siblings(self._end, tags, found)
        return found

    def children(self, *tags: str) -> Iterator["Entry"]:
        return (Entry(self.unit, at) for at in self.offsets_of_children(tags))
