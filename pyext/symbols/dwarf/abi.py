"""Where the System V ABIs of x86-64 and i386, and Microsoft's, put arguments and results."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ...engine.protocol import OtherRegister
from .types import Kind, Type

# In the CPU's order.
RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9 = range(10)
ARGUMENT_REGISTERS = RDI, RSI, RDX, RCX, R8, R9
MICROSOFT_REGISTERS = RCX, RDX, R8, R9
_REGPARM_REGISTERS = RAX, RDX, RCX


class Where(Enum):
    REGISTER = auto()
    # At an offset from the return address.
    STACK = auto()
    # At the address in a register.
    BEHIND = auto()
    CONSTANT = auto()
    # A constant that moves with its file.
    ADDRESS = auto()
    NOWHERE = auto()


class Piece(NamedTuple):
    """Some bytes of a value. `number` is the register, the offset or the constant."""

    where: Where
    number: int
    size: int


# The pieces of a value, lowest first. There are none if it is not known.
Place = tuple[Piece, ...]


class Convention(NamedTuple):
    """What a 32-bit compiler's options have changed."""

    regparm: int = 0
    returns_structs_in_registers: bool = False


def _scalars(whole: Type, offset: int = 0) -> Iterator[tuple[int, Type]]:
    if whole.kind is Kind.STRUCT:
        for member in whole.members:
            if member.bit_count:
                yield (offset + member.offset) // 8 * 8, member.type
            else:
                yield from _scalars(member.type, offset + member.offset)
    elif whole.kind is Kind.ARRAY:
        for at in range(0, min(whole.size, 16), whole.target.size or 1):
            yield from _scalars(whole.target, offset + at)
    else:
        yield offset, whole


def _alignment(scalar: Type) -> int:
    return scalar.size // 2 if scalar.kind is Kind.COMPLEX else scalar.size or 1


def _float_words(whole: Type) -> list[bool] | None:
    """For each 8 bytes, whether they go into a vector register. None if all go into memory."""
    if whole.size > 16:
        return None
    words = [True] * -(-whole.size // 8)
    for offset, scalar in _scalars(whole):
        if scalar.is_extended or offset % _alignment(scalar):
            return None
        for word in range(offset // 8, min(len(words), (offset + scalar.size + 7) // 8)):
            words[word] &= scalar.kind in (Kind.FLOAT, Kind.COMPLEX)
    return words


def _in_registers(whole: Type, integers: list[int], vectors: list[int]) -> Place | None:
    """It takes the registers from the two lists."""
    words = _float_words(whole)
    if words is None or sum(words) > len(vectors) or words.count(False) > len(integers):
        return None
    if whole.kind is Kind.FLOAT:
        return (Piece(Where.REGISTER, vectors.pop(0), whole.size),)
    return tuple(
        Piece(
            Where.REGISTER, (vectors if is_float else integers).pop(0), min(8, whole.size - 8 * n)
        )
        for n, is_float in enumerate(words)
    )


def _words(registers: Sequence[int], size: int) -> Place:
    starts = range(0, size, 4)
    return tuple(Piece(Where.REGISTER, registers[at // 4], min(4, size - at)) for at in starts)


def result_place(result: Type, bits: int, convention: Convention) -> Place:
    if result.kind is Kind.VOID:
        return ()
    if result.is_extended or (bits == 32 and result.kind is Kind.FLOAT):
        return (Piece(Where.REGISTER, OtherRegister.ST0, 10),)
    if bits == 64:
        found = _in_registers(result, [RAX, RDX], [OtherRegister.XMM0, OtherRegister.XMM0 + 1])
    else:
        fits = result.kind is not Kind.STRUCT or convention.returns_structs_in_registers
        found = _words([RAX, RDX], result.size) if fits and result.size in (1, 2, 4, 8) else None
    return (Piece(Where.BEHIND, RAX, result.size),) if found is None else found


def argument_places(
    types: Sequence[Type], result: Place, bits: int, convention: Convention
) -> Iterator[Place]:
    offset = word = bits // 8
    integers = list(ARGUMENT_REGISTERS if bits == 64 else _REGPARM_REGISTERS[: convention.regparm])
    vectors = [OtherRegister.XMM0 + number for number in range(8)]
    # The caller says where to put such a result, in a first argument.
    if result and result[0].where is Where.BEHIND:
        offset += 0 if integers else word
        del integers[:1]
    for one in types:
        found = None
        if bits == 64:
            found = _in_registers(one, integers, vectors)
        elif one.kind not in (Kind.FLOAT, Kind.COMPLEX):
            found = _words(integers, one.size) if one.size <= 4 * len(integers) else None
            del integers[: -(-one.size // 4)]
        if found is None:
            if bits == 64 and any(_alignment(scalar) == 16 for _, scalar in _scalars(one)):
                offset += (word - offset) % 16
            found = (Piece(Where.STACK, offset, one.size),)
            offset += -(-one.size // word) * word
        yield found


def microsoft_places(types: Sequence[Type], result: Type) -> tuple[list[Place], Place]:
    """Those of the arguments, and that of the result. Each argument takes one word of four."""

    def fits(one: Type) -> bool:
        return one.size in (1, 2, 4, 8)

    def place(one: Type, position: int) -> Place:
        if position >= len(MICROSOFT_REGISTERS):
            return (Piece(Where.STACK, 8 + 8 * position, one.size),) if fits(one) else ()
        if fits(one) and one.kind is Kind.FLOAT:
            return (Piece(Where.REGISTER, OtherRegister.XMM0 + position, one.size),)
        where = Where.REGISTER if fits(one) else Where.BEHIND
        return (Piece(where, MICROSOFT_REGISTERS[position], one.size),)

    is_in_memory = result.kind is Kind.STRUCT and not fits(result)
    arguments = [place(one, position) for position, one in enumerate(types, is_in_memory)]
    if result.kind is Kind.VOID or not (is_in_memory or fits(result)):
        return arguments, ()
    register = OtherRegister.XMM0 if result.kind is Kind.FLOAT else RAX
    return arguments, (
        Piece(Where.BEHIND if is_in_memory else Where.REGISTER, register, result.size),
    )
