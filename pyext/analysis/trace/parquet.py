"""Makes a Parquet file of the row groups that the engines encode.

Encoding costs as much as replaying, so each job does its own. Only the footer says where a row
group lies, and pyarrow cannot write one for groups that it has not encoded itself.
"""

import shutil
from collections.abc import Callable, Iterable
from importlib.metadata import version
from io import BytesIO
from typing import IO, NamedTuple

from ...engine.client import Engine
from ...engine.messages import ChunkSizes, RowGroup
from . import thrift
from .arrow import pa
from .batches import SCHEMA
from .query import Piece
from .thrift import BINARY, I32, I64, LIST, STRUCT

# About 2 MB in the file. With fewer rows, the footer's entries would take a share of the time.
GROUP_ROWS = 1 << 19

_MAGIC = b"PAR1"
# From parquet.thrift: fields of a FileMetaData and of a SchemaElement, a codec, and encodings.
_SCHEMA, _ROW_COUNT, _ROW_GROUPS, _CREATED_BY = 2, 3, 4, 6
_TYPE, _NAME = 1, 4
_ZSTD = 6
_PLAIN, _RLE, _DELTAS, _DICTIONARY = 0, 3, 5, 8
_IN_DELTAS = b"time", b"vaddr", b"paddr"


class EncodedPiece(NamedTuple):
    """`chunks` holds the bytes of the groups, one after the other."""

    groups: list[RowGroup]
    chunks: IO[bytes]


def encode_piece(engine: Engine, piece: Piece, new_file: Callable[[], IO[bytes]]) -> EncodedPiece:
    span, encoded = piece.span, EncodedPiece([], new_file())
    while span:
        group, chunks = engine.trace_row_group(span, piece.filter, GROUP_ROWS)
        span = range(group.reached, span.stop)
        if group.rows:
            encoded.groups.append(group)
            encoded.chunks.write(chunks)
    return encoded


def _footer_without_rows() -> thrift.Struct:
    import pyarrow.parquet as pq

    sink = BytesIO()
    pq.write_table(pa.Table.from_batches([], SCHEMA), sink)
    file = sink.getvalue()
    footer: thrift.Struct = thrift.read(BytesIO(file[-8 - int.from_bytes(file[-8:-4], "little") :]))
    return footer


def _column_chunk(
    column: thrift.Struct, group: RowGroup, sizes: ChunkSizes, offset: int
) -> thrift.Struct:
    name = column[_NAME][1]
    encodings = [_DELTAS] if name in _IN_DELTAS else [_PLAIN]
    metadata: thrift.Struct = {
        1: column[_TYPE],
        2: (LIST, (I32, [*encodings, _RLE, *[_DICTIONARY] * bool(sizes.dictionary)])),
        3: (LIST, (BINARY, [name])),
        4: (I32, _ZSTD),
        5: (I64, group.rows),
        6: (I64, sizes.unpacked),
        7: (I64, sizes.stored),
        9: (I64, offset + sizes.dictionary),  # the first data page
    }
    if sizes.dictionary:
        metadata[11] = I64, offset
    if name == b"time":
        most, least = (time.to_bytes(8, "little") for time in (group.last_time, group.first_time))
        # The statistics: no nulls, the maximum and the minimum.
        metadata[12] = STRUCT, {3: (I64, 0), 5: (BINARY, most), 6: (BINARY, least)}
    return {2: (I64, 0), 3: (STRUCT, metadata)}


def _row_group(columns: list[thrift.Struct], group: RowGroup, start: int) -> bytes:
    chunks, offset = [], start
    for column, sizes in zip(columns, group.columns, strict=True):
        chunks.append(_column_chunk(column, group, sizes, offset))
        offset += sizes.stored
    return thrift.packed(
        {
            1: (LIST, (STRUCT, chunks)),
            2: (I64, sum(sizes.unpacked for sizes in group.columns)),
            3: (I64, group.rows),
            5: (I64, start),
            6: (I64, offset - start),
        }
    )


def join(pieces: Iterable[EncodedPiece], output: IO[bytes]) -> int:
    """Write one file with the rows of all, and return how many those are."""
    footer = _footer_without_rows()
    _root, *columns = footer[_SCHEMA][1][1]
    entries, rows, offset = [], 0, output.write(_MAGIC)
    for groups, chunks in pieces:
        with chunks:
            chunks.seek(0)
            shutil.copyfileobj(chunks, output)
        for group in groups:
            entries.append(_row_group(columns, group, offset))
            rows += group.rows
            offset += sum(sizes.stored for sizes in group.columns)
    footer[_ROW_COUNT] = I64, rows
    footer[_ROW_GROUPS] = LIST, (STRUCT, entries)
    footer[_CREATED_BY] = BINARY, f"backwalk version {version('backwalk')}".encode()
    size = output.write(thrift.packed(footer))
    output.write(size.to_bytes(4, "little") + _MAGIC)
    return rows
