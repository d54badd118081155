"""Encodes each piece of a trace as a Parquet file, and joins those without decoding them.

Encoding costs more than replaying, so it has to run in parallel too. pyarrow cannot append one
file's row groups to another, but only the footer says where they lie.
"""

from collections.abc import Iterable
from io import BytesIO
from typing import BinaryIO

from ...engine.client import Engine
from . import thrift
from .arrow import pa
from .batches import SCHEMA, batches_of
from .query import Piece

_MAGIC = b"PAR1"
# Field numbers in parquet.thrift, of a FileMetaData, a RowGroup, a ColumnChunk and its metadata.
_ROW_COUNT, _ROW_GROUPS = 3, 4
_COLUMNS, _GROUP_OFFSETS, _ORDINAL = 1, [5], 7
_METADATA, _CHUNK_OFFSETS = 3, [2]
_PAGE_OFFSETS = [9, 10, 11]


def _encoded(batches: Iterable[pa.RecordBatch]) -> bytes:
    import pyarrow.parquet as pq

    sink = BytesIO()
    with pq.ParquetWriter(
        sink,
        SCHEMA,
        compression="lz4",
        use_dictionary=["access", "by", "cpu"],
        column_encoding=dict.fromkeys(["time", "vaddr", "paddr"], "DELTA_BINARY_PACKED"),
        write_statistics=["time"],
        write_batch_size=1 << 14,
    ) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue()


def encode_piece(engine: Engine, piece: Piece) -> bytes:
    return _encoded(batches_of(engine, piece))


def _split(file: bytes) -> tuple[memoryview, thrift.Struct]:
    """The row groups' bytes, and the footer."""
    footer_at = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    return memoryview(file)[len(_MAGIC) : footer_at], thrift.read(BytesIO(file[footer_at:]))


def _shift(struct: thrift.Struct, fields: list[int], distance: int) -> None:
    for field in fields:
        kind, offset = struct.get(field, (0, 0))
        if offset:
            struct[field] = kind, offset + distance


def _moved(group: thrift.Struct, distance: int) -> bytes:
    group.pop(_ORDINAL, None)
    _shift(group, _GROUP_OFFSETS, distance)
    for column in group[_COLUMNS][1][1]:
        _shift(column, _CHUNK_OFFSETS, distance)
        _shift(column[_METADATA][1], _PAGE_OFFSETS, distance)
    return thrift.packed(group)


def join(files: Iterable[bytes], output: BinaryIO) -> int:
    """Write one file with the rows of all, and return how many those are."""
    groups: list[bytes] = []
    rows = distance = 0
    output.write(_MAGIC)
    for file in files:
        body, footer = _split(file)
        groups += [_moved(group, distance) for group in footer[_ROW_GROUPS][1][1]]
        rows += footer[_ROW_COUNT][1]
        distance += output.write(body)
    _, footer = _split(_encoded([]))
    footer[_ROW_COUNT] = thrift.I64, rows
    footer[_ROW_GROUPS] = thrift.LIST, (thrift.STRUCT, groups)
    size = output.write(thrift.packed(footer))
    output.write(size.to_bytes(4, "little") + _MAGIC)
    return rows
