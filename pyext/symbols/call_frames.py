"""Reads DWARF's call frame information, which says how to find the caller of each instruction.

pyelftools takes a minute over a kernel's table. This lists the functions, and decodes one when it
is asked for. Section 6.4 of DWARF 5 defines the format, and the LSB its variant .eh_frame.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

_ENTRY_HEADER = struct.Struct("<2I")
CIE_ID = 0xFFFF_FFFF
# The sizes of the pointer formats of .eh_frame. The bit 8 makes one signed.
_POINTER_SIZES = {2: 2, 3: 4, 4: 8}
_PC_RELATIVE = 0x10


class How(Enum):
    """Where a caller's register is. A register without a rule has not changed."""

    LOST = auto()
    AT_OFFSET = auto()
    IS_OFFSET = auto()
    IN_REGISTER = auto()
    AT_EXPRESSION = auto()
    IS_EXPRESSION = auto()


class Rule(NamedTuple):
    """`number` is an offset from the canonical frame address (CFA), or a register."""

    how: How
    number: int = 0
    expression: bytes = b""


class Cfa(NamedTuple):
    """A register plus an offset, unless it has an expression."""

    register: int = 0
    offset: int = 0
    expression: bytes = b""


class Row(NamedTuple):
    """It holds from its address until that of the next row."""

    address: int
    cfa: Cfa
    rules: dict[int, Rule]


class Function(NamedTuple):
    """The caller of a signal's frame was interrupted, so its address is not a return address."""

    extent: range
    rows: list[Row]
    is_signal: bool = False

    def row_at(self, address: int) -> Row:
        return self.rows[bisect_right(self.rows, address, key=lambda row: row.address) - 1]


class Entry(NamedTuple):
    """A function's range of addresses, and where in the section its description begins."""

    start: int
    stop: int
    offset: int


