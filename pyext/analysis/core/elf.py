"""The headers of an ELF core file."""

import struct
from typing import NamedTuple

_ET_CORE, _PT_LOAD, _PT_NOTE, _PF_RWX = 4, 1, 4, 7
_MACHINES = {32: 3, 64: 62}
_HEADERS = {32: struct.Struct("<16s2H5I6H"), 64: struct.Struct("<16s2HI3QI6H")}
_SEGMENTS = {32: struct.Struct("<8I"), 64: struct.Struct("<2I6Q")}
# The header counts them in 16 bits.
MOST_SEGMENTS = 65_000
# The headers and the notes lie before this, and the rest of it is a hole in the file.
MEMORY_OFFSET = 4 << 20


class Segment(NamedTuple):
    """Memory that lies at `offset` in the file. Several segments can share it."""

    vaddr: int
    paddr: int
    size: int
    offset: int


def _row(width: int, kind: int, segment: Segment) -> bytes:
    """With no alignment, as kdump writes it. crash would take any other file for a netdump's."""
    fields = segment.offset, segment.vaddr, segment.paddr, segment.size, segment.size
    ordered = (*fields, _PF_RWX) if width == 32 else (_PF_RWX, *fields)
    return _SEGMENTS[width].pack(kind, *ordered, 0)


def headers(bits: int, segments: list[Segment], notes: bytes) -> bytes:
    """The start of the file. A 32-bit machine gets ELF64 too if its memory reaches past 4 GiB."""
    reach = max(max(one.paddr + one.size - 1, one.offset + one.size) for one in segments)
    width = 64 if reach >> 32 else bits
    header, row, count = _HEADERS[width], _SEGMENTS[width], 1 + len(segments)
    identity = b"\x7fELF" + bytes([width // 32, 1, 1])
    sizes = header.size, row.size, count, 0, 0, 0
    parts = [
        header.pack(identity, _ET_CORE, _MACHINES[bits], 1, 0, header.size, 0, 0, *sizes),
        _row(width, _PT_NOTE, Segment(0, 0, len(notes), header.size + count * row.size)),
        *(_row(width, _PT_LOAD, segment) for segment in segments),
    ]
    return b"".join(parts) + notes
