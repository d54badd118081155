"""Searches the index of written bytes, as far as there is one. db-schema/README.md describes it.

A search never waits for an index, and never checks all of it. Each blob says which times and keys
it stands for, and has its own checksum. Where no sound blob answers, everything counts as written.
"""

import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

from ..engine.messages import IndexKey
from ..errors import Error
from .reading import Store
from .sqlite.reader import Reader

END_OF_KEYS = 6 << 56
_LEVEL_BITS = 4
_SLICES, _SHORTEST_SLICE = 15, 4096
_HEAD = struct.Struct("<4Q2I")
_LARGEST_BLOB = 1 << 14
_GZIP = 16 + zlib.MAX_WBITS
# Stands for a slice where the index cannot tell.
_UNKNOWN = 255
_BLOB = (
    "SELECT data FROM written_bytes WHERE level = ? AND number = ? AND first_key <= ? "
    "ORDER BY first_key DESC LIMIT 1"
)

_Query = Callable[..., list[Any]]


class Block(NamedTuple):
    """The 16^level intervals from number * 16^level on."""

    level: int
    number: int

    @classmethod
    def holding(cls, interval: int, level: int) -> "Block":
        return cls(level, interval >> _LEVEL_BITS * level)

    @property
    def intervals(self) -> range:
        return range(*(n << _LEVEL_BITS * self.level for n in (self.number, self.number + 1)))

    def children(self, wanted: range) -> list["Block"]:
        """The blocks one level down that have some of these intervals."""
        own, level = self.intervals, self.level - 1
        first = Block.holding(max(own.start, wanted.start), level)
        last = Block.holding(min(own.stop, wanted.stop) - 1, level)
        return [Block(level, number) for number in range(first.number, last.number + 1)]

    def span(self, store: Store) -> range:
        """The recording must reach its end, but may begin within it."""
        first = max(self.intervals.start, store.intervals.start)
        return range(store.span_of(first).start, store.span_of(self.intervals[-1]).stop)


def blob_scope(blob: bytes) -> tuple[range, range]:
    """The times and the keys that a blob claims. They are empty if it is no blob."""
    try:
        head = zlib.decompressobj(_GZIP).decompress(blob, _HEAD.size)
        since, until, first_key, end_key, *_counts = _HEAD.unpack(head)
    except (zlib.error, struct.error, TypeError):
        return range(0), range(0)
    return range(since, until), range(first_key, end_key)


class _Blob:
    def __init__(self, stored: bytes) -> None:
        unpacker = zlib.decompressobj(_GZIP)
        data = memoryview(unpacker.decompress(stored, _LARGEST_BLOB))
        since, until, first_key, end_key, pages, runs = _HEAD.unpack(data[: _HEAD.size])
        cuts = list(accumulate((_HEAD.size, 8 * pages, 2 * pages, 2 * runs, 2 * runs, runs)))
        if not unpacker.eof or cuts[-1] != len(data):
            raise ValueError
        self.span, self.keys = range(since, until), range(first_key, end_key)
        self._pages = list(accumulate(data[cuts[0] : cuts[1]].cast("Q")))
        self._counts, self._gaps, self._sizes = (
            data[cuts[n] : cuts[n + 1]].cast("H") for n in (1, 2, 3)
        )
        self._slices = data[cuts[4] :]

    def last_slice(self, wanted: IndexKey) -> int:
        """No later slice has these bytes. It is 0 if none has."""
        distance = wanted.key - self.keys.start
        page = bisect_left(self._pages, distance)
        if self._pages[page : page + 1] != [distance]:
            return 0
        its = slice(first := sum(self._counts[:page]), first + self._counts[page])
        ends = list(accumulate(map(add, self._gaps[its], self._sizes[its])))
        last = 0
        for run in range(bisect_right(ends, wanted.first), len(ends)):
            if ends[run] - self._sizes[first + run] >= wanted.first + wanted.size:
                break
            last = max(last, self._slices[first + run] or _UNKNOWN)
        return last