class Cursor:
    """It raises IndexError at the end of its data."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data = data
        self.at = at

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise IndexError("the call frame information is truncated")
        return self.data[self.at - size : self.at]

    def fixed(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def leb(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.fixed(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift if signed and byte & 0x40 else 0)
        raise IndexError("a number has no end")

    def block(self) -> bytes:
        return self.take(self.leb())


class _Common(NamedTuple):
    """What a CIE says."""

    augmentation: bytes
    code_factor: int
    data_factor: int
    pointer_format: int
    instructions: bytes


def _rule(opcode: int, cursor: Cursor, factor: int) -> Rule | None:
    match opcode:
        case 0x05 | 0x11:
            return Rule(How.AT_OFFSET, cursor.leb(opcode == 0x11) * factor)
        case 0x14 | 0x15:
            return Rule(How.IS_OFFSET, cursor.leb(opcode == 0x15) * factor)
        case 0x07:
            return Rule(How.LOST)
        case 0x08:
            return None
        case 0x09:
            return Rule(How.IN_REGISTER, cursor.leb())
        case 0x10 | 0x16:
            return Rule(
                How.AT_EXPRESSION if opcode == 0x10 else How.IS_EXPRESSION, 0, cursor.block()
            )
    raise ValueError(f"{opcode:#x} is no call frame instruction")


def _rows(common: _Common, instructions: bytes, first: Row) -> Iterator[Row]:
    address, cfa, rules = first
    cursor, remembered, factor = Cursor(instructions), [], common.data_factor
    while cursor.at < len(instructions):
        opcode = cursor.fixed(1)
        high, low = divmod(opcode, 0x40)
        if high == 1 or opcode in (2, 3, 4):
            yield Row(address, cfa, rules)
            address += (low if high else cursor.fixed(1 << opcode - 2)) * common.code_factor
        elif high == 2:
            rules = rules | {low: Rule(How.AT_OFFSET, cursor.leb() * factor)}
        elif opcode == 0x0A:
            remembered.append((cfa, rules))
        elif opcode == 0x0B:
            cfa, rules = remembered.pop()
        elif opcode in (0x0C, 0x12):
            cfa = Cfa(cursor.leb(), cursor.leb() if opcode == 0x0C else cursor.leb(True) * factor)
        elif opcode == 0x0D:
            cfa = Cfa(cursor.leb(), cfa.offset)
        elif opcode in (0x0E, 0x13):
            cfa = Cfa(cfa.register, cursor.leb() if opcode == 0x0E else cursor.leb(True) * factor)
        elif opcode == 0x0F:
            cfa = Cfa(expression=cursor.block())
        elif opcode == 0x2E:  # the size of the arguments, which only C++ exceptions need
            cursor.leb()
        elif opcode:
            register, restores = low if high else cursor.leb(), high == 3 or opcode == 0x06
            rule = first.rules.get(register) if restores else _rule(opcode, cursor, factor)
            rules = {number: old for number, old in rules.items() if number != register}
            rules |= {register: rule} if rule else {}
    yield Row(address, cfa, rules)


class FrameTable:
    """The content of a .debug_frame, or with its address that of an .eh_frame.

    What is damaged counts as not described.
    """

    def __init__(self, data: bytes, word: int = 8, eh_address: int | None = None) -> None:
        self._data = data
        self._word = word
        self._eh_address = eh_address
        self._commons: dict[int, _Common] = {}
        self._functions: dict[Entry, Function | None] = {}
        self.entries = sorted(self._listed())

    def _pointer(self, cursor: Cursor, form: int) -> int:
        place = (self._eh_address or 0) + cursor.at if form & 0x70 == _PC_RELATIVE else 0
        value = cursor.fixed(_POINTER_SIZES.get(form & 7, self._word), bool(form & 8))
        return (place + value) % (1 << 8 * self._word)

    def _common_at(self, offset: int) -> _Common:
        end = offset + 4 + _ENTRY_HEADER.unpack_from(self._data, offset)[0]
        cursor = Cursor(self._data, offset + _ENTRY_HEADER.size)
        version = cursor.fixed(1)
        augmentation = cursor.take(self._data.index(0, cursor.at) + 1 - cursor.at)
        cursor.take(2 * (version >= 4))
        factors = cursor.leb(), cursor.leb(True)
        cursor.leb()  # the register to return to, which on x86 is always the program counter
        form = 0
        extra = Cursor(cursor.block() if augmentation.startswith(b"z") else b"")
        for letter in augmentation.decode("latin-1"):
            if letter == "R":
                form = extra.fixed(1)
            elif letter == "L":
                extra.take(1)
            elif letter == "P":
                self._pointer(extra, extra.fixed(1))
        return _Common(augmentation, *factors, form, self._data[cursor.at : end])

    def _head(self, offset: int, link: int) -> tuple[_Common, int, int, Cursor]:
        place = link if self._eh_address is None else offset + 4 - link
        if place not in self._commons:
            self._commons[place] = self._common_at(place)
        common, cursor = self._commons[place], Cursor(self._data, offset + _ENTRY_HEADER.size)
        start = self._pointer(cursor, common.pointer_format)
        return common, start, start + self._pointer(cursor, common.pointer_format & 15), cursor

    def _listed(self) -> Iterator[Entry]:
        offset, common_mark = 0, CIE_ID if self._eh_address is None else 0
        try:
            while offset + _ENTRY_HEADER.size <= len(self._data):
                size, link = _ENTRY_HEADER.unpack_from(self._data, offset)
                if size and link != common_mark:
                    _common, start, stop, _cursor = self._head(offset, link)
                    if 0 < start < stop:  # a linker moves what it drops to address 0
                        yield Entry(start, stop, offset)
                offset += 4 + size
        except (LookupError, ValueError, struct.error):
            return

    def _decoded(self, offset: int) -> Function:
        size, link = _ENTRY_HEADER.unpack_from(self._data, offset)
        common, start, stop, cursor = self._head(offset, link)
        if common.augmentation.startswith(b"z"):
            cursor.block()
        *_, first = _rows(common, common.instructions, Row(start, Cfa(), {}))
        rows = list(_rows(common, self._data[cursor.at : offset + 4 + size], first))
        return Function(range(start, stop), rows, b"S" in common.augmentation)

    def entry_at(self, address: int) -> Entry | None:
        index = bisect_right(self.entries, (address + 1,)) - 1
        return self.entries[index] if index >= 0 and address < self.entries[index].stop else None

    def function_at(self, address: int) -> Function | None:
        if not (entry := self.entry_at(address)):
            return None
        if entry not in self._functions:
            try:
                self._functions[entry] = self._decoded(entry.offset)
            except (LookupError, ValueError):
                self._functions[entry] = None
        return self._functions[entry]
