"""Reads BTF, the compact description of its types that Linux keeps in memory.

The format is in the kernel's Documentation/bpf/btf.rst.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x9f\xeb"
_HEADER, _TYPE = struct.Struct("<4x5I"), struct.Struct("<3I")
_POINTER, _ARRAY, _STRUCT, _UNION, _ENUM = 2, 3, 4, 5, 6
# A typedef, volatile, const, restrict and a tag only lead to another type.
_ALIASES = (8, 9, 10, 11, 18)
# By kind: how many bytes follow a type once, and how many for each of its items.
_TAIL = {1: 4, _ARRAY: 12, 14: 4, 17: 4}
_ITEM = {_STRUCT: 12, _UNION: 12, _ENUM: 8, 13: 8, 15: 12, 19: 12}
_DEEPEST = 32


class Member(NamedTuple):
    offset: int
    size: int


class _Type(NamedTuple):
    kind: int
    items: int
    size_or_type: int
    tail: int


class Btf:
    """What it lacks is a LookupError, and damage is that or a struct.error."""

    def __init__(self, data: bytes) -> None:
        header, start, size, names, names_size = _HEADER.unpack_from(data)
        self._data, self._names = data, data[header + names : header + names + names_size]
        self._types = [_Type(0, 0, 0, 0)]
        self._structs: dict[bytes, int] = {}
        at, end = header + start, header + start + size
        while at < end:
            name, info, size_or_type = _TYPE.unpack_from(data, at)
            kind, items, at = info >> 24 & 31, info & 0xFFFF, at + _TYPE.size
            if kind == _STRUCT and name:
                self._structs.setdefault(self._name(name), len(self._types))
            self._types.append(_Type(kind, items, size_or_type, at))
            at += _TAIL.get(kind, 0) + items * _ITEM.get(kind, 0)

    def _name(self, at: int) -> bytes:
        return self._names[at : self._names.find(0, at)]

    def _plain(self, number: int) -> _Type:
        for _ in range(_DEEPEST):
            if (found := self._types[number]).kind not in _ALIASES:
                return found
            number = found.size_or_type
        raise LookupError("a type is made of itself")

    def _size(self, found: _Type) -> int:
        count = 1
        for _ in range(_DEEPEST):
            if found.kind != _ARRAY:
                break
            element, _index, length = _TYPE.unpack_from(self._data, found.tail)
            found, count = self._plain(element), count * length
        return count * (8 if found.kind == _POINTER else found.size_or_type)

    def _members(self, whole: _Type, depth: int = 0) -> Iterator[tuple[bytes, int, _Type]]:
        """With those of its anonymous members. An offset counts bytes."""
        for index in range(whole.items * (whole.kind in (_STRUCT, _UNION) and depth < _DEEPEST)):
            name, number, bits = _TYPE.unpack_from(self._data, whole.tail + index * _TYPE.size)
            offset, kind = bits % 2**24 // 8, self._plain(number)
            if name:
                yield self._name(name), offset, kind
            else:
                yield from ((n, offset + at, t) for n, at, t in self._members(kind, depth + 1))

    def member(self, path: str) -> Member:
        """Such as "task_struct.thread.fsbase", or just "page" for a whole struct."""
        first, *rest = path.encode().split(b".")
        offset, found = 0, self._types[self._structs[first]]
        for name in rest:
            at, found = {n: (at, kind) for n, at, kind in self._members(found)}[name]
            offset += at
        return Member(offset, self._size(found))

    def constant(self, name: str) -> int:
        wanted = name.encode()
        for found in self._types:
            if found.kind == _ENUM:
                items = self._data[found.tail : found.tail + 8 * found.items]
                for at, value in struct.iter_unpack("<Ii", items):
                    if self._name(at) == wanted:
                        return int(value)
        raise LookupError(name)
