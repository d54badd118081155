"""What the first page of an x86-64 ELF file says: its segments, and which build it is."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...x86.entries import PAGE_SIZE, page_of

_MAGIC = b"\x7fELF\2\1"
_HEADER_SIZE = 64
_SEGMENT = struct.Struct("<2I2Q8x3Q")
PT_LOAD, PT_DYNAMIC, PT_INTERP, _PT_NOTE, PT_TLS = 1, 2, 3, 4, 7
_EXECUTABLE, WRITABLE = 1, 2
_NT_GNU_BUILD_ID = 3


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    size: int
    alignment: int


class Header(NamedTuple):
    segments: tuple[Segment, ...]
    build_id: bytes
    # The page without what `strip` changes. It stands in for a build id that is missing.
    stable_bytes: bytes

    def is_same_build(self, other: "Header") -> bool:
        if self.build_id or other.build_id:
            return self.build_id == other.build_id
        return self.stable_bytes == other.stable_bytes

    def first(self, kind: int) -> Segment | None:
        return next((one for one in self.segments if one.kind == kind), None)

    def bias(self, address: int, offset: int) -> int | None:
        """How far the file was moved, if its code from an offset on is mapped at an address."""
        for one in self.segments:
            is_code = one.kind == PT_LOAD and one.flags & _EXECUTABLE
            if is_code and page_of(one.offset) <= offset < one.offset + one.file_size:
                return address - (one.address + offset - one.offset)
        return None


def _build_id(notes: bytes, alignment: int) -> bytes:
    at = 0
    while at + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from("<3I", notes, at)
        start = at + 12 + name_size
        start += -start % alignment
        if kind == _NT_GNU_BUILD_ID and notes[at + 12 : at + 12 + name_size] == b"GNU\0":
            return notes[start : start + size]
        at = start + size + -size % alignment
    return b""


def header_in(page: bytes) -> Header | None:
    if not page.startswith(_MAGIC):
        return None
    try:
        table, count = struct.unpack_from("<32xQ16xH", page)
        rows = (_SEGMENT.unpack_from(page, table + n * _SEGMENT.size) for n in range(count))
        segments = tuple(map(Segment._make, rows))
    except (struct.error, OverflowError):
        return None
    build_ids = (
        _build_id(page[one.offset : one.offset + one.file_size], 8 if one.alignment == 8 else 4)
        for one in segments
        if one.kind == _PT_NOTE
    )
    end = max((one.offset + one.file_size for one in segments), default=0)
    return Header(segments, next(filter(None, build_ids), b""), page[_HEADER_SIZE:end])


def header_of(path: Path) -> Header | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return header_in(file.read(PAGE_SIZE))
    return None
