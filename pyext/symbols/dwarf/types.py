"""C's types as DWARF describes them, and the value that some bytes of one stand for."""

import math
import struct
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from .entries import Entry, leb128
from .values import Enumerator, Pointer

_QUALIFIERS = "typedef const_type volatile_type restrict_type atomic_type".split()
_LONGEST_CHAIN = 64
# Values of DW_AT_encoding.
_BOOLEAN, _COMPLEX, _FLOAT, _SIGNED, _SIGNED_CHAR = 2, 3, 4, 5, 6


class Kind(Enum):
    VOID = auto()
    INTEGER = auto()
    BOOLEAN = auto()
    ENUM = auto()
    FLOAT = auto()
    COMPLEX = auto()
    POINTER = auto()
    STRUCT = auto()
    ARRAY = auto()


_KINDS = {
    **dict.fromkeys(["pointer_type", "reference_type", "rvalue_reference_type"], Kind.POINTER),
    **dict.fromkeys(["structure_type", "union_type", "class_type"], Kind.STRUCT),
    "enumeration_type": Kind.ENUM,
    "array_type": Kind.ARRAY,
}
_ENCODINGS = {_BOOLEAN: Kind.BOOLEAN, _COMPLEX: Kind.COMPLEX, _FLOAT: Kind.FLOAT}


class Member(NamedTuple):
    """`bit_count` is 0 unless it is a bit field."""

    name: str
    type: "Type"
    first_bit: int
    bit_count: int = 0

    @property
    def offset(self) -> int:
        return self.first_bit // 8


def _member(entry: Entry) -> Member:
    its_type, count = Type(entry.get("type")), entry.get("bit_size", 0)
    place = entry.get("data_member_location", 0)
    # DWARF 2 has an expression there, which adds the offset.
    first = 8 * (leb128(place, 1)[0] if isinstance(place, bytes) else place)
    if "bit_offset" in entry:
        first += 8 * entry.get("byte_size", its_type.size) - entry["bit_offset"] - count
    return Member(entry.get("name") or "", its_type, entry.get("data_bit_offset", first), count)


def extended_float(data: bytes) -> float:
    """The x87's 80 bits, rounded to a float."""
    mantissa, top = struct.unpack_from("<QH", data)
    sign, exponent = -1 if top >> 15 else 1, (top & 0x7FFF) - 16383 - 63
    if top & 0x7FFF == 0x7FFF and mantissa << 1 & (2**64 - 1):
        return math.nan
    return sign * (math.inf if exponent > 1023 - 63 else math.ldexp(mantissa, exponent))


class Type:
    """Typedefs and qualifiers are looked through."""

    def __init__(self, entry: Entry | None) -> None:
        for _ in range(_LONGEST_CHAIN):
            if entry and entry.tag in _QUALIFIERS:
                entry = entry.get("type")
        self._entry = entry
        self.name: str = self._get("name") or ""
        self.kind = Kind.VOID
        if entry:
            self.kind = _KINDS.get(entry.tag) or _ENCODINGS.get(entry.get("encoding"), Kind.INTEGER)

    def _get(self, attribute: str) -> Any:
        return self._entry and self._entry.get(attribute)

    def _children(self, *tags: str) -> Iterator[Entry]:
        return self._entry.children(*tags) if self._entry else iter(())

    @cached_property
    def target(self) -> "Type":
        """What it points to, or is an array of."""
        return Type(self._get("type"))

    @cached_property
    def size(self) -> int:
        if self.kind is Kind.ARRAY:
            counts = (
                one.get("count") or one.get("upper_bound", -1) + 1
                for one in self._children("subrange_type")
            )
            return int(self.target.size * math.prod(counts))
        if self._entry and self.kind is Kind.POINTER:
            return self._entry.unit.address_size
        return self._get("byte_size") or 0

    @cached_property
    def members(self) -> list[Member]:
        """Those of anonymous structs and unions, and of base classes, count as its own."""
        found = []
        for entry in self._children("member", "inheritance"):
            if "declaration" in entry:
                continue
            member = _member(entry)
            inner = member.type.members if not member.name else [member._replace(first_bit=0)]
            found += [one._replace(first_bit=member.first_bit + one.first_bit) for one in inner]
        return found

    @property
    def is_string(self) -> bool:
        return self.kind is Kind.POINTER and self.target.name == "char"

    @property
    def is_extended(self) -> bool:
        """Whether it is the x87's `long double`."""
        return self.kind is Kind.FLOAT and self.size > 8 and "128" not in self.name

    @cached_property
    def _is_signed(self) -> bool:
        if self.kind is Kind.ENUM and not self._get("encoding"):
            return self.target._is_signed or self.target.kind is Kind.VOID
        return self._get("encoding") in (_SIGNED, _SIGNED_CHAR)

    @cached_property
    def _enumerators(self) -> dict[int, str]:
        named = [(one["const_value"], one["name"]) for one in self._children("enumerator")]
        return {number % 256**self.size: name for number, name in reversed(named)}

    def _number(self, bits: int, count: int) -> object:
        number = bits - (1 << count) if count and self._is_signed and bits >> count - 1 else bits
        if self.kind is Kind.ENUM and (name := self._enumerators.get(number % 256**self.size)):
            return Enumerator.of(number, name)
        return bool(number) if self.kind is Kind.BOOLEAN else number

    def _value_of(self, member: Member, data: bytes) -> object:
        if not member.bit_count:
            return member.type.value(data[member.offset : member.offset + member.type.size])
        bits = int.from_bytes(data, "little") >> member.first_bit & (1 << member.bit_count) - 1
        return member.type._number(bits, member.bit_count)

    def value(self, data: bytes) -> object:
        """None if the bytes are too few. A struct is a dict, and an array is a list or a text."""
        kind, size = self.kind, self.size
        if kind is Kind.POINTER:
            return Pointer.from_bytes(data[:size], "little") if len(data) >= size else None
        if kind is Kind.STRUCT:
            return {member.name: self._value_of(member, data) for member in self.members}
        if kind is Kind.ARRAY and self.target.name == "char":
            return data[:size].partition(b"\0")[0].decode(errors="backslashreplace")
        if kind is Kind.ARRAY:
            step = self.target.size or 1
            return [self.target.value(data[at : at + step]) for at in range(0, len(data), step)]
        if len(data) < size or not size:
            return None
        if self.is_extended:
            return extended_float(data)
        if kind is Kind.FLOAT and size in (2, 4, 8):
            return struct.unpack_from({2: "<e", 4: "<f", 8: "<d"}[size], data)[0]
        if kind is Kind.COMPLEX and size in (8, 16):
            return complex(*struct.unpack_from("<2f" if size == 8 else "<2d", data))
        return self._number(int.from_bytes(data[:size], "little"), 8 * size)
