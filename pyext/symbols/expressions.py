"""Evaluates the DWARF expressions that call frame information has."""

import operator
from collections.abc import Callable, Mapping

from .call_frames import Cursor

_BINARY: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: lambda value, count: value << min(count, 64),
    0x25: operator.rshift,
    0x29: operator.eq,
    0x2A: operator.ge,
}
_DEREF, _CONSTU, _CONSTS, _DROP, _PLUS_UCONST = 0x06, 0x10, 0x11, 0x13, 0x23
_FIXED_CONSTANTS, _LITERALS, _REGISTER_PLUS = (
    range(0x08, 0x10),
    range(0x30, 0x50),
    range(0x70, 0x90),
)


def evaluate(
    expression: bytes, registers: Mapping[int, int], word_at: Callable[[int], int], *stack: int
) -> int:
    """It raises LookupError for an unknown register or operation."""
    cursor, values = Cursor(expression), list(stack)
    while cursor.at < len(expression):
        opcode = cursor.fixed(1)
        if opcode == _DROP:
            values.pop()
            continue
        if opcode in _REGISTER_PLUS:
            value = registers[opcode - _REGISTER_PLUS.start] + cursor.leb(True)
        elif opcode in _LITERALS:
            value = opcode - _LITERALS.start
        elif opcode in _FIXED_CONSTANTS:
            value = cursor.fixed(1 << (opcode - _FIXED_CONSTANTS.start) // 2, bool(opcode & 1))
        elif opcode in (_CONSTU, _CONSTS):
            value = cursor.leb(opcode == _CONSTS)
        elif opcode == _DEREF:
            value = word_at(values.pop())
        elif opcode == _PLUS_UCONST:
            value = values.pop() + cursor.leb()
        else:
            right = values.pop()
            value = _BINARY[opcode](values.pop(), right)
        values.append(value % 2**64)
    return values[-1]
