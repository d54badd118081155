"""From the engine's columns to Arrow's, with no copy."""

from collections.abc import Iterator

from ...engine.client import Engine
from ...engine.messages import TraceRows
from ...engine.protocol import Actor
from .arrow import pa
from .query import ACCESSES, Piece

# 7 MB of columns.
BATCH_ROWS = 1 << 17
_WORDS = pa.dictionary(pa.int8(), pa.string())
_NAMES = {"access": pa.array(list(ACCESSES)), "by": pa.array([actor.value for actor in Actor])}

# In the order of `protocol.TRACE_ROW`.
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
        pa.field("cpu", pa.uint8(), nullable=False),
    ]
)
_BY = SCHEMA.get_field_index("by")


def _replies(engine: Engine, piece: Piece, with_columns: bool) -> Iterator[TraceRows]:
    span = piece.span
    while span:
        reply = engine.trace(span, piece.filter, BATCH_ROWS, with_columns)
        span = range(reply.reached, span.stop)
        if reply.rows:
            yield reply


def _batch(reply: TraceRows) -> pa.RecordBatch:
    columns, rows = {}, reply.rows
    for field, data in zip(SCHEMA, reply.columns, strict=True):
        kind = field.type.index_type if field.name in _NAMES else field.type
        columns[field.name] = pa.Array.from_buffers(kind, rows, [None, pa.py_buffer(data)])
    if bytes(reply.columns[_BY]) != bytes(rows):  # Actor.CPU has the number 0
        import pyarrow.compute as pc  # which takes longer than a small trace does

        by_cpu = pc.equal(columns["by"], 0).buffers()[1]
        addresses = columns["vaddr"].buffers()[1]
        columns["vaddr"] = pa.Array.from_buffers(pa.uint64(), rows, [by_cpu, addresses])
    for name, words in _NAMES.items():
        columns[name] = pa.DictionaryArray.from_arrays(columns[name], words, safe=False)
    return pa.RecordBatch.from_arrays(list(columns.values()), schema=SCHEMA)


def batches_of(engine: Engine, piece: Piece) -> Iterator[pa.RecordBatch]:
    """No step is split between two batches."""
    return map(_batch, _replies(engine, piece, with_columns=True))


def count_rows(engine: Engine, piece: Piece) -> int:
    return sum(reply.rows for reply in _replies(engine, piece, with_columns=False))
