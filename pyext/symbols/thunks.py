"""Linux's thunks, which stand in for an indirect call or a return to hinder speculation.

ORC describes them as speculation sees them, or not at all. Their calls never return, so here a
thunk is one frame whose caller is that of the function that it leads to or comes from.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import pairwise

from ..x86.disassembly import Instruction
from .call_frames import Cfa, Function, Row
from .frame_writing import AT_ENTRY, DEREFERENCE, RSP, constant, plus, register_plus
from .loaded import Location
from .table import Symbol

_NAME = re.compile(
    r"__x86_indirect_(\w+_)?thunk_\w+"
    r"|(__x86|srso|srso_alias|retbleed|its|call_depth)_(return_thunk|safe_ret|untrain_ret)"
)
# `jmp REGISTER` and `int3`. Against ITS, Linux writes such thunks into pages that no file has.
_ALLOCATED = re.compile(rb"\x41?\xff[\xe0-\xe7]\xcc")
_DROP = re.compile(r"(?:add rsp, |lea rsp, \[rsp \+ )(\w+)\]?")
_AND, _MINUS, _TIMES, _OR, _PLUS, _SHIFT_RIGHT, _EQUAL = (
    bytes([opcode]) for opcode in b"\x1a\x1c\x1e\x21\x22\x25\x29"
)


def is_in_thunk(place: Location, peek: Callable[[int, int], bytes]) -> bool:
    if place.address >> 63 == 0:
        return False
    if place.file:
        return bool(_NAME.fullmatch(place.function or ""))
    return bool(_ALLOCATED.match(peek(place.address, 4)))


def _has_bits(value: bytes, mask: int, bits: int) -> bytes:
    return value + constant(mask) + _AND + constant(bits) + _EQUAL


def _not(truth: bytes) -> bytes:
    return truth + constant(0) + _EQUAL


def _any(truths: Iterable[bytes]) -> bytes:
    return reduce(lambda first, second: first + second + _OR, truths)


def _is_target(offset: int) -> bytes:
    """An expression for whether a word of the stack is where a retpoline is going.

    A retpoline ends in the return thunk too. Its target is still in a register, and unlike a return
    address it follows no call.
    """
    stack = register_plus(RSP, 0)
    word = register_plus(RSP, offset) + DEREFERENCE
    is_held = _any(word + register_plus(number, 0) + _EQUAL for number in range(16))
    is_code = word + constant(31) + _SHIFT_RIGHT + constant(2**33 - 1) + _EQUAL
    may_read = is_held + is_code + _AND + _not(_has_bits(word, 0xFFF, 0)) + _AND
    # Where nothing may be mapped, this reads the stack instead.
    before = word + plus(-5) + stack + _MINUS + may_read + _TIMES + stack + _PLUS + DEREFERENCE
    # The last five bytes of a direct call, of one through a variable, and of one by a register.
    calls = (0xFF, 0xE8), (0xFF, 0x15), (0xF8FF << 24, 0xD0FF << 24)
    follows_call = may_read + _any(_has_bits(before, *call) for call in calls) + _AND
    return is_held + _not(follows_call) + _AND


def _rows(name: str, instructions: list[Instruction]) -> Iterator[Row]:
    # Only another thunk calls these.
    pushed = 8 * name.endswith("safe_ret")
    for instruction in instructions:
        # lldb would try to improve on a row that has no expression.
        cfa = register_plus(RSP, pushed + 8)
        if not name.startswith("__x86_indirect"):
            cfa += _is_target(pushed) + constant(8) + _TIMES + _PLUS
        yield AT_ENTRY._replace(address=instruction.address, cfa=Cfa(expression=cfa))
        if instruction.text.startswith("call "):
            pushed += 8
        elif dropped := _DROP.fullmatch(instruction.text):
            pushed -= int(dropped[1], 0)


def thunk_frames(
    symbols: Iterable[Symbol], instructions: Callable[[range], list[Instruction]]
) -> Iterator[Function]:
    thunks = sorted(
        (symbol for symbol in symbols if _NAME.fullmatch(symbol.name)),
        key=lambda symbol: (symbol.address, not symbol.name.endswith("_array")),
    )
    reached = 0
    for address, size, name in thunks:
        if address < reached:
            continue
        reached = address + size
        # Some hide within an instruction of another. Only safe_ret has a stack of its own.
        names = {address: name} | {
            one.address: one.name
            for one in thunks
            if address < one.address < reached and not one.name.endswith("return_thunk")
        }
        parts = (range(*ends) for ends in pairwise([*names, reached]))
        rows = [row for part in parts for row in _rows(names[part.start], instructions(part))]
        yield Function(range(address, reached), rows)
