"""Through which entries an address goes, and when.

Going down from the roots costs time for each process that ever had one of them. So the search
starts at the level where the fewest links have the address's slot, and checks those upwards. Only
for chosen roots and an address that many share is it quicker to go down.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from ...store import Store
from ...store.tables import pte_runs
from ...x86.entries import page_of
from ...x86.modes import Paging
from .scope import Scope, merged, overlap
from .upwards import ROOT, links_to

_NO_TABLE = -1
_FEW_LINKS = 64

# For each table, the times at which the address goes through it.
_Tables = dict[int, list[range]]


class Path(NamedTuple):
    """During `span`, the address goes through this slot of a table."""

    table: int
    slot: int
    entry: int
    level: int
    span: range
    # Whether only the changes to a large page count.
    large: bool


def _gathered(found: Iterable[tuple[int, range]]) -> _Tables:
    spans = defaultdict(list)
    for table, span in found:
        spans[table].append(span)
    return {table: merged(its) for table, its in spans.items()}


class _Search:
    """For one address in one paging mode, over one span of time."""

    def __init__(self, store: Store, vaddr: int, paging: Paging, span: range, scope: Scope) -> None:
        self._store, self._vaddr, self._paging, self._span = store, vaddr, paging, span
        self._scope = scope

    def _offset(self, level: int) -> int:
        return self._paging.slot(self._vaddr, level) * self._paging.entry_size

    def _on_path(self, table: int, level: int, span: range) -> Iterator[range]:
        """The parts of a span in which the address goes through a table."""
        for link in links_to(self._store, table, span):
            if (link.paging, link.level) != (self._paging, level):
                continue
            if link.parent == ROOT:
                yield from self._scope.during(table, self._paging, link.span)
            else:
                yield from self._through(link.parent, level + 1, link.span)

    def _through(self, entry: int, level: int, span: range) -> Iterator[range]:
        table = entry - self._offset(level)
        if table % (self._paging.entry_count(level) * self._paging.entry_size) == 0:
            # The index has links of live tables only, so a root needs no further look.
            if level == self._paging.levels:
                yield from self._scope.during(table, self._paging, span)
            else:
                yield from self._on_path(table, level, span)

    def _roots(self) -> _Tables:
        paging, scope = self._paging, self._scope
        if scope.roots is None:
            query = (
                "SELECT address, since, until FROM table_links "
                "WHERE paging = ? AND level = ? AND parent & 4095 = 4095 AND until > ?"
            )
            rows = self._store.rows(query, paging, paging.levels, self._span.start)
            return _gathered((root, overlap(range(a, b), self._span)) for root, a, b in rows)
        return _gathered(
            (paging.root_in(cr3), link.span)
            for cr3, counting in scope.roots
            if (span := overlap(counting, self._span))
            for link in links_to(self._store, paging.root_in(cr3), span)
            if (link.paging, link.parent) == (paging, ROOT)
        )

    def _children(self, tables: _Tables, level: int) -> Iterator[tuple[int, range]]:
        same_entry = "FROM link_changes WHERE entry = ?1 AND level = ?2 AND paging = ?3"
        query = (
            f"SELECT time, child {same_entry} AND time < ?5 AND time >= "
            f"coalesce((SELECT max(time) {same_entry} AND time <= ?4), 0) ORDER BY time"
        )
        for table, spans in tables.items():
            entry = table + self._offset(level)
            for span in spans:
                links = self._store.rows(query, entry, level, self._paging, span.start, span.stop)
                ends = [time for time, _child in links[1:]] + [span.stop]
                for (time, child), end in zip(links, ends, strict=False):
                    if child != _NO_TABLE:
                        yield child, range(max(time, span.start), end)

    def _rarest(self, lowest: int) -> tuple[int, _Tables]:
        """A level of tables from `lowest` up that is cheap to find, and those tables."""
        query = (
            "SELECT address, parent, since, until FROM table_links "
            "WHERE paging = ? AND level = ? AND parent & 4095 = ? AND until > ? LIMIT ?"
        )
        # PAE's root may lie anywhere in its frame, so the offset of its entries says nothing.
        levels = range(lowest, 2 if self._paging is Paging.PAE else self._paging.levels)
        limits = (8**power for power in count(1)) if self._scope.roots is None else [_FEW_LINKS]
        for most in limits if levels else ():
            for level in levels:
                offset = self._offset(level + 1)
                rows = self._store.rows(query, self._paging, level, offset, self._span.start, most)
                if len(rows) < most:
                    return level, _gathered(
                        (table, part)
                        for table, parent, a, b in rows
                        for part in self._through(
                            parent, level + 1, overlap(range(a, b), self._span)
                        )
                    )
        return self._paging.levels, self._roots()

    def _with_large_pages(self, level: int) -> Iterator[tuple[int, range]]:
        query = (
            "SELECT min(entry) FROM pte_runs INDEXED BY large_runs_by_slot "
            "WHERE level > 1 AND (old | new) & 0x80 "
            "AND entry & 4095 = ? AND count = ? AND entry > ?"
        )
        tables = set()
        for size in pte_runs.COUNTS:
            entry, offset = -1, self._offset(level) & ~(8 * (size - 1))
            while (entry := self._store.rows(query, offset, size, entry)[0][0]) is not None:
                tables.add(page_of(entry))
        for table in sorted(tables):
            yield from ((table, part) for part in self._on_path(table, level, self._span))

    def paths(self, level: int, large: bool) -> Iterator[Path]:
        # A kernel's own tables hang under every root, however few they are.
        is_private = self._paging.levels >= 4 and not self._vaddr >> 63
        if self._scope.roots is not None and not is_private:
            found_level, tables = self._paging.levels, self._roots()
        elif large:
            found_level, tables = level, _gathered(self._with_large_pages(level))
        else:
            found_level, tables = self._rarest(level)
        for above in range(found_level, level, -1):
            tables = _gathered(self._children(tables, above))
        slot, offset = self._paging.slot(self._vaddr, level), self._offset(level)
        for table, spans in tables.items():
            yield from (Path(table, slot, table + offset, level, span, large) for span in spans)


def time_of_recent_tables(store: Store, vaddr: int, most: int) -> int:
    """A time since which at most that many page tables can have served the address."""
    query = (
        "SELECT until FROM table_links WHERE paging = ? AND level = 1 AND parent & 4095 = ? "
        "ORDER BY until DESC LIMIT 1 OFFSET ?"
    )
    offsets = {paging: paging.slot(vaddr, 2) * paging.entry_size for paging in Paging}
    found = (row[0] for pair in offsets.items() for row in store.rows(query, *pair, most))
    return int(max(found, default=0))


def paths_of(
    store: Store, vaddr: int, scope: Scope, level: int | None, since: int
) -> Iterator[Path]:
    """From a time on. With no level, the paths to whatever may be a leaf."""
    for paging in Paging:
        used = store.rows("SELECT 1 FROM table_links WHERE paging = ? LIMIT 1", paging)
        if used and paging.can_map(vaddr) and (level or 1) <= paging.levels:
            search = _Search(store, vaddr, paging, range(since, store.end + 1), scope)
            yield from search.paths(level or 1, large=False)
            for upper in (2, 3):
                if level is None and paging.has_large_pages_at(upper):
                    yield from search.paths(upper, large=True)