class _Search:
    """For some bytes, in some intervals that the index reaches."""

    def __init__(self, store: Store, rows: _Query, keys: list[IndexKey], wanted: range) -> None:
        self._store, self._rows, self._keys, self._wanted = store, rows, sorted(keys), wanted

    def _last_slice(self, block: Block) -> int:
        if block.intervals.stop > self._store.intervals.stop:
            return _UNKNOWN
        blob, last, span = None, 0, block.span(self._store)
        try:
            for wanted in self._keys:
                if not blob or wanted.key not in blob.keys:
                    [(stored,)] = self._rows(_BLOB, *block, wanted.key)
                    blob = _Blob(stored)
                if blob.span != span or wanted.key not in blob.keys:
                    return _UNKNOWN
                if (last := max(last, blob.last_slice(wanted))) == _UNKNOWN:
                    break
        except (Error, ValueError, TypeError, IndexError, zlib.error, struct.error):
            return _UNKNOWN
        return last

    def _below(self, block: Block, backwards: bool, slices: int = _UNKNOWN) -> Iterator[range]:
        """Only so many of the block's slices count. They are numbered on through its intervals."""
        if not (slices := min(slices, self._last_slice(block))):
            return
        if not block.level:
            span = block.span(self._store)
            yield span[: slices * max(-(-len(span) // _SLICES), _SHORTEST_SLICE)]
            return
        for child in block.children(self._wanted)[:: -1 if backwards else 1]:
            if block.level > 1:
                yield from self._below(child, backwards)
            elif (left := slices - _SLICES * block.intervals.index(child.number)) > 0:
                yield from self._below(child, backwards, left)

    def spans(self, backwards: bool) -> Iterator[range]:
        differing_bits = (self._wanted[0] ^ self._wanted[-1]).bit_length()
        top = Block.holding(self._wanted[0], -(-differing_bits // _LEVEL_BITS))
        return self._below(top, backwards)


class WrittenBytes:
    def __init__(self, store: Store) -> None:
        self._store = store
        # The index in the cache: its inode, and a connection that is this object's own.
        self._cached: tuple[int, Reader] | None = None

    def close(self) -> None:
        if self._cached:
            self._cached[1].close()
        self._cached = None

    @cached_property
    def _cached_path(self) -> Path:
        return self._store.cached_index

    def _index(self) -> tuple[_Query, int]:
        """How to query the index that reaches furthest, and its reach. That is only a hint."""
        store = self._store
        reach: int = store.fact("indexed_until") or 0
        with suppress(OSError, Error):
            if reach < store.end:
                inode = self._cached_path.stat().st_ino
                if not self._cached or self._cached[0] != inode:
                    self.close()
                    self._cached = inode, store.reader_of(self._cached_path)
                [(cached_reach,)] = self._cached[1].rows("SELECT max(time) FROM index_reach")
                if isinstance(cached_reach, int) and cached_reach > reach:
                    return self._cached[1].rows, cached_reach
        return store.rows, reach

    def _spans(self, keys: list[IndexKey], run: range, backwards: bool) -> Iterator[range]:
        store = self._store
        # A flight recorder's file has no index while it drops intervals.
        rows, reach = (store.rows, 0) if store.is_dropping else self._index()
        indexed = range(max(run.start, store.start), min(run.stop, reach, store.end))
        if not indexed or indexed.start != run.start:
            yield run
            return
        rest = [range(indexed.stop, run.stop)]
        wanted = range(store.interval_at(indexed.start), store.interval_at(indexed[-1]) + 1)
        yield from rest * backwards
        for span in _Search(store, rows, keys, wanted).spans(backwards):
            yield range(max(span.start, indexed.start), min(span.stop, indexed.stop))
        yield from rest * (not backwards)

    def stretches(self, keys: list[IndexKey], start: int, limit: int) -> Iterator[tuple[int, int]]:
        """The start and the limit of each part of a run that may write or run one of them."""
        run, backwards = range(min(start, limit), max(start, limit)), limit < start
        for span in filter(None, self._spans(keys, run, backwards)):
            yield (span.stop, span.start) if backwards else (span.start, span.stop)
