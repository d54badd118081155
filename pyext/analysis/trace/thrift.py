"""Thrift's compact protocol, as far as Parquet's footer uses it.

A struct is a dict from field numbers to pairs of a type and a value. A list is a pair of its
elements' type and the elements. A boolean field has its value in its type.
"""

from io import BytesIO
from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = *range(1, 10), 12
_LONG_LIST = 15

Struct = dict[int, tuple[int, Any]]


def _read_number(source: BytesIO) -> int:
    number = shift = 0
    while (byte := source.read(1)[0]) & 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift


def _number(number: int) -> bytes:
    groups = bytearray()
    while number >= 0x80:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])


def _read_struct(source: BytesIO) -> Struct:
    fields, number = {}, 0
    while head := source.read(1)[0]:
        number, kind = number + (head >> 4) if head >> 4 else read(source, I16), head & 15
        fields[number] = kind, None if kind in (TRUE, FALSE) else read(source, kind)
    return fields


def read(source: BytesIO, kind: int = STRUCT) -> Any:
    if kind in (I16, I32, I64):
        zigzag = _read_number(source)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind == STRUCT:
        return _read_struct(source)
    if kind == LIST:
        count, element = divmod(source.read(1)[0], 16)
        count = _read_number(source) if count == _LONG_LIST else count
        return element, [read(source, element) for _ in range(count)]
    size = _read_number(source) if kind == BINARY else {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}[kind]
    return source.read(size)


def _packed_struct(fields: Struct) -> bytes:
    parts, last = [], 0
    for number, (kind, value) in sorted(fields.items()):
        near = number - last < 16
        parts += (
            [bytes([number - last << 4 | kind])] if near else [bytes([kind]), packed(number, I16)]
        )
        parts.append(b"" if kind in (TRUE, FALSE) else packed(value, kind))
        last = number
    return b"".join([*parts, b"\0"])


def packed(value: Any, kind: int = STRUCT) -> bytes:
    """A struct may be given as the bytes that it was packed to before."""
    if kind in (I16, I32, I64):
        return _number(value << 1 ^ value >> 63)
    if kind == LIST:
        element, items = value
        head = bytes([min(len(items), _LONG_LIST) << 4 | element])
        count = _number(len(items)) if len(items) >= _LONG_LIST else b""
        return b"".join([head, count, *(packed(item, element) for item in items)])
    if isinstance(value, dict):
        return _packed_struct(value)
    return _number(len(value)) + bytes(value) if kind == BINARY else bytes(value)
