"""Reads rows from the pages of a file that SQLite gives up on. It follows SQLite's "Database File
Format", trusts nothing, and reads no page twice."""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..sqlite.files import RawFile

_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_FILE_HEADER = 100
_INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_MOST_COLUMNS = 16
_MALFORMED = (ValueError, LookupError, struct.error)


class Row(NamedTuple):
    rowid: int | None
    values: list[Any]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where the next field starts."""
    number = 0
    for count in range(8):
        number = number << 7 | data[at + count] & 0x7F
        if data[at + count] < 0x80:
            return number, at + count + 1
    number = number << 8 | data[at + 8]
    return number - (number >> 63 << 64), at + 9


def _values(record: bytes) -> list[Any]:
    header_size, at = _varint(record, 0)
    values: list[Any] = []
    body = header_size
    while at < header_size and len(values) < _MOST_COLUMNS:
        kind, at = _varint(record, at)
        size = (kind - 12) // 2 if kind >= 12 else _INTEGER_SIZES.get(kind, 0)
        field = record[body : body + size]
        body += size
        if kind >= 12:
            values.append(field.decode(errors="replace") if kind % 2 else field)
        else:
            values.append(int.from_bytes(field, "big", signed=True) if size else _CONSTANTS[kind])
    if body != len(record):
        raise ValueError("the fields do not fill the record")
    return values


class Pages:
    """`faults` counts the pages and rows that could not be read."""

    def __init__(self, file: RawFile) -> None:
        self._file = file
        self._size = file.page_size if file.page_size in (2**n for n in range(9, 17)) else 16384
        self._seen = bytearray(file.size // self._size + 1)
        self.faults = 0

    def _take(self, number: int) -> bytes:
        if not number or self._seen[number]:
            raise ValueError("the page is in two places")
        self._seen[number] = True
        return self._file.read((number - 1) * self._size, self._size)

    def _record(self, page: bytes, at: int, size: int, in_table: bool) -> bytes:
        most = self._size - 35 if in_table else (self._size - 12) * 64 // 255 - 23
        if size <= most:
            return page[at : at + size]
        least = (self._size - 12) * 32 // 255 - 23
        local = least + (size - least) % (self._size - 4)
        local = local if local <= most else least
        record, link = bytearray(page[at : at + local]), page[at + local : at + local + 4]
        while len(record) < size:
            overflow = self._take(int.from_bytes(link, "big"))
            link = overflow[:4]
            record += overflow[4 : 4 + size - len(record)]
        return bytes(record)

    def _cells(self, number: int, children: list[int]) -> Iterator[Row]:
        page, start = self._take(number), _FILE_HEADER if number == 1 else 0
        kind, count = struct.unpack_from(">B2xH", page, start)
        interior = kind in (_INDEX_INTERIOR, _TABLE_INTERIOR)
        if not interior and kind not in (_INDEX_LEAF, _TABLE_LEAF):
            raise ValueError("the page is of no tree")
        if interior:
            children += struct.unpack_from(">I", page, start + 8)
        offsets = struct.unpack_from(f">{count}H", page, start + 8 + 4 * interior)
        # A cell ends where the next begins, so that no byte is read as part of many.
        in_order = sorted(offsets)
        ends = dict(zip(in_order, [*in_order[1:], self._size], strict=False))
        for offset in offsets:
            try:
                cell, at, rowid = page[offset : ends.pop(offset)], 4 * interior, None
                if interior:
                    children += struct.unpack_from(">I", cell)
                if kind != _TABLE_INTERIOR:
                    size, at = _varint(cell, at)
                    if kind == _TABLE_LEAF:
                        rowid, at = _varint(cell, at)
                    yield Row(rowid, _values(self._record(cell, at, size, kind == _TABLE_LEAF)))
            except _MALFORMED:
                self.faults += 1

    def rows(self, root: int) -> Iterator[Row]:
        """Those of a table or an index, in no order."""
        waiting = [root]
        while waiting:
            children: list[int] = []
            try:
                yield from self._cells(waiting.pop(), children)
            except _MALFORMED:
                self.faults += 1
            waiting += sorted(children, reverse=True)

    def stray_rows(self) -> Iterator[Row]:
        """Those on the tables' leaves that no walk has reached so far."""
        for number in range(2, len(self._seen)):
            if not self._seen[number]:
                kind = self._file.read((number - 1) * self._size, 1)
                yield from self.rows(number) if kind == bytes([_TABLE_LEAF]) else ()

    def digest(self, roots: Iterable[int]) -> str | None:
        """A hash of the pages of trees whose rows never overflow. None if they are no trees."""
        total, waiting = hashlib.sha256(), list(roots)
        try:
            while waiting:
                total.update(page := self._take(waiting.pop()))
                if page[0] in (_INDEX_INTERIOR, _TABLE_INTERIOR):
                    count, last = struct.unpack_from(">H3xI", page, 3)
                    offsets = struct.unpack_from(f">{count}H", page, 12)
                    waiting += [last, *(int.from_bytes(page[at : at + 4]) for at in offsets)]
        except _MALFORMED:
            return None
        return total.hexdigest()
