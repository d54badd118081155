"""Where a call's arguments go and its result comes from (System V ABI, for x86-64 and i386)."""

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

from ...errors import ArgumentError
from ...registers import Registers

if TYPE_CHECKING:
    import drgn

INTEGER, VECTOR = "integer", "vector"
_ARGUMENT_REGISTERS = {
    INTEGER: "rdi rsi rdx rcx r8 r9".split(),
    VECTOR: [f"xmm{number}" for number in range(8)],
}
_RESULT_REGISTERS = {INTEGER: ["rax", "rdx"], VECTOR: ["xmm0", "xmm1"]}
_RED_ZONE = 128
_STACK_ALIGNMENT = 16


class Argument(NamedTuple):
    """`classes` has a kind of register for each eight bytes, or is empty for the stack."""

    data: bytes
    classes: tuple[str, ...]


def bare(kind: "drgn.Type") -> "drgn.Type":
    while kind.kind.name == "TYPEDEF":
        kind = kind.type
    return kind


def is_compound(kind: "drgn.Type") -> bool:
    return bare(kind).kind.name in ("STRUCT", "UNION", "CLASS")


def size_of(kind: "drgn.Type") -> int:
    import drgn

    return drgn.sizeof(kind) if bare(kind).kind.name != "ARRAY" or bare(kind).length else 0


def _scalars(kind: "drgn.Type", offset: int) -> Iterator[tuple[int, int, str]]:
    """The offset, the size and the class of each number in a value."""
    kind = bare(kind)
    if is_compound(kind):
        for member in kind.members:
            if member.bit_field_size:
                yield offset + member.bit_offset // 8, 1, INTEGER
            else:
                yield from _scalars(member.type, offset + member.bit_offset // 8)
    elif kind.kind.name == "ARRAY":
        for index in range(kind.length or 0):
            yield from _scalars(kind.type, offset + index * size_of(kind.type))
    elif kind.kind.name == "FLOAT" and size_of(kind) > 8:
        raise ArgumentError(f"a call cannot pass or return a {kind.type_name()}")
    else:
        yield offset, size_of(kind), VECTOR if kind.kind.name == "FLOAT" else INTEGER


def classes_of(kind: "drgn.Type") -> tuple[str, ...]:
    if size_of(kind) > 16 and is_compound(kind):
        return ()
    classes = [VECTOR] * -(-size_of(kind) // 8)
    for offset, size, its_class in _scalars(kind, 0):
        if offset % size:
            return ()
        for word in range(offset // 8, -(-(offset + size) // 8)):
            classes[word] = INTEGER if INTEGER in (its_class, classes[word]) else VECTOR
    return tuple(classes)


def returns_in_memory(kind: "drgn.Type", bits: int) -> bool:
    """The caller then passes an address for the result, before the other arguments."""
    return is_compound(kind) and (bits == 32 or (not classes_of(kind) and size_of(kind) > 0))


def frame_for(
    regs: Registers, function: int, arguments: list[Argument], return_address: int
) -> tuple[Registers, bytes]:
    """The registers at the function's first instruction, and the bytes at its stack pointer."""
    word, stack = regs.code_bits // 8, b""
    free = {kind: names.copy() * (word == 8) for kind, names in _ARGUMENT_REGISTERS.items()}
    values = {}
    for data, classes in arguments:
        if classes and all(classes.count(kind) <= len(free[kind]) for kind in free):
            for index, kind in enumerate(classes):
                values[free[kind].pop(0)] = int.from_bytes(data[8 * index :][:8], "little")
        else:
            stack += data + bytes(-len(data) % word)
    # A variadic function learns from AL how many vector registers it has to save.
    values["rax"] = sum(name.startswith("xmm") for name in values)
    top = (regs.rsp - _RED_ZONE - len(stack)) & -_STACK_ALIGNMENT
    entered = regs._replace(rip=function, rsp=top - word, **values)
    return entered, return_address.to_bytes(word, "little") + stack


def _top_of_x87(regs: Registers) -> float:
    value = getattr(regs, f"fpr{regs.fpu_top}")
    sign, exponent, mantissa = value >> 79, value >> 64 & 0x7FFF, value % 2**64
    if exponent == 0x7FFF:
        return float("nan" if mantissa % 2**63 else "-inf" if sign else "inf")
    return float((-1) ** sign * (mantissa / 2**63) * 2.0 ** min(exponent - 16383, 1023))


class UntypedResult(NamedTuple):
    """What a function has returned if its type is an integer, and what if it is a double."""

    integer: int
    double: float

    @classmethod
    def of(cls, regs: Registers) -> Self:
        if regs.code_bits == 32:
            return cls(regs.rax % 2**32, _top_of_x87(regs))
        return cls(regs.rax, *struct.unpack("<d", (regs.xmm0 % 2**64).to_bytes(8, "little")))


def result_in(regs: Registers, kind: "drgn.Type") -> bytes:
    """Of a type that is returned in registers."""
    if regs.code_bits == 32 and bare(kind).kind.name == "FLOAT":
        return struct.pack("<f" if size_of(kind) == 4 else "<d", _top_of_x87(regs))
    if regs.code_bits == 32:
        return struct.pack("<2I", regs.rax % 2**32, regs.rdx % 2**32)
    free = {its_class: iter(names) for its_class, names in _RESULT_REGISTERS.items()}
    words = (getattr(regs, next(free[its_class])) % 2**64 for its_class in classes_of(kind))
    return b"".join(word.to_bytes(8, "little") for word in words)
