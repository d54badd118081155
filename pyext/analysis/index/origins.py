"""The index's second pass: the stores that filled a table before it became one.

The first pass has found most of them already: see passes/index/unborn.h.
"""

import hashlib
import marshal
import struct
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from ...engine.client import Engine
from ...jobs.scheduling import Pool
from ...store import Store
from ...x86.entries import PAGE_SIZE, Writer
from ...x86.modes import Paging
from .partial import PartialResults

# The time of the birth, and then a change, as in `protocol.ORIGIN`.
Origins = list[tuple[int, ...]]
_UNKNOWN_WRITER = len(Writer)


class Birth(NamedTuple):
    """As in passes/index/survey.h, and then when the frame last became such a table, or -1."""

    address: int
    paging: int
    level: int
    time: int
    page: int
    filled: bytes
    previous: int


def _intervals_writing(store: Store, birth: Birth) -> Iterator[int]:
    """Those that can hold the last store to a filled entry, the latest first.

    Stores from before the frame's last life as such a table were dealt with then.
    """
    own = store.interval_at(birth.time - 1)
    after = store.interval_at(max(birth.previous, store.start))
    for checkpoint, content in reversed(store.page_versions(birth.page, after, own + 1)):
        # If it is all zeros, the stores came after this.
        if checkpoint <= after or (checkpoint <= own and not content):
            return
        yield checkpoint - 1


def _begin(
    pool: Pool, partial: PartialResults, interval: int, births: list[Birth]
) -> Callable[[], Origins]:
    """Start an interval's search unless its result was kept. The function waits for that."""
    records = [birth[:-1] for birth in births]
    # Version 2 gives equal values the same bytes.
    name = f"origins-{interval}-{hashlib.sha256(marshal.dumps(records, 2)).hexdigest()[:16]}"
    if (kept := partial.get(name)) is not None:
        return lambda: kept
    future = pool.submit_on(range(interval, interval + 1), Engine.origins, interval, records)

    def result() -> Origins:
        partial.put(name, future.result())
        return future.result()

    return result


def _values_at(engine: Engine, start: int, birth: Birth, slots: int) -> Origins:
    """Origins that stand for stores from before the recording's start."""
    size = Paging(birth.paging).entry_size
    table = engine.read(start, birth.address, PAGE_SIZE - birth.address % PAGE_SIZE, True)
    values = struct.iter_unpack("<q" if size == 8 else "<I", table)
    unknown = _UNKNOWN_WRITER, 0, 0, 0
    return [
        (birth.time, birth.address + slot * size, start - 1, 0, birth.level, 0, value, *unknown)
        for slot, (value,) in enumerate(values)
        if value and slots >> slot & 1
    ]


def _all_values_at(engine: Engine, start: int, births: list[tuple[Birth, int]]) -> Origins:
    return [origin for pair in births for origin in _values_at(engine, start, *pair)]


class Search:
    """Goes back through the intervals until each filled entry of each birth has its store."""

    def __init__(
        self,
        store: Store,
        births: Iterable[Birth],
        known: Iterable[tuple[int, ...]],
        gaps: Container[int],
    ) -> None:
        """`births` are in order of time, and `gaps` are the intervals that do not replay.

        `known` are the origins that the first pass has found.
        """
        self._store = store
        # For each birth, a bit for each entry that has no store yet.
        self._missing: dict[Birth, int] = {}
        self._in_frame: defaultdict[tuple[int, int], list[Birth]] = defaultdict(list)
        self.intervals: defaultdict[int, list[Birth]] = defaultdict(list)
        for birth in births:
            self._missing[birth] = int.from_bytes(birth.filled, "little")
            self._in_frame[birth.address & -PAGE_SIZE, birth.time].append(birth)
        self._tick_off(known)
        for birth, slots in self._missing.items():
            for interval in _intervals_writing(store, birth) if slots else ():
                if interval not in gaps:
                    self.intervals[interval].append(birth)

    def _tick_off(self, origins: Iterable[tuple[int, ...]]) -> None:
        for born, entry, *_change in origins:
            for birth in self._in_frame[entry & -PAGE_SIZE, born]:
                if entry >= birth.address:
                    slot = (entry - birth.address) // Paging(birth.paging).entry_size
                    self._missing[birth] &= ~(1 << slot)

    def run(
        self, pool: Pool, partial: PartialResults, advance: Callable[[int], None]
    ) -> Iterator[Origins]:
        """Yield origins, the latest first. It advances by one for each of `intervals`."""
        waiting = sorted(self.intervals)
        running: deque[Callable[[], Origins]] = deque()
        while waiting or running:
            while waiting and len(running) < 2 * pool.jobs - 1:
                births = self.intervals[interval := waiting.pop()]
                if any(self._missing[birth] for birth in births):
                    running.append(_begin(pool, partial, interval, births))
                advance(1)
            if running:
                self._tick_off(origins := running.popleft()())
                yield origins
        if left := [
            (birth, slots) for birth, slots in self._missing.items() if slots and birth.previous < 0
        ]:
            first = self._store.intervals[:1]
            yield pool.submit_on(first, _all_values_at, self._store.start, left).result()
