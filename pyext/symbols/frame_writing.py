"""Writes call frame information for x86-64, as the content of a .debug_frame."""

import struct
from collections.abc import Iterable, Iterator

from .call_frames import CIE_ID, Cfa, Function, How, Row, Rule

RBP, RSP, RIP = 6, 7, 16
# What holds at the first instruction of a function that was called.
AT_ENTRY = Row(0, Cfa(RSP, 8), {RIP: Rule(How.AT_OFFSET, -8)})
DEREFERENCE = b"\x06"
_ADVANCE, _SAME_VALUE, _DEF_CFA, _DEF_CFA_EXPRESSION = b"\x04", b"\x08", b"\x0c", b"\x0f"
_NO_DATA = b"\0"
_OPCODES = {
    How.LOST: b"\x07",
    How.AT_OFFSET: b"\x11",
    How.IS_OFFSET: b"\x15",
    How.IN_REGISTER: b"\x09",
    How.AT_EXPRESSION: b"\x10",
    How.IS_EXPRESSION: b"\x16",
}


def _leb(number: int) -> bytes:
    """The signed form. If the number is not negative, it reads the same as an unsigned one."""
    if -0x40 <= number < 0x40:
        return bytes([number & 0x7F])
    return bytes([number & 0x7F | 0x80]) + _leb(number >> 7)


def register_plus(register: int, offset: int) -> bytes:
    """A DWARF expression."""
    return bytes([0x70 + register]) + _leb(offset)


def constant(number: int) -> bytes:
    """A DWARF expression, for a number that is not negative."""
    return b"\x10" + _leb(number)


def plus(offset: int) -> bytes:
    """It adds to the expression before it."""
    return b"\x11" + _leb(offset) + b"\x22"


def greater_of(first: bytes, second: bytes) -> bytes:
    # over, over, gt, a branch past the swap, swap, drop
    return first + second + b"\x14\x14\x2b\x28\x01\x00\x16\x13"


def _block(expression: bytes) -> bytes:
    return _leb(len(expression)) + expression


def _changes(old: Row | None, new: Row) -> Iterator[bytes]:
    if not old or new.cfa != old.cfa:
        register, offset, expression = new.cfa
        plain = _DEF_CFA + _leb(register) + _leb(offset)
        yield _DEF_CFA_EXPRESSION + _block(expression) if expression else plain
    before = old.rules if old else {}
    for register in sorted(before.keys() | new.rules.keys()):
        if not (rule := new.rules.get(register)):
            yield _SAME_VALUE + _leb(register)
        elif rule != before.get(register):
            operand = _block(rule.expression) if rule.expression else _leb(rule.number)
            yield _OPCODES[rule.how] + _leb(register) + operand * (rule.how is not How.LOST)


def _sized(entry: bytes) -> bytes:
    entry += bytes(-(4 + len(entry)) % 8)
    return struct.pack("<I", len(entry)) + entry


def _common(augmentation: bytes) -> bytes:
    """Of version 1. Code and data count in bytes. LLDB takes any augmentation to have data."""
    head = struct.pack("<IB", CIE_ID, 1) + augmentation + bytes([0, 1, 1, RIP])
    head += _NO_DATA * bool(augmentation)
    return _sized(head + b"".join(_changes(None, AT_ENTRY)))


def _description(function: Function, common: int) -> bytes:
    start, previous = function.extent.start, AT_ENTRY._replace(address=function.extent.start)
    parts = [
        struct.pack("<I2Q", common, start, len(function.extent)),
        _NO_DATA * function.is_signal,
    ]
    for row in function.rows:
        if row.address > previous.address:
            parts.append(_ADVANCE + struct.pack("<I", row.address - previous.address))
        parts += _changes(previous, row)
        previous = row._replace(address=max(row.address, start))
    return _sized(b"".join(parts))


def debug_frame(functions: Iterable[Function], offset: int = 0) -> bytes:
    """It is to lie at `offset` in its section."""
    plain, signal = _common(b""), _common(b"zS")
    described = (_description(one, offset + len(plain) * one.is_signal) for one in functions)
    return b"".join([plain, signal, *described])
