"""From the engine's columns to Arrow's, with no copy."""

import struct
from collections.abc import Iterator

from ...engine.client import Engine, Request
from .arrow import pa
from .query import ACCESSES, Actor, Piece

# 7 MB of columns. In a Parquet file, that is a row group.
BATCH_ROWS = 1 << 17
_HEADER = struct.Struct("<2Q")
_WORDS = pa.dictionary(pa.int8(), pa.string())
_NAMES = {"access": pa.array(list(ACCESSES)), "by": pa.array([actor.value for actor in Actor])}

# In the order of the engine's columns.
SCHEMA = pa.schema(
    [
        pa.field("time", pa.int64(), nullable=False),
        pa.field("rip", pa.uint64(), nullable=False),
        pa.field("cr3", pa.uint64(), nullable=False),
        pa.field("vaddr", pa.uint64()),
        pa.field("paddr", pa.uint64(), nullable=False),
        pa.field("value", pa.uint64(), nullable=False),
        pa.field("size", pa.uint8(), nullable=False),
        pa.field("access", _WORDS, nullable=False),
        pa.field("by", _WORDS, nullable=False),
    ]
)


def _replies(engine: Engine, piece: Piece, with_columns: bool) -> Iterator[tuple[int, bytes]]:
    time, until = piece.span.start, piece.span.stop
    while time < until:
        reply = engine.ask(
            Request.TRACE, time, until, BATCH_ROWS, with_columns, records=piece.filter
        )
        time, rows = _HEADER.unpack_from(reply)
        if rows:
            yield rows, reply


def _batch(rows: int, reply: bytes) -> pa.RecordBatch:
    columns, data = {}, pa.py_buffer(reply).slice(_HEADER.size)
    for field in SCHEMA:
        kind = field.type.index_type if field.name in _NAMES else field.type
        columns[field.name] = pa.Array.from_buffers(kind, rows, [None, data])
        data = data.slice(rows * kind.byte_width)
    if reply.count(0, -rows) < rows:  # the last column is `by`, and the CPU's number is 0
        import pyarrow.compute as pc  # which takes longer than a small trace does

        by_cpu = pc.equal(columns["by"], 0).buffers()[1]
        addresses = columns["vaddr"].buffers()[1]
        columns["vaddr"] = pa.Array.from_buffers(pa.uint64(), rows, [by_cpu, addresses])
    for name, words in _NAMES.items():
        columns[name] = pa.DictionaryArray.from_arrays(columns[name], words, safe=False)
    return pa.RecordBatch.from_arrays(list(columns.values()), schema=SCHEMA)


def batches_of(engine: Engine, piece: Piece) -> Iterator[pa.RecordBatch]:
    """No step is split between two batches."""
    return (_batch(*reply) for reply in _replies(engine, piece, with_columns=True))


def count_rows(engine: Engine, piece: Piece) -> int:
    return sum(rows for rows, _reply in _replies(engine, piece, with_columns=False))
