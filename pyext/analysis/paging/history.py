"""Answers from the index: the changes to an entry, and to the entries of an address."""

from collections.abc import Iterator
from dataclasses import replace

from ...store import Store, signed, unsigned
from ...store.tables import pte_runs
from ...x86.entries import PAGE_SIZE_BIT, PRESENT_BIT, PteChange, Writer, flips_in_leaf, mask_of
from .paths import Path, paths_of, time_of_recent_tables
from .scope import Scope, overlap

_WRITERS = list(Writer)
_COLUMNS = "turn, time, rip, cr3, entry, level, old, new, cpu, writer, origin"
_BY_KNOWN_WRITER = f"writer < {len(_WRITERS)}"
_DURING = pte_runs.of_entry(_COLUMNS, _BY_KNOWN_WRITER)
_LAST = pte_runs.of_entry(_COLUMNS, _BY_KNOWN_WRITER, "DESC", 1)
_LAST_FLIPS = pte_runs.of_entry(
    _COLUMNS,
    f"{_BY_KNOWN_WRITER} AND (time < ?3 - 1 OR turn < ?4) "
    "AND (origin OR (old | new) & ~(old & new) & ?5)",
    "DESC",
    4,
)
_FIRST_TABLES = 128


def _changes(store: Store, query: str, *values: int) -> Iterator[tuple[int, PteChange]]:
    for turn, *numbers, writer, origin in store.rows(query, *values):
        time, rip, cr3, entry, level, old, new, cpu = map(unsigned, numbers)
        by = _WRITERS[writer]
        yield turn, PteChange(time, rip, cr3, entry, level, old, new, by, bool(origin), cpu)


def _during(store: Store, entry: int, span: range) -> Iterator[tuple[int, PteChange]]:
    return _changes(store, _DURING, signed(entry), span.start, span.stop)


def of_entry(store: Store, entry: int, span: range) -> list[PteChange]:
    return [change for _turn, change in _during(store, entry, span)]


def _origin(store: Store, path: Path) -> list[tuple[int, PteChange]]:
    """The change that gave the entry the value it has when a path begins, unless that is zero."""
    table, slot, entry, time = path.table, path.slot, path.entry, path.span.start
    last = [found for found in _changes(store, _LAST, entry, -1, time) if found[1].new]
    if last:
        births = store.rows(
            "SELECT filled FROM table_births WHERE address = ? AND time > ? AND time <= ? "
            "ORDER BY time DESC LIMIT 1",
            table,
            last[0][1].time,
            time,
        )
        # The frame may have been wiped while it was no table.
        if births and not int.from_bytes(births[0][0], "little") >> slot & 1:
            return []
    return last


def _on(path: Path, change: PteChange) -> PteChange | None:
    """The change as one of the address, if it is one."""
    # While a large page is away, its entry is not present, and then has no PS bit.
    present = [value for value in (change.old, change.new) if value & PRESENT_BIT]
    if path.large and present and not any(value & PAGE_SIZE_BIT for value in present):
        return None
    return change if change.level == path.level else replace(change, level=path.level)


def of_address(
    store: Store, vaddr: int, scope: Scope, level: int | None, asked: range
) -> list[PteChange]:
    found = {}
    for path in paths_of(store, vaddr, scope, level, asked.start):
        during = _during(store, path.entry, overlap(path.span, asked))
        for turn, change in (*_origin(store, path), *during):
            if change.time in asked and (own := _on(path, change)):
                found[change.time, turn, change.entry] = own
    return [found[key] for key in sorted(found)]


def _flips(store: Store, path: Path, mask: int, before: int) -> Iterator[tuple[int, PteChange]]:
    """Newest first, the changes on a path that can have flipped a bit of `mask`."""
    after = min(path.span.stop, before) + 1, 0
    while page := list(_changes(store, _LAST_FLIPS, path.entry, path.span.start, *after, mask)):
        yield from page
        after = page[-1][1].time + 1, page[-1][0]
    yield from (found for found in _origin(store, path) if found[1].time < before)


def last_flip(
    store: Store, vaddr: int, scope: Scope, bit: str, to_set: bool, before: int
) -> PteChange | None:
    """It looks ever further back, so a recent change costs little in a long history."""
    mask, tables = signed(mask_of(bit)), _FIRST_TABLES
    while True:
        since = time_of_recent_tables(store, vaddr, tables)
        best: tuple[tuple[int, int, int], PteChange] | None = None
        paths = paths_of(store, vaddr, scope, None, since)
        for path in sorted(paths, key=lambda path: -path.span.stop):
            if best and best[1].time >= path.span.stop:
                break
            for turn, change in _flips(store, path, mask, before):
                own, key = _on(path, change), (change.time, turn, change.entry)
                if own and flips_in_leaf(own, bit, to_set):
                    best = best if best and best[0] > key else (key, own)
                    break
        if not since or (best and best[1].time >= since):
            return best[1] if best else None
        tables *= 8
