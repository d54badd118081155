"""`x` and `xp`: memory as numbers, characters or instructions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from backwalk.errors import ArgumentError
from backwalk.machine import Cpu
from backwalk.x86.disassembly import LONGEST_INSTRUCTION, decode

from .expressions import value_of

_FORMAT = re.compile(r"/([0-9]{0,9})([xduoicbhwgL]*)(?:\s+(.*))?", re.DOTALL)
_SIZES = {"b": 1, "h": 2, "w": 4, "g": 8, "L": 8}
_DECIMAL_WIDTHS = {1: 3, 2: 5, 4: 10, 8: 20}
_ESCAPES = {"'": r"\'", "\\": r"\\", "\n": r"\n", "\r": r"\r"}
_MOST_ITEMS = 1 << 18
_CODE_BYTES_IN_ROW = 8


def _character(byte: int) -> str:
    plain = chr(byte) if 32 <= byte < 127 else f"\\x{byte:02x}"
    return f"'{_ESCAPES.get(chr(byte), plain)}'"


def _item(data: bytes, style: str) -> str:
    # Only a 64-bit number can come out negative.
    value = int.from_bytes(data, "little", signed=style == "d" and len(data) == 8)
    if style == "c":
        return " ".join(map(_character, data))
    if style == "x":
        return f"0x{value:0{2 * len(data)}x}"
    if style == "o":
        return (f"0{value:o}" if value else "0").rjust((8 * len(data) + 2) // 3)
    return str(value).rjust(_DECIMAL_WIDTHS[len(data)])


def _instructions(cpu: Cpu, address: int, count: int, physical: bool) -> Iterator[str]:
    code = cpu.peek(address, count * LONGEST_INSTRUCTION, physical)
    found = decode(code, address, 0, cpu.regs.code_bits, count, att=True)
    for one in found:
        mnemonic, _, operands = one.text.partition(" ")
        for at in range(0, len(one.code), _CODE_BYTES_IN_ROW):
            row = f"0x{one.address + at:08x}:  {one.code[at : at + _CODE_BYTES_IN_ROW].hex(' '):23}"
            yield (row if at else f"{row}  {mnemonic:8} {operands}").rstrip()
    if len(found) < count:
        yield f"0x{address + len(code):08x}: Cannot access memory"


@dataclass
class Examiner:
    style: str = "x"
    size: int = 4

    def _rows(self, cpu: Cpu, address: int, count: int, physical: bool) -> Iterator[str]:
        size, total = self.size, count * self.size
        data, in_row = cpu.peek(address, total, physical), 8 if size == 1 else 16
        for start in range(0, total, in_row):
            end, head = min(start + in_row, total), f"{(address + start) % 2**64:016x}:"
            if end > len(data):
                yield f"{head} Cannot access memory"
                return
            items = (_item(data[at : at + size], self.style) for at in range(start, end, size))
            yield " ".join([head, *items])

    def dump(self, cpu: Cpu, text: str, physical: bool) -> str:
        count = 1
        if text.startswith("/"):
            if not (given := _FORMAT.fullmatch(text)):
                raise ArgumentError("usage: x|xp /[COUNT][x|d|u|o|c|i][b|h|w|g] ADDR")
            count, text = int(given[1] or 1), given[3] or ""
            sizes = [_SIZES[letter] for letter in given[2] if letter in _SIZES]
            self.style = [self.style, *(letter for letter in given[2] if letter not in _SIZES)][-1]
            self.size = sizes[-1] if sizes and self.style != "i" else self.size
        if count > _MOST_ITEMS:
            raise ArgumentError(f"a dump has at most {_MOST_ITEMS} items")
        lines = _instructions if self.style == "i" else self._rows
        return "\n".join(lines(cpu, value_of(text, cpu.regs), count, physical))
