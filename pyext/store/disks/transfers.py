"""What the log says that a drive held at a time. Most of the content is found by replaying."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ...engine.client import Engine
from ...engine.pool import EnginePool
from ...errors import DamageError, DivergenceError, DroppedError, ReplayError
from ...events import Event, EventKind
from ...text.progress import progress_bar
from ..reading import Store
from .extents import Extents
from .rows import Drive, Piece

_KINDS = (EventKind.DISK_READ, EventKind.DISK_WRITE, EventKind.DIVERGENCE)
_UNKNOWN = 1 << 63
_BATCH_BYTES = 32 << 20


class _Transfer(NamedTuple):
    number: int
    event: Event
    where: range


class _Wanted(NamedTuple):
    transfer: _Transfer
    parts: list[range]


def _fetch(engine: Engine, interval: int, batch: list[_Wanted]) -> list[Piece]:
    numbers = [transfer.number for transfer, _parts in batch if transfer.event.size]
    rest = memoryview(engine.disk_contents(interval, numbers) if numbers else b"")
    pieces: list[Piece] = []
    for transfer, parts in batch:
        size = len(transfer.where) if transfer.event.size else 0
        pieces += map(Piece(transfer.where, rest[:size] if size else None).part, parts)
        rest = rest[size:]
    return pieces


def _batches(wanted: list[_Wanted]) -> Iterator[list[_Wanted]]:
    batch: list[_Wanted] = []
    size = 0
    for one in wanted:
        batch.append(one)
        size += len(one.transfer.where) if one.transfer.event.size else 0
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Transfers:
    """Both searches pass over what a flight recorder drops meanwhile, since that is in rows then.

    `lost` gathers the bytes that were written, and whose content at the time they cannot give.
    """

    def __init__(self, store: Store, engine: Engine, drive: Drive, time: int) -> None:
        self._store, self._engine, self._drive, self._time = store, engine, drive, time
        self.lost = Extents()

    def _listed(self, interval: int) -> tuple[list[_Transfer], int | None]:
        """With the time of a divergence, at which the log of a KVM recording breaks off."""
        found: list[_Transfer] = []
        for number, event in enumerate(self._engine.events(interval, _KINDS)):
            if event.kind is EventKind.DIVERGENCE:
                return found, event.time
            if event.drive == self._drive.number:
                where = range(event.address, event.address + (event.length or 0))
                if where.stop > self._drive.size:
                    raise DamageError(event.time, "a disk request goes past the drive's end")
                found.append(_Transfer(number, event, where))
        return found, None

    def _fetched(self, intervals: Iterable[tuple[int, list[_Wanted]]]) -> Iterator[Piece]:
        batches = ((number, batch) for number, wanted in intervals for batch in _batches(wanted))
        running: deque[Future[list[Piece]]] = deque()
        with EnginePool(self._store.path) as pool:
            while True:
                for interval, batch in islice(batches, min(2 * pool.jobs, 16) - len(running)):
                    running.append(pool.submit(_fetch, interval, batch))
                if not running:
                    return
                with suppress(DroppedError):
                    yield from running.popleft().result()

    def _backwards(self, with_reads: bool) -> Iterator[tuple[int, list[_Wanted]]]:
        intervals = range(self._store.intervals.start, self._store.interval_at(self._time - 1) + 1)
        settled = Extents()
        with progress_bar("Replaying the drive's requests", len(intervals)) as advance:
            for interval in reversed(intervals):
                try:
                    listed, divergence = self._listed(interval)
                except DroppedError:
                    return
                if divergence is not None and divergence < self._time:
                    raise DivergenceError(divergence, "the disk writes after it have no times")
                wanted = []
                for one in reversed(listed):
                    counts = with_reads or one.event.kind is EventKind.DISK_WRITE
                    parts = (
                        settled.claim(one.where) if counts and one.event.time < self._time else []
                    )
                    if one.event.value & _UNKNOWN:
                        for part in parts:
                            self.lost.add(part)
                    elif parts:
                        wanted.append(_Wanted(one, parts))
                yield interval, wanted[::-1]
                advance(1)

    def before(self, with_reads: bool) -> Iterator[Piece]:
        """For each byte, the last that was written to it or read from it. They do not overlap."""
        return self._fetched(self._backwards(with_reads))

    def _forwards(self, settled: Extents) -> Iterator[tuple[int, list[_Wanted]]]:
        for interval in range(self._store.interval_at(self._time), self._store.intervals.stop):
            listed, divergence = self._listed(interval)
            wanted = []
            for one in listed:
                parts = settled.claim(one.where) if one.event.time >= self._time else []
                if one.event.kind is EventKind.DISK_WRITE:
                    for part in parts:
                        self.lost.add(part)
                elif parts:
                    wanted.append(_Wanted(one, parts))
            yield interval, wanted
            if divergence is not None:
                raise DivergenceError(divergence, "the disk writes after it have no times")

    def after(self, known: Extents, must_be_all: bool) -> Iterator[Piece]:
        """What is read later of the other bytes, before any write to them."""
        with suppress(*(() if must_be_all else (ReplayError,))):
            yield from self._fetched(self._forwards(Extents([*known, *self.lost])))
